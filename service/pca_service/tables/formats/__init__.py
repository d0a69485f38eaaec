"""The table formats. To add one, write a module with `read` and `write`, and list it in FORMATS."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np

from pca_core.arrays import Array
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.table import Table

JSON = "application/json"
Chunks = Iterable[bytes | memoryview]


@dataclass(frozen=True)
class Frame:
    """A per-row result."""

    names: Sequence[str]
    values: Array
    index: Sequence[Any] | None
    booleans: tuple[str, ...] = ()
    """Columns of 0 and 1 that mean false and true."""

    def rows(self, start: int, stop: int) -> list[list[object]]:
        """As Python's own floats and booleans or, if they are narrower, as NumPy's, which print fewer digits."""
        if self.values.dtype != np.float64:
            return list(map(list, self.values[start:stop]))
        block = self.values[start:stop].astype(object)
        for position in map(self.names.index, self.booleans):
            block[:, position] = self.values[start:stop, position] != 0
        rows: list[list[object]] = block.tolist()
        return rows

    def label_columns(self) -> dict[str, Sequence[object]]:
        """The labels under names that no result has: one column, or one for each level of a MultiIndex."""
        if not self.index:
            return {}
        levels = list(zip(*self.index, strict=True)) if isinstance(self.index[0], tuple) else [self.index]
        columns = {}
        for name, level in zip(label_names(len(levels)), levels, strict=True):
            while name in self.names:
                name = "_" + name
            columns[name] = level
        return columns


def label_names(levels: int) -> list[str]:
    return [f"index_level_{number}" if number else "index" for number in range(levels)]


class Codec(Protocol):
    """A format that is only read has no `write`."""

    def read(self, body: Body, options: TableOptions, limits: Limits) -> Table: ...
    def write(self, frame: Frame, media_type: str) -> Chunks: ...


@dataclass(frozen=True)
class Format:
    module: str
    media_types: tuple[str, ...]
    magic: tuple[bytes, ...] = ()

    @cached_property
    def codec(self) -> Codec:
        """Imported on first use, so that a format's library costs nothing until then."""
        return cast(Codec, import_module(f"{__name__}.{self.module}"))


DELIMITED = Format("delimited", ("text/csv", "text/tab-separated-values"))
JSON_LINES = Format("json_lines", ("application/x-ndjson",))
NPY = Format("npy", ("application/x-npy",), (b"\x93NUMPY",))
PARQUET = Format("parquet", ("application/vnd.apache.parquet",), (b"PAR1",))
FORMATS = (
    DELIMITED,
    JSON_LINES,
    NPY,
    Format(
        "arrow",
        ("application/vnd.apache.arrow.stream", "application/vnd.apache.arrow.file"),
        (b"\xff\xff\xff\xff", b"ARROW1"),
    ),
    PARQUET,
)
NPZ = Format("npz", ("application/x-npz",), (b"PK\x03\x04",))
SPARSE_FORMATS = (
    NPZ,
    Format("matrix_market", ("application/x-matrix-market",), (b"%%MatrixMarket",)),
    Format("h5ad", ("application/x-h5ad",), (b"\x89HDF\r\n\x1a\n",)),
)
"""These are read, and never written."""
BY_MEDIA_TYPE = {media_type: format for format in FORMATS for media_type in format.media_types}
INPUT_BY_MEDIA_TYPE = {media_type: format for format in FORMATS + SPARSE_FORMATS for media_type in format.media_types}


def carries_labels(media_type: str) -> bool:
    """Whether a reply of this type has room for row labels."""
    return media_type not in NPY.media_types


def write_frame(frame: Frame, media_type: str, limits: Limits) -> Chunks:
    format = BY_MEDIA_TYPE[media_type]
    if format is JSON_LINES:  # every record repeats the names
        limits.check_text(len(frame.values) * sum(map(len, frame.names)))
    return format.codec.write(frame, media_type)
