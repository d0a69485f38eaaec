"""Replicas whose registry is SeaweedFS on loopback, which must be on the PATH as `weed`. One worker each, access logs
off. A change is timed from its acknowledgement by one replica to the first reply of another that shows it, with 2,000
models loaded there. The mixed load scores, fits, moves an alias and deletes on two replicas, while one is killed and
the store is killed and started again."""

import contextlib
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.client import Refused, Request
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Ours, Reference
from benchmarks.tables import sample_rows, to_json
from benchmarks.timing import throughputs
from tests.mixed_load import MixedLoad
from tests.object_store import WEED, SeaweedFS


class Replica(Ours):
    def __init__(self, store: SeaweedFS, url: str) -> None:
        super().__init__("--registry", url)
        self._store = store

    def launch(self, *command: object) -> None:
        super().launch(*command, **self._store.variables)


def run(report: Report) -> None:
    with contextlib.ExitStack() as running:
        store = SeaweedFS(Path(running.enter_context(tempfile.TemporaryDirectory())))
        running.callback(store.kill)

        def add(name: str, measure: Callable[..., Row], *arguments: object) -> None:
            report.add(name, lambda: measure(_started(store), *arguments))

        for name in ("id", "alias"):
            add(f"Transform 1 x 100 by {name}, 16 connections", _one_row, name, 3 * report.rounds)
        add("A change is seen by another replica", _changes, report.scaled(2_000), report.scaled(50))
        add("Mixed load", _mixed_load, 1 if report.quick else 2, report.scaled(200))


def _started(store: SeaweedFS) -> SeaweedFS:
    if not WEED:
        raise Failure("This needs SeaweedFS. Install it, for instance with `micromamba install seaweedfs`.")
    store.start()
    return store


def _point(server: Ours, alias: str, model_id: str) -> None:
    Request(server.port, "PUT", f"/aliases/{alias}", to_json({"model_id": model_id})).send()


def _one_row(store: SeaweedFS, name: str, rounds: int) -> Row:
    reference = Reference.of(sample_rows(1_000, 100), "id")
    with Ours() as folder, Replica(store, store.new_url()) as bucket:
        requests = {}
        for kind, server in {"Folder": folder, "Bucket": bucket}.items():
            server.start().add_model(reference)
            _point(server, "alias", "id")
            requests[kind] = server.checked_transform(reference._replace(model_id=name), reference.rows[:1])
        timings = throughputs(requests, rounds, connections=16)
    return Row(timings, [Goal(timings["Bucket"].speedup_over(timings["Folder"]), "x the folder's", at_least=0.9)])


def _changes(store: SeaweedFS, models: int, changes: int) -> Row:
    rows, delays, url = sample_rows(20, 5), random.Random(0), store.new_url()

    def model_behind(name: str) -> str | None:
        try:
            return watcher.transform(name, rows[:1], "JSON").json()["model_id"]
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return None

    def seconds_until(name: str, model_id: str | None) -> float:
        start = time.perf_counter()
        watcher.wait_until(lambda: model_behind(name) == model_id, pause=0.002)
        seconds = time.perf_counter() - start
        time.sleep(delays.uniform(0, 0.25))  # so that changes fall anywhere between two looks at the store
        return seconds

    def add_loaded(number: int) -> None:
        changer.fit(rows, "JSON", model_id=f"m{number}").send()
        model_behind(f"m{number}")

    with Replica(store, url) as changer, Replica(store, url) as watcher, ThreadPoolExecutor(4) as pool:
        changer.start(), watcher.start()
        list(pool.map(add_loaded, range(models)))
        _point(changer, "live", "m0")
        moves, deletes = [], []
        for number in range(1, changes + 1):
            _point(changer, "live", f"m{number}")
            moves.append(seconds_until("live", f"m{number}"))
            Request(changer.port, "DELETE", f"/models/m{number - 1}").send()
            deletes.append(seconds_until(f"m{number - 1}", None))
    goals = [
        Goal(max(moves), " s at most, a moved alias", at_most=1),
        Goal(max(deletes), " s at most, a deleted model", at_most=1),
    ]
    return Row({"Bucket": f"median {duration(np.median(moves + deletes))} of {2 * changes}"}, goals)


def _mixed_load(store: SeaweedFS, restarts: int, fits_between: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        load = MixedLoad(store, Path(folder)).run(restarts, fits_between)
    if load.faults:
        raise Failure(f"{len(load.faults)} promises were broken, such as: {load.faults[0]}")
    refused = sum(count for (_, status), count in load.counts.items() if status == 503)
    counts = f"{load.counts.total():,} requests, {load.counts['fit', 201]:,} fits kept, {refused:,} 503s"
    return Row({"Bucket": f"{restarts} restarts: {counts}"}, [Goal(len(load.faults), " broken promises", at_most=0)])
