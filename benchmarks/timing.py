"""Latency by a clock and throughput by wrk. Contenders take turns, so that drift falls on all alike."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.client import HOST, Request
from benchmarks.report import Failure, duration, number

TURN_SECONDS = 0.25
SETTLE_SECONDS = 0.1  # BLAS threads spin for a while after their work, and would slow the next contender


@dataclass(frozen=True)
class Timing:
    median: float
    p99: float | None = None
    """Only from wrk, which makes calls enough to have one."""
    rate: float | None = None
    peak_mb: float | None = None

    @classmethod
    def of(cls, seconds: list[float]) -> Self:
        return cls(float(np.median(seconds)))

    def with_memory(self, peak_mb: float) -> Self:
        return replace(self, peak_mb=peak_mb)

    def speedup_over(self, other: "Timing") -> float:
        return self.rate / other.rate if self.rate and other.rate else other.median / self.median

    def __str__(self) -> str:
        figure = f"{number(self.rate)}/s" if self.rate else duration(self.median)
        return f"{figure} ({self.peak_mb:,.0f} MB)" if self.peak_mb else figure


Work = Request | Callable[[], object]


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def latencies(contenders: dict[str, Work], rounds: int) -> dict[str, Timing]:
    """Callers have checked each contender's answer, which also warmed it up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(SETTLE_SECONDS)
            seconds[name] += _turn(work)
    return {name: Timing.of(times) for name, times in seconds.items()}


def throughputs(contenders: dict[str, Request], rounds: int, connections: int) -> dict[str, Timing]:
    turns = [[_wrk(request, connections) for request in contenders.values()] for _ in range(rounds)]
    return {name: Timing(*row) for name, row in zip(contenders, np.median(turns, axis=0), strict=True)}


def _turn(work: Work) -> list[float]:
    if isinstance(work, Request):
        with work.connect() as connection:
            return _turn(lambda: work.exchange(connection))
    seconds, deadline = [], time.perf_counter() + TURN_SECONDS
    while not seconds or time.perf_counter() < deadline:
        seconds.append(seconds_for(work))
    return seconds


def _wrk(request: Request, connections: int) -> tuple[float, float, float]:
    if not shutil.which("wrk"):
        raise Failure("Throughput needs wrk. Install it, for instance with `apt install wrk`.")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(request.head + request.body)
        load = ["--threads=1", f"--connections={connections}", "--duration=1s", "--timeout=10s"]
        script = ["--script", Path(__file__).with_name("wrk.lua"), f"http://{HOST}:{request.port}", file.name]
        output = subprocess.run(["wrk", *load, *script], capture_output=True, text=True)
    if output.returncode:
        raise Failure(f"wrk failed: {output.stdout}{output.stderr}")
    result = json.loads(output.stdout.splitlines()[-1])
    if result["errors"] or not result["rate"]:
        raise Failure(f"{request.path} under load: {result}")
    request.send()  # waits behind what wrk left in flight
    time.sleep(SETTLE_SECONDS)
    return result["median"], result["p99"], result["rate"]
