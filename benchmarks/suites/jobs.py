"""One unscaled fit of a folder of Parquet files with 100 features, which lie in the page cache. Clusters have
two one-thread workers; their start-up is not timed, and their memory counts. The error is the largest
relative one in the first ten eigenvalues, against NumPy's of the whole covariance matrix."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.client import HOST, Request
from benchmarks.processes import OUR_BIN, Process, environment, free_port, run_script
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Ours
from benchmarks.tables import frame, sample_rows, to_json

FILES, ROWS_PER_FILE, WIDTH, K = 44, 125_000, 100, 10
Result = dict[str, Any]  # seconds, peak_mb, eigenvalues


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory(prefix="pca-bench-") as scratch:
        folder, results = Path(scratch, "set"), {}
        exact = cache(partial(write_set, folder, report.scaled(FILES)))

        def measure(name: str, fit: Callable[[Path], Result], targets: dict[str, float]) -> Row:
            expected = exact()
            result = results[name] = fit(folder)
            error = np.abs(result["eigenvalues"][:K] / expected - 1).max()
            goals = [Goal(error, " error", at_most=1e-9)] if targets else []
            for peer, target in targets.items():
                if peer in results:
                    speedup = results[peer]["seconds"] / result["seconds"]
                    goals.append(Goal(speedup, f"x as fast as {peer}", at_least=target))
            figures = {
                "Parquet": f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e9:.1f} GB",
                "Time": duration(result["seconds"]),
                "Peak memory": f"{result['peak_mb']:,.0f} MB",
                "Error": f"{error:.0e}",
            }
            return Row(figures, goals)

        peers = {
            "IncrementalPCA": (_incremental, 5),
            "dask-ml, full": (partial(_dask_ml, "full"), 2),
            "dask-ml, randomized": (partial(_dask_ml, "randomized"), 2),
        }
        for name, (fit, _) in peers.items():
            report.add(name, measure, name, fit, {})
        targets = {name: target for name, (_, target) in peers.items()}
        for name, fit in {"Local job": _job, "Dask job": _dask_job}.items():
            report.add(name, measure, name, fit, targets)


def write_set(folder: Path, files: int) -> np.ndarray:
    """Returns the leading eigenvalues. The means are small, so raw sums lose no digits that matter."""
    folder.mkdir()
    sums, products, count = np.zeros(WIDTH), np.zeros((WIDTH, WIDTH)), files * ROWS_PER_FILE
    for part in range(files):
        rows = sample_rows(ROWS_PER_FILE, WIDTH, seed=part)
        frame(rows).write_parquet(folder / f"part-{part:02}.parquet", compression="snappy")
        sums += rows.sum(axis=0)
        products += rows.T @ rows
    os.sync()  # or the first contender would run during the write-back
    return np.linalg.eigvalsh((products - np.outer(sums, sums) / count) / (count - 1))[::-1][:K]


def on_cluster(bin_folder: Path, fit: Callable[[str], Result]) -> Result:
    port = free_port()
    address = f"tcp://{HOST}:{port}"
    local = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    with ExitStack() as stack:
        scheduler, *workers = members = [stack.enter_context(Process()) for _ in range(3)]
        scheduler.launch(bin_folder / "dask", "scheduler", "--port", port, *local)
        share = ["--nthreads", 1, "--memory-limit", 0.35]  # of the machine's; past it a worker spills to disk
        for worker in workers:
            worker.launch(bin_folder / "dask", "worker", address, *share, *local)
        scheduler.wait_until(lambda: all("Registered to" in worker.output() for worker in workers))
        result = fit(address)
        return result | {"peak_mb": result["peak_mb"] + sum(member.peak_mb() for member in members)}


def run_job(server: Ours, **options: object) -> tuple[dict[str, Any], float]:
    """Its last record, and the seconds from submitting it."""
    submit = Request(server.port, "POST", "/jobs", to_json(options))
    start = time.perf_counter()
    status = server.get(f"/jobs/{submit.json()['job_id']}")
    server.wait_until(lambda: status.json()["state"] not in ("queued", "running"), seconds=3600, pause=0.05)
    seconds, job = time.perf_counter() - start, status.json()
    if job["state"] != "succeeded":
        raise Failure(f"The job ended as {job}")
    return job, seconds


def _job(folder: Path, *flags: object) -> Result:
    with Ours("--data-root", folder.parent, *flags) as server:
        job, seconds = run_job(server.start(), source=folder.name, scaling="none", n_components=K)
        summary = server.get(f"/models/{job['model_id']}").json()
        return {"seconds": seconds, "peak_mb": server.peak_mb(), "eigenvalues": summary["eigenvalues"]}


def _dask_job(folder: Path) -> Result:
    return on_cluster(OUR_BIN, partial(_job, folder, "--dask-scheduler"))


def _dask_ml(solver: str, folder: Path) -> Result:
    try:
        return on_cluster(environment("dask-ml"), partial(run_script, "dask-ml", "dask_ml_fit", folder, K, solver))
    except Failure as failure:
        raise Failure("Its workers kept dying.") if "KilledWorker" in str(failure) else failure from None


def _incremental(folder: Path) -> Result:
    return run_script("plain", "incremental_fit", folder, K)
