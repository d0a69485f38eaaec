"""Large uploads of 100 features, each to a fresh server; and the longest that a small request waits during a
large fit. "Ten times the time and no more memory" is allowed a tenth for noise. The smaller upload would be held in
memory, so --max-json-mb is lowered to send both through the disk."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from benchmarks.client import Request
from benchmarks.report import Goal, Report, Row, duration
from benchmarks.servers import Fleet, Ours, Reference
from benchmarks.tables import FORMATS, sample_rows
from benchmarks.timing import Timing, latencies, seconds_for


def run(report: Report) -> None:
    small, large, busy = (report.scaled(megabytes) for megabytes in (80, 800, 100))
    for form in ("npy", "CSV"):
        report.add(f"Fit {large} MB of {form}, beside {small} MB", _growth, report, form, small, large)
    report.add(f"Longest wait during a {busy} MB JSON fit", _waits, report, busy)
    for count, width, form in [(105_000, 100, "JSON"), (500, 60_000, "npy"), (10_000, 4_096, "npy")]:
        count, width = (report.scaled(size) if size > 500 else size for size in (count, width))
        report.add(f"Near the limits: {count:,} x {width:,}, {form}", _near_the_limits, count, width, form)


def _near_the_limits(count: int, width: int, form: str) -> Row:
    with Ours() as server:
        request = server.start().fit(sample_rows(count, width), form)
        timing = Timing.of([seconds_for(request.send)]).with_memory(server.peak_mb())
        return Row({"Fit": timing, "Beside": f"a body of {len(request.body) / 1e6:,.0f} MB"})


def _rows_filling(megabytes: int, form: str) -> np.ndarray:
    bytes_per_row = len(FORMATS[form].encode(sample_rows(1_000, 100))) / 1_000
    return sample_rows(round(megabytes * 1e6 / bytes_per_row), 100)


def _upload(report: Report, form: str, megabytes: int) -> Timing:
    reference = Reference.of(_rows_filling(megabytes, form))
    with Ours("--max-json-mb", megabytes // 2) as server:
        request = server.start().checked_fit(reference, form)
        return latencies({form: request}, report.rounds)[form].with_memory(server.peak_mb())


def _growth(report: Report, form: str, *megabytes: int) -> Row:
    small, large = (_upload(report, form, size) for size in megabytes)
    goals = [
        Goal(large.peak_mb, " MB", at_most=400),
        Goal(large.median / small.median, "x the time", at_most=11),
        Goal(large.peak_mb / small.peak_mb, "x the memory", at_most=1.1),
    ]
    return Row({"Fit": large, "Beside": small}, goals)


def _waits(report: Report, megabytes: int) -> Row:
    reference = Reference.of(_rows_filling(megabytes, "JSON"))
    with Fleet(reference) as fleet, ThreadPoolExecutor(3) as pool:
        server, fits, waits = fleet.get(Ours), [], []
        fit = server.checked_fit(reference, "JSON")
        probes = [server.checked_transform(reference, reference.rows[:1]), server.get("/health")]
        for _ in range(report.rounds):
            fitting = pool.submit(seconds_for, fit.send)
            waits.append(list(pool.map(_longest_wait, probes, [fitting] * len(probes))))
            fits.append(fitting.result())
    names, shares = ["one-row transform", "/health"], (np.array(waits).T / fits).max(axis=1)
    longest = [f"{name}: {duration(wait)}" for name, wait in zip(names, np.max(waits, axis=0), strict=True)]
    goals = [Goal(share, f" of the fit, {name}", at_most=0.1) for name, share in zip(names, shares, strict=True)]
    return Row({"Fit": Timing.of(fits), "Beside": "<br>".join(longest)}, goals)


def _longest_wait(probe: Request, fitting: Future) -> float:
    longest = seconds_for(probe.send)
    while not fitting.done():
        time.sleep(0.002)  # leaves the fit its processor
        longest = max(longest, seconds_for(probe.send))
    return longest
