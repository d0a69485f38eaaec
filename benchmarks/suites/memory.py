"""Peak memory. The first rows each have a fresh server with the default settings. The others share one that is told
it has 1 GB, and send it three requests at once, each just inside a limit that the server chose."""

import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

import polars as pl

from benchmarks.client import Refused, Request
from benchmarks.report import Failure, Goal, Report, Row, duration
from benchmarks.servers import Ours
from benchmarks.tables import FORMATS, JSON, sample_rows, to_json
from benchmarks.timing import seconds_for
from pca_service.config import Config

SMALL_MB = 1024
CSV, NPY, PARQUET = (FORMATS[form].content_type for form in ("CSV", "npy", "Parquet"))


def run(report: Report) -> None:
    for name, count, path, accept, status in [
        ("Transform {:,} timestamped rows of Parquet to npy", 20_000_000, "/transform", NPY, 200),
        ("Refuse to return {:,} timestamps as JSON", 39_000_000, "/transform", JSON, 413),
        ("Name the causes of {:,} outliers, as JSON", 4_900_000, "/outliers", JSON, 200),
    ]:
        report.add(name.format(count), _long_table, count, path, accept, status)
    with Ours("--memory-mb", SMALL_MB, "--max-wait", 600) as server:
        _add_narrow_model(server.start())
        for name, prepare in _at_the_limits(server, Config(memory_mb=SMALL_MB)).items():
            report.add(f"In 1 GB: {name}", _three_at_once, server, prepare)


def _add_narrow_model(server: Ours) -> None:
    server.post("/fit", sample_rows(1_000, 2), "CSV", model_id="narrow", n_components=1).send()
    server.get("/models/narrow/report").send()  # so that every large library is loaded


def _readings(server: Ours, count: int, path: str, accept: str) -> Request:
    """Two features, far from those fitted, and for a transform the time of each row."""
    table = pl.select(x1=pl.int_range(count) % 7 + 1e3, x2=pl.int_range(count) % 5 - 1e3)
    if path == "/transform":
        table = table.with_columns(time=pl.from_epoch(pl.int_range(count) + 1_700_000_000))
    table.write_parquet(file := io.BytesIO())
    return Request(server.port, "POST", f"{path}?model_id=narrow", file.getvalue(), PARQUET, accept)


def _status(request: Request) -> int:
    try:
        request.send()
    except Refused as refusal:
        return refusal.status
    return 200


def _long_table(count: int, path: str, accept: str, status: int) -> Row:
    with Ours() as server:
        _add_narrow_model(server.start())
        request, answers = _readings(server, count, path, accept), []
        seconds = seconds_for(lambda: answers.append(_status(request)))
        if answers != [status]:
            raise Failure(f"{path} gave {answers[0]}")
        return Row({"Time": duration(seconds)}, [Goal(server.peak_mb(), " MB", at_most=1000)])


def _at_the_limits(server: Ours, limits: Config) -> dict[str, Callable[[], Request]]:
    side, rows = limits.max_eigen_size, limits.max_result_cells
    json_bytes, long = int(limits.max_json_mb * 2**20), limits.max_cells // 100

    narrow = {"model_id": "narrow"}

    def fit(count: int, width: int, form: str = "npy", **options: object) -> Request:
        return server.post("/fit", sample_rows(count, width), form, **options)

    def texts() -> Request:
        records = [{"x1": i % 7, "x2": i % 5, "id": str(i)} for i in range(json_bytes // 32)]
        return Request(server.port, "POST", "/transform?model_id=narrow", to_json({"data": records}))

    def covariance() -> Request:
        fit(10, int(rows**0.5), model_id="square").send()
        return server.get("/models/square/covariance?kind=correlation")

    def labelled(path: str, count: int, accept: str = JSON, **options: object) -> Request:
        lines = b"id,x1,x2\n" + b"".join(b"r%d,%d,%d\n" % (i, i % 7, i % 5) for i in range(count))
        query = urlencode(narrow | options)
        return Request(server.port, "POST", f"{path}?{query}", lines, CSV, accept)

    return {
        "a wide fit": lambda: fit(limits.max_cells // 90_000, 90_000),
        "a square fit": partial(fit, side + 1, limits.max_cells // (side + 1)),
        "a fit with a target": partial(fit, 2 * side, side + 1, target="x1"),
        "a robust fit": partial(fit, long, 100, robust="true"),
        "a fit of JSON": partial(fit, json_bytes // 2_000, 100, "JSON"),
        "a fit of 400 MB of CSV": partial(fit, 200_000, 100, "CSV"),
        "a fit of 160 MB of Parquet": partial(fit, 200_000, 100, "Parquet"),
        "JSON records with labels": texts,
        "a correlation matrix": covariance,
        "labelled scores as JSON": partial(labelled, "/transform", limits.max_labels),
        "labelled scores as Parquet": partial(labelled, "/transform", limits.max_labels, PARQUET),
        "scores as CSV": lambda: replace(server.post("/transform", sample_rows(rows, 2), "npy", **narrow), accept=CSV),
        "outliers": partial(_readings, server, rows // 8, "/outliers", JSON),
        "a report": partial(labelled, "/report", min(limits.max_labels, rows // 5), color_by="x1"),
    }


def _three_at_once(server: Ours, prepare: Callable[[], Request]) -> Row:
    request = prepare()
    server.reset_peak()
    with ThreadPoolExecutor(3) as pool:
        seconds = seconds_for(lambda: list(pool.map(Request.send, [request] * 3)))
    return Row(
        {"Time": duration(seconds), "After": f"{server.resident_mb():,.0f} MB"},
        [Goal(server.peak_mb(), " MB", at_most=SMALL_MB * 2**20 / 1e6)],
    )
