"""The leading components of large matrices, centred and unscaled, with each library's defaults. A peer runs once, in
process, and scanpy and faiss work in float32. Errors are in the eigenvalues, as a share of the largest, against
PROPACK's. Over HTTP the matrix is uploaded, and the model calibrated and stored."""

import io
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy import sparse

import pca_core
from benchmarks.client import Request
from benchmarks.large_tables import dense_factors, sparse_counts
from benchmarks.processes import run_script
from benchmarks.report import Goal, Report, Row, duration
from benchmarks.servers import Ours
from benchmarks.timing import seconds_for

# Rows, features, stored entries or None for dense, and components.
SHAPES = [
    (100_000, 2_000, 21_000_000, 50),
    (30_000, 20_000, 35_000_000, 50),
    (100_000, 50_000, 10_000_000, 100),
    (12_000, 8_000, None, 50),
]
_WIDE = (15_000, 110_000, 14_000_000, 40)  # unlike those, and left out of their mean
_WIDEST_FOR_FAISS = 2_000  # it decomposes the whole covariance, which takes minutes beyond this


def run(report: Report) -> None:
    rows = [report.add(_name(*shape), _compare, report, *shape) for shape in SHAPES]
    if all(rows):
        means = [geometric_mean(row.goals[place].measured for row in rows) for place in (1, 2)]
        goals = [Goal(means[0], "x scikit-learn", at_least=4), Goal(means[1], "x scikit-learn over HTTP", at_least=3)]
        report.rows["Geometric mean"] = Row({}, goals)
    report.add(f"{_name(*_WIDE)}, float32", _compare, report, *_WIDE, np.float32)
    report.add("Ten times the entries", _growth, report)


def _name(count: int, width: int, entries: int | None, k: int) -> str:
    return f"{count:,} x {width:,}, {f'{entries // 10**6}M entries' if entries else 'dense'}, k = {k}"


def _fit(matrix: Any, k: int) -> np.ndarray:
    return pca_core.fit(matrix, scaling="none", max_components=k).eigenvalues


def _compare(report: Report, count: int, width: int, entries: int | None, k: int, dtype: type = np.float64) -> Row:
    count = report.scaled(count)
    matrix = sparse_counts(count, width, report.scaled(entries)) if entries else dense_factors(count, width)
    matrix, file = matrix.astype(dtype, copy=False), io.BytesIO()
    sparse.save_npz(file, matrix, compressed=False) if entries else np.save(file, matrix)
    found = {"Core": _fit(matrix, k)}
    seconds = {"Core": float(np.median([seconds_for(partial(_fit, matrix, k)) for _ in range(report.rounds)]))}
    del matrix
    with Ours() as server:
        path = f"/fit?scaling=none&max_components={k}"
        request = Request(server.start().port, "POST", path, file.getvalue(), "application/octet-stream")
        idle = server.resident_mb()
        found["HTTP"] = np.array(request.json()["eigenvalues"])
        memory = server.peak_mb() - idle
        seconds["HTTP"] = float(np.median([seconds_for(request.send) for _ in range(report.rounds)]))
    peers = ["scikit-learn", "scanpy", "PROPACK", *["faiss"] * (width <= _WIDEST_FOR_FAISS)]
    with tempfile.TemporaryDirectory() as folder:
        (saved := Path(folder, "rows.npz" if entries else "rows.npy")).write_bytes(file.getbuffer())
        for peer in peers:
            result = run_script("leading", "leading_fit", peer, saved, k)
            seconds[peer], found[peer] = result["seconds"], np.array(result["eigenvalues"])
    exact = found["PROPACK"]
    errors = {name: np.abs(values - exact).max() / exact[0] for name, values in found.items()}
    figures = {name: f"{duration(seconds[name])}, error {errors[name]:.0e}" for name in seconds}
    basis_mb = (6 * 4 * min(count, width) + 8 * width) * k / 1e6
    goals = [
        Goal(min(seconds[peer] for peer in peers) / seconds["Core"], "x the fastest peer", at_least=2),
        *(
            Goal(seconds["scikit-learn"] / seconds[ours], f"x scikit-learn, {ours}", at_least=1)
            for ours in ("Core", "HTTP")
        ),
        Goal((memory - basis_mb) / (len(request.body) / 1e6), "x the input in memory, basis aside", at_most=2),
        Goal(max(errors["Core"], errors["HTTP"]), " in error", at_most=1e-9),
    ]
    return Row(figures, goals)


def _growth(report: Report) -> Row:
    seconds = []
    for count in (report.scaled(30_000), report.scaled(300_000)):
        work = partial(_fit, sparse_counts(count, 7_000, 120 * count), 30)
        seconds.append(float(np.median([seconds_for(work) for _ in range(report.rounds)])))
    return Row(
        {"Core": " and ".join(map(duration, seconds))}, [Goal(seconds[1] / seconds[0], "x the time", at_most=12)]
    )
