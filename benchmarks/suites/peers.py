"""JSON requests. Each server has one worker and no access log; our metrics are on and the peers' are off. The goals
are against the fastest ready-made peer, and then against the hand-written NumPy one. The floor is the bare parse,
product and write, in process on one core. The bare socket does the same for a request. Each fit has fresh servers, and
MLServer cannot fit."""

from dataclasses import replace

import numpy as np

from benchmarks import floors
from benchmarks.chart import draw_speedups
from benchmarks.processes import ROOT
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import BareSocket, BentoML, Fleet, Lean, MLServer, Ours, Plain, Reference
from benchmarks.tables import sample_rows
from benchmarks.timing import Timing, latencies, throughputs

# Features; rows in a batch, a large transform and a fit; decimals. The last shape is one not tuned for.
SHAPES = [(width, 100, 10_000, 20_000, 17) for width in (10, 100, 768)] + [(37, 73, 7_919, 23_417, 2)]
READY_MADE = (Plain, MLServer, BentoML)
FLOOR = "Floor"


def run(report: Report) -> None:
    for width, batch, large, training, decimals in SHAPES:
        large, training = report.scaled(large), report.scaled(training)
        rows = sample_rows(large, width, seed=1).round(decimals)
        reference = Reference.of(sample_rows(training, width).round(decimals))
        with Fleet(reference) as fleet:
            report.add(f"Transform 1 x {width}", _under_load, report, fleet, rows[:1], 16, 5)
            if width == 100:
                report.add("Transform 1 x 100, with a label", _under_load, report, fleet, rows[:1], 16, 5, True)
            # wrk does not count requests still in flight at the end, so many connections would wrong a slow server.
            target = 4 if width <= 100 else 3
            report.add(f"Transform {batch} x {width}", _under_load, report, fleet, rows[:batch], 4, target)
            report.add(f"Transform {large:,} x {width}", _large, report, fleet, rows)
        report.add(f"Fit {training:,} x {width}", _fit, report, reference)
    if not (report.only or report.quick or report.failed):
        draw_speedups(report, ROOT / "docs/benchmarks.png")


def _under_load(
    report: Report, fleet: Fleet, rows: np.ndarray, connections: int, target: float, labelled: bool = False
) -> Row:
    servers = fleet.installed(Ours, *READY_MADE, Lean)
    requests = {server.name: server.checked_transform(fleet.reference, rows) for server in servers}
    if labelled:  # which keeps the service from treating it as a repeat. The peers get no label.
        ours = requests[Ours.name]
        requests[Ours.name] = replace(ours, body=b'{"index":["a"],' + ours.body[1:])
    timings = throughputs(requests, report.rounds, connections)
    p99 = {"Our p99": duration(timings[Ours.name].p99)}
    p99["Best peer's p99"] = duration(min(timing.p99 for name, timing in timings.items() if name != Ours.name))
    floor = latencies({FLOOR: floors.json_transform(fleet.reference, rows)}, report.rounds) if len(rows) > 1 else {}
    return Row(timings | fleet.absent | p99 | floor, _goals(timings, target))


def _large(report: Report, fleet: Fleet, rows: np.ndarray) -> Row:
    servers = fleet.installed(Ours, *READY_MADE, Lean, BareSocket)
    work = {server.name: server.checked_transform(fleet.reference, rows) for server in servers}
    timings = latencies(work | {FLOOR: floors.json_transform(fleet.reference, rows)}, report.rounds)
    return Row(timings | fleet.absent, _goals(timings, 3))


def _fit(report: Report, reference: Reference) -> Row:
    with Fleet() as fleet:
        servers = fleet.installed(Ours, Plain, BentoML, Lean, BareSocket)
        work = {server.name: server.checked_fit(reference, "JSON") for server in servers}
        timings = latencies(work | {FLOOR: floors.json_fit(reference.rows)}, report.rounds)
        ours, *others = (server.peak_mb() for server in servers[:-1])
    memory = {"Our memory": f"{ours:,.0f} MB", "Best peer's memory": f"{min(others):,.0f} MB"}
    return Row(timings | fleet.absent | memory, _goals(timings, 3))


def _goals(timings: dict[str, Timing], target: float) -> list[Goal]:
    if Lean.name not in timings:
        raise Failure("The peers could not be installed.")
    ours = timings[Ours.name]
    ready_made = min(ours.speedup_over(timings[peer.name]) for peer in READY_MADE if peer.name in timings)
    goals = [
        Goal(ready_made, "x the ready-made", at_least=target),
        Goal(ours.speedup_over(timings[Lean.name]), "x the hand-written", at_least=target),
    ]
    if FLOOR in timings:
        goals.append(Goal(timings[FLOOR].speedup_over(ours), "x the floor's time", at_most=1.3))
    return goals
