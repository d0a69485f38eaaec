"""One worker each, access logs off unless stated; our metrics are on and the peers' are off. Ratios are to
the best peer on that measure. Brackets hold the p99 (the slowest call, when there are under 100) and the peak
memory of the server's processes. Each fit row has fresh servers, and MLServer cannot fit."""

from dataclasses import replace

import numpy as np

from benchmarks.chart import draw_speedups
from benchmarks.client import HOST, Request
from benchmarks.processes import ROOT, run_script
from benchmarks.report import Failure, Goal, Report, Row
from benchmarks.servers import BentoML, Fleet, MLServer, Ours, Plain, Reference, Server, with_memory
from benchmarks.tables import require_close, sample_rows
from benchmarks.timing import Timing, latencies, throughputs

# Features; rows in a batch, a large transform and a fit; decimals. The last shape is one not tuned for.
SHAPES = [(width, 100, 10_000, 20_000, 17) for width in (10, 100, 768)] + [(37, 73, 7_919, 23_417, 2)]
PEERS = (Plain, MLServer, BentoML)


def run(report: Report) -> None:
    for width, batch, large, training, decimals in SHAPES:
        large, training = report.scaled(large), report.scaled(training)
        rows = sample_rows(large, width, seed=1).round(decimals)
        reference = Reference.of(sample_rows(training, width).round(decimals))
        with Fleet(reference) as fleet:
            report.add(f"Transform 1 x {width}, 16 connections", _one_row, report, fleet, rows[:1], PEERS)
            report.add(f"Transform {batch} x {width}, 4 connections", _batch, report, fleet, rows[:batch])
            for form in ("JSON", "npy", "Arrow"):
                measure = _large_json if form == "JSON" else _large_binary
                report.add(f"Transform {large:,} x {width}, {form}", measure, report, fleet, rows, form)
        if width == 100:
            with Fleet(reference, access_log=True) as fleet:
                report.add("Transform 1 x 100, access logs on", _one_row, report, fleet, rows[:1], [Plain])
        report.add(f"Fit {training:,} x {width}, JSON", _fit, report, reference)
    if not (report.only or report.quick or report.failed):
        draw_speedups(report, ROOT / "docs/benchmarks.png")


def _one_row(report: Report, fleet: Fleet, rows: np.ndarray, peers: list[type[Server]]) -> Row:
    timings = _under_load(report, fleet, rows, peers, connections=16)
    p99 = timings[Ours.name].p99 / min(timing.p99 for timing in _of_peers(timings))
    return Row(timings | fleet.absent, [_speedup(timings, 4), Goal(p99, "x the p99", at_most=1)])


def _batch(report: Report, fleet: Fleet, rows: np.ndarray) -> Row:
    # wrk does not count requests still in flight at the end, so many connections would wrong a slow server.
    timings = _under_load(report, fleet, rows, PEERS, connections=4)
    return Row(timings | fleet.absent, [_speedup(timings, 3)])


def _large_json(report: Report, fleet: Fleet, rows: np.ndarray, form: str) -> Row:
    servers = fleet.installed(Ours, *PEERS)
    timings = with_memory(servers, latencies(_transforms(fleet, servers, rows, form), report.rounds))
    return Row(timings | fleet.absent, [_speedup(timings, 3)])


def _large_binary(report: Report, fleet: Fleet, rows: np.ndarray, form: str) -> Row:
    ours, plain, peers = fleet.get(Ours), fleet.get(Plain), fleet.installed(*PEERS)
    requests = _transforms(fleet, [ours, plain], rows, form)
    requests["Only reading the body"] = replace(requests[plain.name], path="/read")
    timings = with_memory([ours, plain], latencies(requests, report.rounds))
    as_json = report.rows.get(f"Transform {len(rows):,} x {rows.shape[1]}, JSON")
    if not (as_json and as_json.goals):
        as_json = _large_json(report, fleet, rows, "JSON")
    best_json = min(as_json.figures[peer.name].median for peer in peers)
    median = timings[ours.name].median
    goals = [
        Goal(best_json / median, "x as fast as the best JSON", at_least=12),
        Goal(median / timings["Only reading the body"].median, "x the time to read", at_most=2),
    ]
    if form == "npy" and MLServer.name not in fleet.absent:
        timings[MLServer.name] = f"gRPC: {_grpc(report, fleet, rows)}"
    return Row(timings | fleet.absent, goals)


def _fit(report: Report, reference: Reference) -> Row:
    with Fleet() as fleet:
        servers = fleet.installed(Ours, Plain, BentoML)
        requests = {server.name: server.checked_fit(reference, "JSON") for server in servers}
        timings = with_memory(servers, latencies(requests, report.rounds))
    memory = timings[Ours.name].peak_mb / min(timing.peak_mb for timing in _of_peers(timings))
    return Row(timings | fleet.absent, [_speedup(timings, 6), Goal(memory, "x the memory", at_most=0.5)])


def _under_load(
    report: Report, fleet: Fleet, rows: np.ndarray, peers: list[type[Server]], connections: int
) -> dict[str, Timing]:
    servers = fleet.installed(Ours, *peers)
    requests = _transforms(fleet, servers, rows, "JSON")
    return with_memory(servers, throughputs(requests, report.rounds, connections))


def _grpc(report: Report, fleet: Fleet, rows: np.ndarray) -> Timing:
    server, reference = fleet.get(MLServer), fleet.reference
    np.save(path := server.folder / "rows.npy", rows)
    server.reset_peak()
    address = f"{HOST}:{server.grpc_port}"
    result = run_script("mlserver", "grpc_client", address, reference.model_id, path, 3 * report.rounds)
    require_close("MLServer's gRPC", result["scores"], reference.pipeline.transform(rows))
    return Timing.of(result["seconds"]).with_memory(server.peak_mb())


def _transforms(fleet: Fleet, servers: list[Server], rows: np.ndarray, form: str) -> dict[str, Request]:
    for server in servers:
        server.reset_peak()
    return {server.name: server.checked_transform(fleet.reference, rows, form) for server in servers}


def _of_peers(timings: dict[str, Timing]) -> list[Timing]:
    if len(timings) == 1:
        raise Failure("No peer could be installed.")
    return [timing for name, timing in timings.items() if name != Ours.name]


def _speedup(timings: dict[str, Timing], target: float) -> Goal:
    return Goal(min(map(timings[Ours.name].speedup_over, _of_peers(timings))), "x as fast", at_least=target)
