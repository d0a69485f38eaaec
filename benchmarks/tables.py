"""The data, its encodings, and the check that an answer is right."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import orjson
import polars as pl
from numpy.typing import ArrayLike

from benchmarks.report import Failure

NULL_CELL = (-1, 1)  # in the last row, where it wastes most of an optimistic reader's work
GAP_EVERY = 97  # cells, which is about 1% of them, and falls in step with no width


def sample_rows(count: int, width: int, seed: int = 0) -> np.ndarray:
    """Twenty factors of falling strength plus noise, so that the leading components are well separated."""
    mixing = np.random.default_rng(width).normal(size=(20, width)) * 0.85 ** np.arange(20)[:, None]
    random = np.random.default_rng(seed)
    rows = random.normal(np.linspace(-5, 5, width), 0.3, size=(count, width))
    rows += random.normal(size=(count, 20)) @ mixing
    return rows


def components_for(width: int) -> int:
    return min(10, width // 2)


def require_close(who: str, answer: ArrayLike, expected: np.ndarray, tolerance: float = 1e-6) -> None:
    """Each column's sign is free."""
    answer = np.asarray(answer, dtype=float)
    if answer.shape != expected.shape:
        raise Failure(f"{who} answered with shape {answer.shape}, not {expected.shape}")
    error = np.abs(answer * np.sign((answer * expected).sum(axis=0)) - expected).max()
    if not error <= tolerance * np.abs(expected).max():
        raise Failure(f"{who} disagrees with the reference by {error:.2g}")


def frame(rows: np.ndarray) -> pl.DataFrame:
    return pl.from_numpy(rows, [f"x{column + 1}" for column in range(rows.shape[1])], orient="row")


def to_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _written(write: Callable[..., object], *arguments: object, **options: object) -> bytes:
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def _json_with_null(rows: np.ndarray) -> bytes:
    rows = rows.copy()
    rows[NULL_CELL] = np.nan
    return to_json(rows)


def gaps(rows: np.ndarray) -> np.ndarray:
    return np.arange(1, rows.size + 1).reshape(rows.shape) % GAP_EVERY == 0


def _csv_with_gaps(rows: np.ndarray) -> bytes:
    return _written(frame(np.where(gaps(rows), np.nan, rows)).fill_nan(None).write_csv, null_value="NA")


def _labelled(rows: np.ndarray) -> pl.DataFrame:
    return frame(rows).insert_column(0, pl.Series("sample", [f"row {row}" for row in range(len(rows))]))


class Format(NamedTuple):
    """Binary formats are answered in kind, and text in JSON."""

    route: str
    content_type: str
    encode: Callable[[np.ndarray], bytes]
    decode: Callable[[io.BytesIO], ArrayLike] | None = None


JSON = "application/json"
FORMATS = {
    "JSON": Format("json", JSON, to_json),
    "JSON with one null": Format("nullable", JSON, _json_with_null),
    "JSON records": Format("records", JSON, lambda rows: _written(frame(rows).write_json)),
    "CSV": Format("csv", "text/csv", lambda rows: _written(frame(rows).write_csv)),
    "CSV with labels": Format("csv", "text/csv", lambda rows: _written(_labelled(rows).write_csv)),
    "CSV with gaps": Format("gappy", "text/csv", _csv_with_gaps),
    "npy": Format("npy", "application/x-npy", lambda rows: _written(np.save, rows), np.load),
    "Arrow": Format(
        "arrow",
        "application/vnd.apache.arrow.stream",
        lambda rows: _written(frame(rows).write_ipc_stream),
        pl.read_ipc_stream,
    ),
    "Parquet": Format(
        "parquet",
        "application/vnd.apache.parquet",
        lambda rows: _written(frame(rows).write_parquet, compression="snappy"),
        pl.read_parquet,
    ),
    "Parquet with labels": Format(
        "labelled",
        "application/vnd.apache.parquet",
        lambda rows: _written(_labelled(rows).write_parquet, compression="snappy"),
        lambda file: pl.read_parquet(file).drop("index"),
    ),
}
