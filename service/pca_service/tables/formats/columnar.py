"""Arrow's record batches as a table, and back. Arrow files and Parquet both come through here."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache, partial
from itertools import accumulate, groupby
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types
from pydantic import BaseModel, Field, ValidationError

from pca_core.arrays import Array
from pca_core.sparse import SparseRows
from pca_service.errors import InvalidTable, LimitExceeded
from pca_service.limits import Limits
from pca_service.tables.body import Body
from pca_service.tables.formats import Frame, arrow_cells, periods
from pca_service.tables.formats.arrow_cells import reading
from pca_service.tables.formats.arrow_text import JoinedText, as_grid
from pca_service.tables.sparse import sparse_table
from pca_service.tables.table import PIECE_CELLS, Column, Piece, Table
from pca_service.tables.vectors import expand_vectors, past_markers, vector_lengths, vector_names

Batches = Callable[[int, Sequence[int]], Iterable[Any]]
"""Starts a pass over a file's record batches, of about the number of rows given, and with just the fields given."""
Around = tuple[int, int]
"""How many of a file's rows come before those that are read, and how many after."""

_FLOATS = (pa.float32(), pa.float64())
# Each field has a fixed cost in every piece, so a piece has a row for each field, up to this many.
_ROWS_FOR_MANY_FIELDS = 256
# A field of text costs far more, and so gets its row for as long as the piece stays within this.
_MOST_PIECE_CELLS = 8 * PIECE_CELLS
_MOST_PIECE_ROWS = 1 << 16
_CACHED_CELLS, _FEWEST_CACHED_ROWS = 1 << 18, 2048  # with fewer rows, the fields' fixed costs outweigh the gain
_PEEKED_ROWS = 64
_SPARSE_BATCH_ROWS = 4096


