"""The least that a request's work can be: in process and on one core, with no HTTP and no checks."""

import io
from collections.abc import Callable, Iterator

import numpy as np
import orjson
import polars as pl
from simdjson import Parser
from threadpoolctl import ThreadpoolController

from benchmarks.peers.bare_socket import RUN_BYTES
from benchmarks.servers import Reference
from benchmarks.tables import to_json

_BLAS = ThreadpoolController()


def json_transform(reference: Reference, rows: np.ndarray) -> Callable[[], bytes]:
    """simdjson, the product and orjson."""
    (weights, offset), parsed = reference.projection().values(), _parser(rows)

    @_BLAS.wrap(limits=1)
    def work() -> bytes:
        scores = np.concatenate([matrix @ weights for matrix in parsed()]) - offset
        return orjson.dumps({"scores": scores}, option=orjson.OPT_SERIALIZE_NUMPY)

    return work


def json_fit(rows: np.ndarray) -> Callable[[], object]:
    """simdjson, the cross-products and their eigenvectors. Nothing is centred, calibrated or stored."""
    parsed = _parser(rows)

    @_BLAS.wrap(limits=1)
    def work() -> object:
        matrix = np.concatenate(list(parsed()))
        return np.linalg.eigh(matrix.T @ matrix)

    return work


def csv_reading(body: bytes) -> Callable[[], object]:
    """Polars alone, on all cores."""
    return lambda: pl.read_csv(io.BytesIO(body), null_values="NA")


def _parser(rows: np.ndarray) -> Callable[[], Iterator[np.ndarray]]:
    """The text is cut into runs of rows before the clock starts."""
    count = min(len(rows), 1 + len(to_json(rows)) // RUN_BYTES)
    runs, width, parser = list(map(to_json, np.array_split(rows, count))), rows.shape[1], Parser()
    return lambda: (np.frombuffer(parser.parse(run).as_buffer(of_type="d")).reshape(-1, width) for run in runs)
