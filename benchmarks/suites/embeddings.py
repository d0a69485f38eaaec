"""Unit-length float32 vectors to float32 scores, as npy both ways. The peer's model is a bare PCA in float32, so
that it neither scales nor converts. The bare socket is a floor: it only receives, multiplies and sends."""

import io
from dataclasses import replace

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.report import Goal, Report, Row
from benchmarks.servers import BareSocket, Fleet, Ours, Plain, Reference, with_memory
from benchmarks.tables import require_close
from benchmarks.timing import latencies

FLOAT32_ERROR = 1e-5
TURNS_PER_ROUND = 3  # the margin above the floor is small beside the machine's drift


def run(report: Report) -> None:
    with Fleet() as fleet:
        for count, width, k in [(64, 1024, 256), (1000, 768, 256), (5000, 384, 128), (20_000, 768, 256)]:
            count = report.scaled(count)
            report.add(f"{count:,} x {width:,} to {k}", _compare, report, fleet, count, width, k)


def embeddings(count: int, width: int, seed: int) -> np.ndarray:
    """A spectrum that falls slowly, around a direction that all the vectors share."""
    basis = np.linalg.qr(np.random.default_rng(width).normal(size=(width, width)))[0]
    factors = np.random.default_rng(seed).normal(size=(count, width)) / np.sqrt(np.arange(10, width + 10))
    rows = factors @ basis + basis[-1]
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def _compare(report: Report, fleet: Fleet, count: int, width: int, k: int) -> Row:
    fitted, rows = embeddings(2 * width, width, seed=0), embeddings(count, width, seed=1)
    pca = PCA(k, svd_solver="full").fit(fitted.astype(np.float64))
    expected = pca.transform(rows)
    pca.components_, pca.mean_ = pca.components_.astype(np.float32), pca.mean_.astype(np.float32)
    model_id = f"for-{count}-{width}"
    ours, plain = fleet.get(Ours), fleet.get(Plain)
    ours.post("/fit", fitted, "npy", model_id=model_id, scaling="none", n_components=k).send()
    plain.add_model(Reference(model_id, fitted, pca))
    request = ours.post("/transform", rows, "npy", model_id=model_id, dtype="float32")
    with BareSocket() as bare:
        bare.start().add_model(Reference(model_id, fitted, pca))
        requests = {
            ours.name: replace(request, accept=request.content_type),
            plain.name: plain.transform(model_id, rows, "npy"),
            bare.name: bare.transform(model_id, rows, "npy"),
        }
        for name, request in requests.items():
            require_close(name, np.load(io.BytesIO(request.send())), expected, FLOAT32_ERROR)
        ours.reset_peak()
        plain.reset_peak()
        timings = with_memory([ours, plain], latencies(requests, TURNS_PER_ROUND * report.rounds))
    goals = [
        Goal(timings[server.name].speedup_over(timings[plain.name]), f"x as fast, {server.name}", at_least=3)
        for server in (ours, bare)
    ]
    return Row(timings, goals)
