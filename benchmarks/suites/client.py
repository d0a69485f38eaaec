"""`model.transform` of pca-client, against the least that one would write with httpx: an open connection, a ready
URL, and npy both ways, with no retries or checks."""

import io

import httpx
import numpy as np

from benchmarks.client import HOST
from benchmarks.report import Goal, Report, Row
from benchmarks.servers import Fleet, Ours, Reference
from benchmarks.tables import require_close, sample_rows
from benchmarks.timing import latencies
from pca_client import Client

WIDTH = 100
NPY = {"content-type": "application/x-npy", "accept": "application/x-npy"}
TURNS_PER_ROUND = 4  # the difference is small beside the machine's drift


def run(report: Report) -> None:
    with Fleet(Reference.of(sample_rows(2000, WIDTH))) as fleet:
        for count in (1, report.scaled(10_000)):
            report.add(f"Transform {count:,} x {WIDTH}", _compare, report, fleet, sample_rows(count, WIDTH, seed=1))


def _compare(report: Report, fleet: Fleet, rows: np.ndarray) -> Row:
    address = f"http://{HOST}:{fleet.get(Ours).port}"
    url = httpx.URL(f"{address}/transform", params={"model_id": fleet.reference.model_id})
    with Client(address, trust_env=False) as client, httpx.Client(trust_env=False) as http:
        model = client.model(fleet.reference.model_id)

        def by_hand() -> np.ndarray:
            np.save(body := io.BytesIO(), rows)
            return np.load(io.BytesIO(http.post(url, content=body.getvalue(), headers=NPY).content))

        contenders = {"pca-client": lambda: model.transform(rows), "httpx by hand": by_hand}
        for name, work in contenders.items():
            require_close(name, work(), fleet.reference.pipeline.transform(rows))
        timings = latencies(contenders, TURNS_PER_ROUND * report.rounds)
    ours, theirs = timings.values()
    return Row(timings, [Goal(ours.median / theirs.median, "x as long", at_most=1.2)])
