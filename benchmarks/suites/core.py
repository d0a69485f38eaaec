"""`pca_core.fit`, which finds every component, against `StandardScaler` + `PCA` for up to ten with its faster
exact solver. The bare product neither centres nor scales. Beside them are solvers that find only the leading
components, with the largest relative error in those eigenvalues' shares."""

import tempfile
from functools import partial
from statistics import geometric_mean

import numpy as np

import pca_core
from benchmarks.peers import pipelines
from benchmarks.processes import NotInstalled, run_script
from benchmarks.report import Goal, Report, Row
from benchmarks.tables import components_for, require_close, sample_rows
from benchmarks.timing import Timing, latencies

SHAPES = [(150, 4), (1_000_000, 20), (200_000, 100), (60_000, 784), (5_000, 2_000), (500, 20_000)]


def run(report: Report) -> None:
    shapes = [tuple(report.scaled(size) if size >= 500 else size for size in shape) for shape in SHAPES]
    rows = [report.add(f"Core fit {n:,} x {p:,}", _compare, report, n, p) for n, p in shapes]
    if all(rows):
        mean = geometric_mean(row.goals[0].measured for row in rows)
        report.rows["Geometric mean"] = Row({}, [Goal(mean, "x as fast", at_least=3)])


def _compare(report: Report, count: int, width: int) -> Row:
    rows, k = sample_rows(count, width), components_for(width)
    fit_with = partial(pipelines.fit, rows, k)
    solvers = ["full", "covariance_eigh"] if count > width else ["full"]
    solver = min(solvers, key=lambda name: latencies({name: partial(fit_with, name)}, 1)[name].median)
    exact, model = fit_with(solver), pca_core.fit(rows, ddof=0)
    require_close("pca_core", model.transform(rows[:100], k), exact.transform(rows[:100]))
    truncated = {name: fit_with(name)[-1].explained_variance_ for name in ("randomized", "arpack")}
    tall = rows if count > width else rows.T
    timings = latencies(
        {
            "pca_core": partial(pca_core.fit, rows, ddof=0),
            "scikit-learn": partial(fit_with, solver),
            "Bare product + eigh": lambda: np.linalg.eigh(tall.T @ tall),
            **{name: partial(fit_with, name) for name in truncated},
        },
        report.rounds,
    )
    ours, eigenvalues = timings["pca_core"], exact[-1].explained_variance_
    near_bare = Goal(ours.median / timings["Bare product + eigh"].median, "x the bare time", at_most=1.25)
    goal = Goal(ours.speedup_over(timings["scikit-learn"]), "x as fast", at_least=2, otherwise=near_bare)
    notes = {
        "scikit-learn": f"{timings['scikit-learn']}, {solver}",
        **{name: _with_error(timings[name], leading, eigenvalues) for name, leading in truncated.items()},
        "faiss": _faiss(report, rows, eigenvalues),
    }
    return Row(timings | notes, [goal])


def _faiss(report: Report, rows: np.ndarray, exact: np.ndarray) -> str:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, rows)
        try:
            result = run_script("faiss", "faiss_fit", file.name, len(exact), report.rounds)
        except NotInstalled as reason:
            return str(reason)
    return _with_error(Timing.of(result["seconds"]), np.array(result["eigenvalues"]), exact)


def _with_error(timing: Timing, eigenvalues: np.ndarray, exact: np.ndarray) -> str:
    return f"{timing}, error {np.abs(eigenvalues / eigenvalues.sum() * exact.sum() / exact - 1).max():.0e}"
