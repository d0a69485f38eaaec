"""Ten scores for each row of a folder of Parquet files with 100 features, from the page cache to Parquet files. The
time is the median of the rounds. The loops write uncompressed Parquet, as a job does, but unlike a job they do not
wait for the disk. Every contender's first and last files of scores are checked against NumPy's."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.processes import OUR_BIN, run_script
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Ours
from benchmarks.suites.jobs import FILES, ROWS_PER_FILE, K, Result, on_cluster, run_job, write_set
from benchmarks.tables import require_close

Score = Callable[[list[Path], Path], Result]
"""From these files to that folder. Gives the seconds and the peak memory."""


def run(report: Report) -> None:
    with tempfile.TemporaryDirectory(prefix="pca-bench-") as scratch:
        folder, destination, results = Path(scratch, "set"), Path(scratch, "scores"), {}
        write = cache(partial(write_set, folder, report.scaled(FILES)))

        def measure(name: str, score: Score, goals: Callable[[Result], list[Goal]], most: int | None = None) -> Row:
            write()
            files, rounds = sorted(folder.iterdir())[:most], []
            for _ in range(report.rounds):
                shutil.rmtree(destination, ignore_errors=True)
                os.sync()
                rounds.append(score(files, destination))
            _check(name, files, destination)
            result = results[name] = sorted(rounds, key=lambda each: each["seconds"])[len(rounds) // 2]
            size = f"{sum(path.stat().st_size for path in files) / 1e9:.1f} GB"
            figures = {
                "Parquet": size,
                "Time": duration(result["seconds"]),
                "Peak memory": f"{result['peak_mb']:,.0f} MB",
            }
            return Row(figures, goals(result))

        loops = {f"PyArrow + scikit-learn, {way}": partial(_loop, way) for way in ("to_pandas", "to_tensor")}
        for name, loop in loops.items():
            report.add(name, measure, name, loop, lambda _: [])
        report.add("Local job, ten files", measure, "ten", _job, lambda _: [], 10)

        def speedups(result: Result) -> list[Goal]:
            ratios = {name: results[name]["seconds"] / result["seconds"] for name in loops if name in results}
            return [Goal(ratio, f"x as fast as {name}", at_least=2) for name, ratio in ratios.items()]

        def speed_and_memory(result: Result) -> list[Goal]:
            growth = [result["peak_mb"] / results["ten"]["peak_mb"]] if "ten" in results else []
            return [*speedups(result), *(Goal(each, "x the memory of ten files", at_most=1.25) for each in growth)]

        report.add("Local job", measure, "Local job", _job, speed_and_memory)
        report.add("Dask job", measure, "Dask job", _dask_job, lambda _: [])


def _check(name: str, files: list[Path], destination: Path) -> None:
    parts, fitted = sorted(destination.glob("*.parquet")), pl.read_parquet(files[0]).to_numpy()
    if pl.scan_parquet(parts).select(pl.len()).collect().item() != len(files) * ROWS_PER_FILE:
        raise Failure(f"{name} lost or repeated rows")
    components = np.linalg.eigh(np.cov(fitted.T)).eigenvectors[:, ::-1][:, :K]
    for end in (0, -1):
        expected = (pl.read_parquet(files[end]).to_numpy() - fitted.mean(axis=0)) @ components
        require_close(name, pl.read_parquet(parts[end]).select("^PC.*$").to_numpy(), expected)


def _loop(way: str, files: list[Path], destination: Path) -> Result:
    return run_script("plain", "scoring_loop", files[0].parent, destination, K, way)


def _job(files: list[Path], destination: Path, *flags: object) -> Result:
    """Like the loops, it first fits the first file, untimed."""
    source = "*" if len(files) == len(list(files[0].parent.iterdir())) else "part-0?.parquet"
    with Ours("--data-root", files[0].parent, "--output-root", destination.parent, *flags) as server:
        run_job(server.start(), source=files[0].name, model_id="first", scaling="none", n_components=K)
        _, seconds = run_job(
            server, operation="transform", model_id="first", source=source, destination=destination.name
        )
        return {"seconds": seconds, "peak_mb": server.peak_mb()}


def _dask_job(files: list[Path], destination: Path) -> Result:
    return on_cluster(OUR_BIN, partial(_job, files, destination, "--dask-scheduler"))
