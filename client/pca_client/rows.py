"""Rows on their way to the service: the quickest body for each kind of data, and how to cut it into parts."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from pca_client import bodies
from pca_client.bodies import Body
from pca_client.errors import InvalidTable

_NUMBERS = "fiub"
# Arrow has a cost for each column, which for a few rows is several times that of writing them as JSON.
_FEW_CELLS = 2000


class Rows(Protocol):
    def body(self) -> Body: ...

    def cells(self, results_per_row: int) -> int:
        """About how many there are in the request and its reply, or 0 if only the service can tell."""

    def parts(self) -> Iterator["Rows"]:
        """Smaller tables that together are this one. There are none if it cannot be cut."""


@dataclass(frozen=True, slots=True)
class HeldRows:
    """Anything in memory of which a slice is a run of rows."""

    data: Any
    encode: Callable[[Any], Body]
    count: int
    width: float
    """Stored cells in an average row."""

    def body(self) -> Body:
        return self.encode(self.data)

    def cells(self, results_per_row: int) -> int:
        return int(self.count * (self.width + results_per_row))

    def parts(self) -> Iterator[Rows]:
        if half := self.count // 2:
            yield replace(self, data=self.data[:half], count=half)
            yield replace(self, data=self.data[half:], count=self.count - half)


def is_a(data: object, library: str, name: str) -> bool:
    """Without importing the library: if nobody has, the data is not its own."""
    return isinstance(data, getattr(sys.modules.get(library), name, ()))


def held_rows(data: Any, *, with_index: bool = False) -> HeldRows:
    if is_a(data, "pandas", "DataFrame"):
        return _from_pandas(data, with_index)
    if is_a(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_a(data, "polars", "DataFrame"):
        return HeldRows(data, bodies.polars_as_arrow, *data.shape)
    if is_a(data, "pyarrow", "Table"):
        return HeldRows(data, bodies.as_arrow, *data.shape)
    if is_a(data, "scipy.sparse", "sparray") or is_a(data, "scipy.sparse", "spmatrix"):
        _require_table(data, data.shape)
        return HeldRows(matrix := data.tocsr(), bodies.as_npz, data.shape[0], matrix.nnz / max(1, data.shape[0]))
    if isinstance(data, list | tuple):
        return _from_list(data)
    return _from_array(data)


def _from_array(data: Any) -> HeldRows:
    array = np.asarray(data)
    _require_table(data, array.shape)
    if is_a(data, "numpy.ma", "MaskedArray") and np.ma.is_masked(data):
        array = np.where(data.mask, np.nan, array)
    if array.dtype.kind in "OU":
        return _as_json_rows(array.tolist())
    if array.dtype.kind not in _NUMBERS:
        raise InvalidTable(f"The array's dtype is {array.dtype}, and features are real numbers.")
    return HeldRows(array, bodies.as_npy, len(array), array.shape[1])


def _from_list(rows: list[Any] | tuple[Any, ...]) -> HeldRows:
    try:
        array = np.asarray(rows)
    except ValueError:  # the service says which row is of another length
        return _as_json_rows(rows)
    return _from_array(array) if rows and array.dtype.kind in _NUMBERS else _as_json_rows(rows)


def _from_pandas(frame: Any, with_index: bool) -> HeldRows:
    names = list(map(str, frame.columns))
    if frame.size <= _FEW_CELLS and not with_index and (values := frame.to_numpy()).dtype.kind in "fiu":
        return _as_json_rows(values.tolist(), columns=names)
    try:
        table = _to_arrow(frame, names, with_index)
    # JSON takes what Arrow cannot, such as a word among numbers, so that the service names the cell.
    except (ImportError, ValueError, TypeError, NotImplementedError, OverflowError):
        cells = frame.to_numpy(object, copy=True)
        cells[frame.isna().to_numpy(bool)] = None
        labels = {"index": frame.index.tolist()} if with_index else {}
        return _as_json_rows(cells.tolist(), columns=names, **labels)
    return HeldRows(table, bodies.as_arrow, *frame.shape)


def _to_arrow(frame: Any, names: list[str], with_index: bool) -> Any:
    import pyarrow as pa

    return pa.Table.from_pandas(frame.set_axis(names, axis=1), preserve_index=None if with_index else False)


def _as_json_rows(rows: Any, **fields: object) -> HeldRows:
    width = len(rows[0]) if rows and isinstance(rows[0], list | tuple | dict) else 1
    return HeldRows(rows, lambda part: bodies.as_json(fields | {"data": part}), len(rows), width)


def _require_table(data: object, shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        advice = "For one row, give [row], array[i : i + 1] or frame.iloc[[i]]." if len(shape) == 1 else ""
        raise InvalidTable(
            f"The data has the type {type(data).__name__} and the shape {shape}. "
            f"Give a 2-D array, a frame, a sparse matrix, a list of rows or a file's path. {advice}".strip()
        )
