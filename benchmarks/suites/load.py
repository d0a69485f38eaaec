"""Bursts, slow clients and slow work, each on a fresh server with one worker and the default settings. The model has
100 features unless stated, and its 5 MB transform is npy both ways."""

import gzip
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from benchmarks.client import Refused, Request
from benchmarks.report import Goal, Report, Row, duration
from benchmarks.servers import Ours, Reference
from benchmarks.tables import sample_rows
from benchmarks.timing import latencies, seconds_for

REFERENCE = Reference.of(sample_rows(6_250, 100))
PLOT = f"/models/{REFERENCE.model_id}/scree.svg"


def run(report: Report) -> None:
    for name, measure, *arguments in [
        ("200 clients, each with a 5 MB transform", _burst, 200, _five_megabytes),
        ("200 clients, each with one gzipped row", _burst, 200, _gzipped_row),
        ("64 clients, each with a scree plot", _burst, 64, lambda server: server.get(PLOT)),
        ("400 clients, each with a 10 MB fit", _overload),
        ("Two clients that leave 40 MB replies unread", _slow_readers),
        ("Two clients that hang up on slow fits", _hanging_up),
        ("Four slow fits of under 4 MB", _slow_fits),
        ("One row with a gap to estimate, 2,000 features", _estimate, report.rounds),
    ]:
        report.add(name, _on_fresh_server, measure, *arguments)


def _on_fresh_server(measure, *arguments) -> Row:
    with Ours() as server:
        server.start().add_model(REFERENCE)
        server.get(PLOT).send()
        row = measure(server, *arguments)
        return replace(row, figures=row.figures | {"Memory": f"{server.peak_mb():,.0f} MB"})


def _five_megabytes(server: Ours) -> Request:
    return server.checked_transform(REFERENCE, REFERENCE.rows, "npy")


def _gzipped_row(server: Ours) -> Request:
    request = server.checked_transform(REFERENCE, REFERENCE.rows[:1])
    return replace(request, body=gzip.compress(request.body))


def _slow_fit(server: Ours) -> Request:
    """One-byte cells, and a decomposition for each fold."""
    return server.post("/fit", np.random.default_rng(0).integers(0, 256, (2_000, 1_900), np.uint8), "npy", target="x1")


@contextmanager
def _unanswered(request: Request, count: int) -> Iterator[None]:
    """The requests are sent and their replies never read. Leaving this hangs up."""
    with ExitStack() as connections:
        for _ in range(count):
            connections.enter_context(request.connect()).sendall(request.head + request.body)
        time.sleep(1)  # for their work to begin
        yield


def _all_at_once(request: Request, clients: int) -> tuple[Counter[int], float]:
    def status(connection) -> int:
        with connection:
            try:
                request.exchange(connection)
            except Refused as refusal:
                return refusal.status
        return 200

    connections, started = [request.connect() for _ in range(clients)], time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        return Counter(pool.map(status, connections)), time.perf_counter() - started


def _burst(server: Ours, clients: int, prepare) -> Row:
    statuses, seconds = _all_at_once(prepare(server), clients)
    return Row({"Time": f"{duration(seconds)} for all"}, [Goal(statuses[200], " served", at_least=clients)])


def _overload(server: Ours) -> Row:
    request = server.fit(sample_rows(60, 21_000), "npy")
    with ThreadPoolExecutor(1) as pool, ExitStack() as latecomers:
        burst = pool.submit(_all_at_once, request, 400)
        server.wait_until(lambda: b'status="503"' in server.get("/metrics").send())
        answer = b" 100 "
        while b" 100 " in answer:  # it has taken the place of a fit that just ended, and keeps it
            latecomer, started = latecomers.enter_context(request.connect()), time.perf_counter()
            latecomer.sendall(request.head[:-2] + b"Expect: 100-continue\r\n\r\n")
            answer = latecomer.recv(100)
        is_refused, seconds = b" 503 " in answer, time.perf_counter() - started
        statuses, _ = burst.result()
    figures = {
        "Time": f"{duration(seconds)} to refuse one more",
        "Replies": f"{statuses[200]} served, {statuses[503]} busy",
    }
    return Row(figures, [Goal(400 - statuses[200] - statuses[503] + (not is_refused), " other replies", at_most=0)])


def _waits(**requests: Request) -> Row:
    """The slowest of three calls to each."""
    waits = {name: max(seconds_for(request.send) for _ in range(3)) for name, request in requests.items()}
    times = "<br>".join(f"{name}: {duration(seconds)}" for name, seconds in waits.items())
    return Row({"Time": times}, [Goal(max(waits.values()), " s at most", at_most=2)])


def _slow_readers(server: Ours) -> Row:
    large = server.post("/inverse-transform", np.ones((50_000, 1)), "npy", model_id=REFERENCE.model_id)
    transform = _five_megabytes(server)
    with _unanswered(replace(large, accept=large.content_type), 2):
        return _waits(transform=transform, plot=server.get(PLOT))


def _hanging_up(server: Ours) -> Row:
    with _unanswered(_slow_fit(server), 2):
        pass
    row = _waits(plot=server.get(PLOT))
    return replace(row, goals=[*row.goals, Goal(len(server.model_ids()) - 1, " models left", at_most=0)])


def _slow_fits(server: Ours) -> Row:
    others = {"transform": _five_megabytes(server), "small fit": server.fit(REFERENCE.rows[:100], "JSON")}
    with _unanswered(_slow_fit(server), 4):
        return _waits(**{path: server.get(path) for path in ("/ready", "/metrics")}, **others)


def _estimate(server: Ours, rounds: int) -> Row:
    rows = sample_rows(4_000, 2_000)
    server.post("/fit", rows, "npy", model_id="wide").send()
    whole = server.post("/transform", rows[:1], model_id="wide")
    rows[0, 7] = np.nan
    gap = server.post("/transform", rows[:1], model_id="wide", missing="estimate")
    first, _ = seconds_for(gap.send), whole.send()
    times = latencies({"gap": gap, "whole": whole}, rounds)
    figure = (
        f"{duration(times['gap'].median)} (first {duration(first)})<br>with no gap: {duration(times['whole'].median)}"
    )
    return Row({"Time": figure}, [Goal(times["gap"].median / times["whole"].median, "x the time", at_most=3)])
