"""Arrow's record batches as pieces, and back. Arrow files and Parquet both come through here."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from pca_core.arrays import Array
from pca_service.budget import Budget
from pca_service.errors import InvalidCell, InvalidTable, UnreadableBody, quote, shorten
from pca_service.tables.body import Body
from pca_service.tables.cells import Typed
from pca_service.tables.formats import Frame
from pca_service.tables.table import PIECE_CELLS, Column, Kind, Piece, Table

Batches = Callable[[int], Iterable[Any]]
"""Starts a pass over a file's record batches, of about the number of rows given."""

_SPELLING = Typed()


@contextlib.contextmanager
def reading(format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        reason = shorten(str(error).partition("\n")[0], 150)
        raise UnreadableBody(f"The {format_name} file is truncated or damaged: {reason}") from None


def as_table(
    format_name: str,
    schema: Any,
    count: int,
    batches: Batches,
    body: Body,
    budget: Budget,
    first_row: int = 0,
) -> Table:
    """A column of lists of numbers becomes a column for each position in the lists."""
    kinds = schema.types
    if not count or not kinds:
        raise InvalidTable(f"The {format_name} table has no rows, or no columns.")
    spans = [_list_length(batches, j) if _is_vector(kind) else None for j, kind in enumerate(kinds)]
    width = sum(span or 1 for span in spans)
    budget.check_width(width)
    budget.check_expansion(8 * count * width, body.size)
    names: list[str] = []
    for name, span in zip(schema.names, spans, strict=True):
        names += [f"{name}[{i}]" for i in range(span)] if span else [name]
    plain = [types.is_integer(kind) or kind in (pa.float32(), pa.float64()) for kind in kinds]
    budget.expect(2000 * len(kinds) + 200 * count * (spans.count(None) - sum(plain)))

    @np.errstate(all="ignore")
    def piece(batch: Any, keep: frozenset[int], row: int) -> Piece:
        blocks: list[Array] = []
        columns: dict[int, Column] = {}
        position = 0
        for is_plain, group in groupby(range(len(kinds)), plain.__getitem__):
            fields = list(group)
            if is_plain:
                run = batch if len(fields) == len(kinds) else batch.select(fields)
                tensor = run.to_tensor(null_to_nan=True, row_major=False) if _is_uniform(run) else None
                blocks.append(np.asarray(tensor, np.float64) if tensor is not None else _stacked(run))
                for kept in keep.intersection(range(position, position + len(fields))):
                    columns[kept] = _SPELLING.column(run.column(kept - position).to_pylist())[1]
                position += len(fields)
                continue
            for j in fields:
                if span := spans[j]:
                    blocks.append(_vectors(batch.column(j), span, schema.names[j], row))
                else:
                    numbers, columns[position] = _other(batch.column(j))
                    blocks.append(numbers[:, None])
                position += span or 1
        return Piece(blocks[0] if len(blocks) == 1 else np.hstack(blocks), columns)

    def pieces(keep: frozenset[int]) -> Iterator[Piece]:
        # Each column has a fixed cost in every piece, so many columns call for more rows.
        step = min(max(PIECE_CELLS // width, min(256, len(kinds))), 1 << 16)
        row = first_row
        with reading(format_name):
            for batch in batches(step):
                batch.validate(full=True)
                for start in range(0, len(batch), step):
                    yield piece(batch.slice(start, step), keep, row + start)
                    body.release()
                row += len(batch)
            if row != first_row + count:
                raise ValueError(f"it promises {count:,} rows, but has {row - first_row:,}")

    index, index_columns = _pandas_index(schema, names, count)
    return Table(names, width, pieces, count, index, index_columns)


def from_frame(frame: Frame) -> Any:
    columns = {
        name: pa.array(values.astype(bool) if name in frame.booleans else values)
        for name, values in zip(frame.names, np.ascontiguousarray(frame.values.T), strict=True)
    }
    if frame.index is None:
        return pa.table(columns)
    try:
        labels = pa.array(frame.index)
    except (pa.ArrowException, OverflowError):  # labels of mixed types
        labels = pa.array([None if label is None else str(label) for label in frame.index])
    return pa.table({frame.index_name: labels, **columns})


def _is_uniform(batch: Any) -> bool:
    """to_tensor would round integers to float32 beside a float32 column, or wrap them beside unsigned ones."""
    kinds = set(batch.schema.types)
    return len(kinds) == 1 or pa.float64() in kinds


def _stacked(batch: Any) -> Array:
    return np.array([column.to_numpy(zero_copy_only=False) for column in batch.columns], np.float64).T


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _is_vector(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and _is_number(kind.value_type)


def _list_length(batches: Batches, field: int) -> int | None:
    for batch in batches(64):
        batch.validate(full=True)
        if lists := batch.column(field).drop_null():
            return len(lists[0]) or None
    return None


def _floats(array: Any) -> Array:
    numbers: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers


def _vectors(lists: Any, length: int, name: str, first_row: int) -> Array:
    lengths = lists.value_lengths().fill_null(-1).to_numpy()
    if (wrong := np.flatnonzero((lengths != length) & (lengths >= 0))).size:
        row = first_row + int(wrong[0])
        raise InvalidCell(
            f"Row {row}, column {quote(name)} is a list of {lengths[wrong[0]]} numbers, but the first has {length}. "
            "The lists must be equally long.",
            row=row,
            column=shorten(name),
        )
    present = _floats(lists.flatten()).reshape(-1, length)
    if not lists.null_count:
        return present
    numbers = np.full((len(lists), length), np.nan)
    numbers[lengths >= 0] = present
    return numbers


def _other(array: Any) -> tuple[Array, Column]:
    kind = array.type
    if types.is_dictionary(kind):  # decoded by reference, so that a long value is held once however often used
        numbers, (cells, kinds) = _other(pa.concat_arrays([array.dictionary, pa.nulls(1, kind.value_type)]))
        codes = array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return numbers[codes], Column([cells[code] for code in codes.tolist()], kinds[codes])
    if _is_number(kind):
        return _SPELLING.column(_floats(array).tolist())
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.null()):
        return _SPELLING.column(array.to_pylist())
    is_date = types.is_temporal(kind) and not types.is_interval(kind)
    cells = array.cast(pa.string()).to_pylist() if is_date else [f"<{shorten(str(kind))}>"] * len(array)
    return np.full(len(array), np.nan), Column(cells, np.full(len(array), Kind.TEXT, np.uint8))


def _pandas_index(schema: Any, names: list[str], count: int) -> tuple[range | None, tuple[int, ...]]:
    """pandas stores its index as columns, or as a range in the metadata."""
    metadata = schema.pandas_metadata
    entries = metadata.get("index_columns", []) if isinstance(metadata, dict) else []
    if entries and isinstance(entries[0], dict):
        labels = range(entries[0]["start"], entries[0]["stop"], entries[0]["step"])
        says_something = len(labels) == count and (labels != range(count) or entries[0]["name"])
        return labels if says_something else None, ()
    return None, tuple(names.index(name) for name in entries if name in names)
