"""Every format, sent to us and to FastAPI + scikit-learn, which reads CSV and records with pandas. Binary
formats are answered in kind, and text in JSON. Each shape has fresh servers, so a memory figure includes what
that shape's earlier rows left behind."""

import numpy as np

from benchmarks.report import Goal, Report, Row
from benchmarks.servers import Fleet, Ours, Plain, Reference, with_memory
from benchmarks.tables import NULL_CELL, sample_rows
from benchmarks.timing import latencies


def run(report: Report) -> None:
    tall, medium, wide = report.scaled(200_000), report.scaled(50_000), report.scaled(20_000)
    # Each shape's formats, leanest first so that each inherits little heap, and their speed-up targets.
    plan = {
        (tall, 100): {"npy": 3, "Arrow": 3, "Parquet": 3, "CSV": 3, "CSV with labels": 3, "JSON": 3},
        (medium, 100): {"JSON with one null": 2, "JSON records": 2},
        (60, wide): {"npy": 3, "JSON": 3, "CSV": 3, "Parquet": 3},
        (150, 4): {"CSV": 3, "CSV with labels": 3},
    }
    for (count, width), targets in plan.items():
        with Fleet(_reference(count, width)) as fleet:
            for form, target in targets.items():
                for operation in ("Fit", "Transform"):
                    name = f"{operation} {count:,} x {width:,}, {form}"
                    report.add(name, _compare, report, fleet, operation, form, target)


def _reference(count: int, width: int) -> Reference:
    rows = sample_rows(count, width)
    # With its column's mean in the cell that is sent as null, filling it in restores these very rows.
    row, column = NULL_CELL
    rows[row, column] = np.delete(rows[:, column], row).mean()
    return Reference.of(rows)


def _compare(report: Report, fleet: Fleet, operation: str, form: str, target: float) -> Row:
    servers, reference, requests = [fleet.get(Ours), fleet.get(Plain)], fleet.reference, {}
    for server in servers:
        server.reset_peak()
        if operation == "Fit":
            requests[server.name] = server.checked_fit(reference, form)
        else:
            requests[server.name] = server.checked_transform(reference, reference.rows, form)
    timings = with_memory(servers, latencies(requests, report.rounds))
    speedup = timings[Ours.name].speedup_over(timings[Plain.name])
    return Row(timings, [Goal(speedup, "x as fast", at_least=target)])
