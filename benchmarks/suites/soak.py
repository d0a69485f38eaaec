"""Four clients send two workers a mix of transforms in every format, refits under a reused id, reads and bad
requests. Every score is checked. Memory is flat if its median over the last quarter of the run is within a
tenth of that over the second."""

import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.client import Refused, Request
from benchmarks.report import Failure, Goal, Report, Row
from benchmarks.servers import Ours, Reference
from benchmarks.tables import FORMATS, sample_rows

CLIENTS = 4
COMPLETE_FORMATS = [name for name, form in FORMATS.items() if form.route not in ("nullable", "gappy")]


def run(report: Report) -> None:
    seconds = 20 if report.quick else 600
    report.add(f"{seconds} s of mixed load", _soak, seconds)


def _soak(seconds: int) -> Row:
    references = [Reference.of(sample_rows(2_000, 100, seed)) for seed in range(3)]
    with ThreadPoolExecutor(CLIENTS) as pool, Ours("--workers", 2) as server:
        server.start().add_model(references[0])
        deadline, memory = time.monotonic() + seconds, []
        clients = [pool.submit(_client, server, references, seed, deadline) for seed in range(CLIENTS)]
        while time.monotonic() < deadline:
            memory.append(server.resident_mb())
            time.sleep(0.5)
        outcomes = sum((client.result() for client in clients), Counter())
    quarter = len(memory) // 4
    early, late = median(memory[quarter : 2 * quarter]), median(memory[-quarter:])
    goals = [
        Goal(outcomes["right"], " right", at_least=seconds),
        Goal(outcomes["wrong"], " wrong or failed", at_most=0),
        Goal(late / early, "x the memory", at_most=1.1),
    ]
    return Row({"Memory": f"{early:,.0f} MB, then {late:,.0f} MB", "Busy (503)": outcomes["busy"]}, goals)


def _client(server: Ours, references: list[Reference], seed: int, deadline: float) -> Counter[str]:
    dice, shared, outcomes = random.Random(seed), references[0], Counter()

    def transform() -> None:
        rows = shared.rows[: dice.choice([1, 1, 100, 2_000])]
        server.checked_transform(shared, rows, dice.choice(COMPLETE_FORMATS))

    def refit() -> None:
        """Other rows under the same id expose a worker that still serves the deleted model."""
        reference = dice.choice(references)._replace(model_id=f"client-{seed}")
        server.fit(reference.rows, dice.choice(COMPLETE_FORMATS), model_id=reference.model_id).send()
        try:
            for _ in range(4):
                server.checked_transform(reference, shared.rows[:5])
        finally:
            Request(server.port, "DELETE", f"/models/{reference.model_id}").send()

    def read() -> None:
        model = f"/models/{shared.model_id}"
        paths = ["/models", "/metrics", model, f"{model}/loadings", f"/choose-k?model_id={shared.model_id}"]
        server.get(dice.choice(paths)).send()

    def outliers() -> None:
        server.post("/outliers", shared.rows[:100], model_id=shared.model_id).send()

    def wrong_width() -> None:
        try:
            server.transform(shared.model_id, shared.rows[:5, :7].copy(), "JSON").send()
        except Refused as refusal:
            if refusal.status != 422:
                raise
        else:
            raise Failure("Rows of the wrong width were accepted.")

    while time.monotonic() < deadline and outcomes["wrong"] < 10:
        try:
            dice.choices([transform, refit, read, outliers, wrong_width], [12, 2, 3, 2, 1])[0]()
            outcomes["right"] += 1
        except (Failure, OSError) as failure:
            busy = isinstance(failure, Refused) and failure.status == 503
            outcomes["busy" if busy else "wrong"] += 1
            print(f"  {failure}", file=sys.stderr)
    return outcomes
