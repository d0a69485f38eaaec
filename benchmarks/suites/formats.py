"""Every other format, sent to us and to FastAPI + scikit-learn, which reads CSV and records with pandas. Binary formats
are answered in kind, and text in JSON. Tall npy also goes to the hand-written NumPy peer. Large tall tables have the
bare socket as a floor, and a large CSV also has Polars only reading it."""

import numpy as np

from benchmarks import floors
from benchmarks.report import Goal, Report, Row
from benchmarks.servers import BareSocket, Fleet, Lean, Ours, Plain, Reference
from benchmarks.tables import NULL_CELL, gaps, sample_rows
from benchmarks.timing import latencies

BINARY, CSV = ("npy", "Arrow", "Parquet"), ("CSV", "CSV with labels", "CSV with gaps")
LARGE_BYTES, TINY_ROWS = 10_000_000, 150
POLARS = "Polars, only reading"


def run(report: Report) -> None:
    tall, medium, wide = report.scaled(200_000), report.scaled(50_000), report.scaled(20_000)
    # Rows, features and decimals, with the formats to send. The second shape is one not tuned for.
    plan = {
        (tall, 100, 17): (*BINARY, "Parquet with labels", *CSV),
        (report.scaled(61_803), 37, 3): (*BINARY, "Parquet with labels", *CSV),
        (medium, 100, 17): ("JSON with one null", "JSON records"),
        (60, wide, 17): ("npy", "JSON", "CSV", "Parquet"),
        (TINY_ROWS, 4, 17): CSV[:2],
    }
    for (count, width, decimals), forms in plan.items():
        with Fleet(_reference(sample_rows(count, width).round(decimals), "CSV with gaps" in forms)) as fleet:
            for form in forms:
                for operation in ("Fit", "Transform"):
                    report.add(f"{operation} {count:,} x {width:,}, {form}", _compare, report, fleet, operation, form)


def _reference(rows: np.ndarray, has_gaps: bool) -> Reference:
    """With its column's mean in each cell that is sent as missing, filling them in restores these very rows."""
    is_gap = gaps(rows) & has_gaps
    is_gap[NULL_CELL] = True
    return Reference.of(np.where(is_gap, rows.mean(axis=0, where=~is_gap), rows))


def _compare(report: Report, fleet: Fleet, operation: str, form: str) -> Row:
    reference, (count, width) = fleet.reference, fleet.reference.rows.shape
    has_floor = form in BINARY + CSV and count > max(width, TINY_ROWS)
    servers = fleet.installed(Ours, Plain, *[Lean] * (has_floor and form == "npy"), *[BareSocket] * has_floor)
    if operation == "Fit":
        work = {server.name: server.checked_fit(reference, form) for server in servers}
    else:
        work = {server.name: server.checked_transform(reference, reference.rows, form) for server in servers}
    if form in CSV and len(body := work[Ours.name].body) >= LARGE_BYTES:
        work[POLARS] = floors.csv_reading(body)
    timings = latencies(work, report.rounds)
    ours = timings[Ours.name]
    goals = [Goal(ours.speedup_over(timings[Plain.name]), "x as fast", at_least=2.5 if count == TINY_ROWS else 3)]
    if POLARS in timings:
        goals.append(Goal(timings[POLARS].speedup_over(ours), "x Polars' time", at_most=2))
    if Lean.name in timings:
        goals.append(Goal(ours.speedup_over(timings[Lean.name]), "x the hand-written", at_least=3))
    if has_floor:
        timings["The floor's ratio"] = f"{timings[BareSocket.name].speedup_over(timings[Plain.name]):.3g}x"
    return Row(timings, goals)