def as_table(
    format_name: str,
    schema: Any,
    count: int,
    batches: Batches,
    body: Body,
    limits: Limits,
    around: Around = (0, 0),
    *,
    in_cache: bool = False,
) -> Table:
    """With `in_cache`, pieces are small enough to stay in one core's cache, for work that is done on one core."""
    if not count or not schema.types:
        raise InvalidTable(f"The {format_name} table has no rows, or no columns.")
    levels = _pandas_index(schema, count, *around)
    # A range is stored in the metadata alone. As one level among several, it becomes a column like the others.
    ranges = [level for level in levels if isinstance(level, _Range)] if len(levels) > 1 else []
    fields = _Fields(format_name, schema, _vector_lengths(schema, batches), limits)
    width = fields.starts[-1] + len(ranges)
    written = {fields.starts[j]: cell for j, cell in _first_strings(fields.texts, batches).items()}
    written_lengths = vector_lengths(written)
    held = None if ranges or written_lengths else _as_sparse(fields, count, batches, limits)
    if held is None:
        limits.check_width(width)
        limits.check_expansion(8 * count * width, body.size)
    names = vector_names(schema.names, fields.lengths) + [str(level.name or "index") for level in ranges]

    def pieces(keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        for_fields = max(min(len(schema), _ROWS_FOR_MANY_FIELDS), min(fields.not_plain, _MOST_PIECE_CELLS // width))
        step = min(max(PIECE_CELLS // width, for_fields), _MOST_PIECE_ROWS)
        wanted, row, batch_rows = fields.wanted(unused), 0, step
        if in_cache:
            step = min(step, max(_CACHED_CELLS // width, _FEWEST_CACHED_ROWS))
        with reading(format_name):
            for batch in batches(batch_rows, wanted):
                batch.validate(full=True)
                for start in range(0, len(batch), step):
                    piece = fields.piece(batch.slice(start, step), wanted, keep)
                    if ranges:
                        rows = np.arange(row + start, row + start + len(piece.numbers), dtype=np.float64)
                        piece.numbers = np.column_stack([piece.numbers, *(r.start + r.step * rows for r in ranges)])
                    yield piece
                    body.release()
                row += len(batch)
            if row != count:
                raise pa.ArrowInvalid(f"it promises {count:,} rows, but has {row:,}")

    table = sparse_table(held[0], limits, names, beside=held[1]) if held else Table(names, width, pieces, count)
    if len(levels) == 1 and isinstance(only := levels[0], _Range):
        table.index = only.labels if only.labels != range(count) or only.name else None
    else:
        added = iter(range(fields.starts[-1], width))
        table.index_columns = tuple(
            next(added) if isinstance(level, _Range) else fields.starts[schema.names.index(level)] for level in levels
        )
    table.vectors = {schema.field(j).name: length for j, length in fields.lengths.items()}
    table.sent_bytes = body.size
    return expand_vectors(table, written_lengths, limits)


def _as_sparse(
    fields: "_Fields", count: int, batches: Batches, limits: Limits
) -> tuple[SparseRows, dict[int, Column]] | None:
    """The whole table, if there is a sparse vector among its first rows, and the cells beside the vectors."""
    peek = next(_peeks(batches, list(fields.lengths)), None) if fields.lengths else None
    if peek is None or not any(map(arrow_cells.has_sparse_vector, peek.columns)):
        return None
    from pca_service.tables.formats.spark_vectors import gather

    width, every = fields.starts[-1], batches(_SPARSE_BATCH_ROWS, fields.wanted(frozenset()))
    try:
        matrix, columns = gather(every, fields.lengths, width, fields.read, limits)
    except LimitExceeded:
        if width > limits.max_eigen_size:
            raise
        return None  # a narrow table can be streamed instead
    if len(matrix) != count:
        raise pa.ArrowInvalid(f"it promises {count:,} rows, but has {len(matrix):,}")
    return matrix, {fields.starts[field]: column for field, column in columns.items()}


class _Fields:
    """How a schema's fields become columns: one each, or one for each entry of a vector."""

    def __init__(self, format_name: str, schema: Any, lengths: dict[int, int], limits: Limits) -> None:
        self._format_name, self._limits, self._types, self.lengths = format_name, limits, schema.types, lengths
        self.starts = [0, *accumulate(lengths.get(j, 1) for j in range(len(schema)))]
        # Integers under an extension type, such as pandas' periods, are codes and not quantities.
        self._coded = {
            j: periods.frequency_of(field)
            for j, field in enumerate(schema)
            if b"ARROW:extension:name" in (field.metadata or ()) or isinstance(self._types[j], pa.ExtensionType)
        }
        self._plain = {j for j, kind in enumerate(self._types) if types.is_integer(kind) or kind in _FLOATS}
        self._plain -= self._coded.keys()
        self._kinds = cache(partial(_kinds, self._types))
        self.not_plain = len(schema) - len(self._plain)
        rest = {j: kind for j, kind in enumerate(self._types) if j not in self._plain and j not in self._coded}
        self.texts = [j for j, kind in rest.items() if arrow_cells.is_string(kind)]
        self._run_ends = {j for j, kind in rest.items() if isinstance(kind, pa.RunEndEncodedType)}

    def wanted(self, unused: Set[int]) -> Sequence[int]:
        every = range(len(self._types))
        used = [j for j in every if not unused >= set(self._span(j, j))] if unused else None
        return used or every

    @np.errstate(all="ignore")
    def piece(self, batch: Any, wanted: Sequence[int], keep: frozenset[int]) -> Piece:
        """`batch` has just the `wanted` fields. The columns of the others are left as NaN."""
        places = {field: place for place, field in enumerate(wanted)}
        texts = [field for field in self.texts if field in places and field not in self._run_ends]
        joined = JoinedText.of([batch.column(places[field]) for field in texts])
        apart = places.keys() - texts if joined else places
        blocks: list[Array] = []
        columns: dict[int, Column] = {}
        for (is_read, is_plain), group in groupby(range(len(self._types)), lambda j: (j in apart, j in self._plain)):
            fields = list(group)
            span = self._span(fields[0], fields[-1])
            if not is_read:
                blocks.append(np.broadcast_to(np.nan, (len(batch), len(span))))
            elif is_plain:
                run = batch if len(fields) == len(wanted) else batch.select([places[j] for j in fields])
                blocks.append(_matrix(run, self._kinds(fields[0], fields[-1])))
                for kept in keep.intersection(span):
                    columns[kept] = self.read(run.column(kept - span.start), fields[kept - span.start])[1]
            else:
                for field in fields:
                    numbers, column = self.read(batch.column(places[field]), field)
                    blocks.append(numbers.reshape(len(batch), -1))
                    columns |= {self.starts[field]: column} if column else {}
        numbers = blocks[0]
        if len(blocks) > 1:  # in the order that most of the cells come in, or copying would transpose them
            numbers = np.empty((len(batch), self.starts[-1]), order="C" if self.lengths else "F")
            np.concatenate(blocks, axis=1, out=numbers)
        return Piece(numbers, as_grid(numbers, joined, [self.starts[j] for j in texts], columns) if joined else columns)

    def read(self, array: Any, field: int) -> tuple[Array, Any]:
        if field in self.lengths:
            return arrow_cells.read_vectors(array, self.lengths[field])
        if field in self._coded:
            return arrow_cells.read_as_text(array, self._format_name, self._coded[field])
        return arrow_cells.read_column(array, self._limits, self._format_name)

    def _span(self, first: int, last: int) -> range:
        return range(self.starts[first], self.starts[last + 1])


def _kinds(of_fields: list[Any], first: int, last: int) -> set[Any]:
    """Arrow's types are slow to hash."""
    return set(of_fields[first : last + 1])


def _matrix(batch: Any, kinds: set[Any]) -> Array:
    # to_tensor would round integers to float32 beside a float32 column, or wrap them beside unsigned ones.
    if len(kinds) == 1 or pa.float64() in kinds:
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False), np.float64)
    return np.array(list(map(arrow_cells.floats, batch.columns))).T


def _vector_lengths(schema: Any, batches: Batches) -> dict[int, int]:
    """By each field's first vector, however far down it is."""
    lengths = {}
    for field, kind in enumerate(schema.types):
        if kind not in _FLOATS and arrow_cells.is_vector(kind):
            found = (arrow_cells.vector_length(batch.column(0)) for batch in _peeks(batches, [field]))
            lengths[field] = next((length for length in found if length is not None), 0)
    return {field: length for field, length in lengths.items() if length}


def _first_strings(fields: Sequence[int], batches: Batches) -> dict[int, object]:
    """The first filled cell of each text field, which may be a vector written out."""
    if not fields or (peek := next(_peeks(batches, fields), None)) is None:
        return {}
    return {j: past_markers(cell.as_py() for cell in array) for j, array in zip(fields, peek.columns, strict=True)}


def _peeks(batches: Batches, fields: Sequence[int]) -> Iterator[Any]:
    for batch in batches(_PEEKED_ROWS, fields):
        batch.validate(full=True)
        yield from (batch.slice(start, _PEEKED_ROWS) for start in range(0, len(batch), _PEEKED_ROWS))


_Bound = Annotated[int, Field(gt=-(2**62), lt=2**62)]


class _Range(BaseModel):
    name: Any = None
    start: _Bound
    stop: _Bound
    step: _Bound

    @property
    def labels(self) -> range:
        return range(self.start, self.stop, self.step or 1)

    def part(self, first: int, count: int) -> "_Range":
        labels = self.labels[first : first + count]
        return self.model_copy(update={"start": labels.start, "stop": labels.stop})


class _PandasMetadata(BaseModel):
    index_columns: list[str | _Range] = []


def _pandas_index(schema: Any, count: int, before: int, after: int) -> list[str | _Range]:
    """The levels of the index that pandas stored, if they still fit the table: fields by name, and ranges."""
    try:
        levels = _PandasMetadata.model_validate_json((schema.metadata or {}).get(b"pandas", b"{}")).index_columns
    except ValidationError:
        raise pa.ArrowInvalid("its pandas metadata cannot be read") from None
    whole = before + count + after
    levels = [x for x in levels if (len(x.labels) == whole if isinstance(x, _Range) else x in schema.names)]
    return [x.part(before, count) if isinstance(x, _Range) else x for x in levels]


def from_frame(frame: Frame) -> Any:
    by_column = frame.values.T if frame.values.strides[0] == frame.values.itemsize else frame.values.T.copy()
    columns = {
        name: number_array(values).cast(pa.bool_()) if name in frame.booleans else number_array(values)
        for name, values in zip(frame.names, by_column, strict=True)
    }
    return pa.table({name: label_array(level) for name, level in frame.label_columns().items()} | columns)


def number_array(values: NDArray[Any]) -> Any:
    """Of contiguous numbers. `pa.array` would import pandas, if it is installed, which stalls every thread."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def label_array(labels: Sequence[object]) -> Any:
    try:
        return pa.array(labels)
    except (pa.ArrowException, OverflowError):  # labels of mixed types
        return pa.array([None if label is None else str(label) for label in labels])
