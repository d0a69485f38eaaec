"""One Arrow array as numbers and cells. Cells stay in Arrow's form unless someone looks at them."""

import contextlib
import struct
from collections.abc import Iterator
from functools import partial
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from pca_core.arrays import Array
from pca_service.errors import InvalidTable, UnreadableBody, shorten
from pca_service.limits import Limits
from pca_service.tables.cells import NOT_TEXT, TypedCells
from pca_service.tables.formats import periods
from pca_service.tables.table import CellKind, CellKinds, Column, LazyCells
from pca_service.tables.vectors import ragged_column

_CELLS = TypedCells()
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
_VIEWS = pa.StringViewArray | pa.BinaryViewArray
_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SPARK_SPARSE = 0
_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Arrow compiles a pattern anew for each array, which takes as long as looking at this many cells in Python.
_CELLS_WORTH_A_PATTERN = 4096


@contextlib.contextmanager
def reading(format_name: str) -> Iterator[None]:
    """Explains what pyarrow and `struct` raise on bytes that are not what they claim. Other errors are our own."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise InvalidTable(f"The {format_name} file uses something that cannot be read: {_brief(error)}") from None
    except (pa.ArrowInvalid, pa.ArrowIndexError, OSError, EOFError, UnicodeDecodeError, struct.error) as error:
        if isinstance(error, OSError) and error.errno:  # from the disk, not from the parser
            raise
        raise UnreadableBody(f"The {format_name} file is truncated or damaged: {_brief(error)}") from None


def _brief(error: Exception) -> str:
    return shorten(str(error).partition("\n")[0], 150)


def is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_string(kind: Any) -> bool:
    return _value_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_vector(kind: Any) -> bool:
    kind = _value_type(kind)
    return _is_spark_vector(kind) or (isinstance(kind, _LISTS) and is_number(kind.value_type))


def floats(array: Any) -> Array:
    numbers: Array = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers


def vector_length(array: Any) -> int | None:
    """That of the first vector, if there is one."""
    if not (vectors := _decoded(array).drop_null()):
        return None
    if not types.is_struct(vectors.type):
        return len(vectors[0])
    first = vectors[0].as_py()
    return max(0, first["size"] or 0) if first["type"] == _SPARK_SPARSE else len(first["values"] or ())


def read_vectors(array: Any, length: int) -> tuple[Array, Column | None]:
    """A matrix, and a stray cell for each vector of another length."""
    array = _decoded(array)
    is_spark = types.is_struct(array.type)
    lists = array.field("values") if is_spark else array
    is_sparse, fits = spark_forms(array, length) if is_spark else (None, list_lengths(lists) == length)
    if fits.all() and not is_spark:
        return floats(lists.flatten()).reshape(-1, length), None
    numbers = np.full((len(lists), length), np.nan)
    numbers[fits] = entries(lists, fits).reshape(-1, length)
    if is_sparse is not None:
        rows = np.repeat(np.flatnonzero(is_sparse), list_lengths(lists)[is_sparse])
        numbers[is_sparse] = 0
        numbers[rows, spark_indices(array, is_sparse, length)] = entries(lists, is_sparse)
        fits |= is_sparse
    is_ragged = ~fits & array.is_valid().to_numpy(zero_copy_only=False)
    return numbers, ragged_column(numbers, is_ragged) if is_ragged.any() else None


def entries(lists: Any, chosen: NDArray[np.bool]) -> Array:
    """Those of the chosen lists, end to end."""
    return floats((lists if chosen.all() else lists.filter(pa.array(chosen))).flatten())


def has_sparse_vector(array: Any) -> bool:
    return types.is_struct(array.type) and bool((floats(array.flatten()[0]) == _SPARK_SPARSE).any())


def spark_forms(vectors: Any, length: int) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
    """Which of Spark's vectors are sparse and of this length, and which are dense and of this length."""
    kind, size, indices, values = vectors.flatten()
    is_sparse, counts = floats(kind) == _SPARK_SPARSE, list_lengths(values)
    is_whole = (floats(size) == length) & (counts == list_lengths(indices)) & (counts >= 0)
    return is_sparse & is_whole, ~is_sparse & (counts == length)


def spark_indices(vectors: Any, is_sparse: NDArray[np.bool], length: int) -> NDArray[np.intp]:
    indices = entries(vectors.field("indices"), is_sparse)
    if not ((indices >= 0) & (indices < length)).all():
        raise pa.ArrowInvalid("a sparse vector has an index beyond its size")
    return indices.astype(np.intp)


def read_column(array: Any, limits: Limits, format_name: str) -> tuple[Array, Column]:
    """A column of anything but vectors."""
    if types.is_dictionary(array.type) or types.is_run_end_encoded(array.type):
        return _by_reference(array, limits, format_name)
    array = _without_views(array, limits)
    if is_number(array.type) or types.is_boolean(array.type) or types.is_null(array.type):
        numbers = floats(array)
        filled = CellKind.BOOLEAN if types.is_boolean(array.type) else CellKind.NUMBER
        kinds = np.where(np.isnan(numbers), CellKind.MISSING, filled).astype(np.uint8)
        return numbers, Column(as_sent(array), kinds)
    if is_string(array.type):
        return np.full(len(array), np.nan), Column(as_sent(array), partial(string_kinds, array))
    numbers, column = read_as_text(array, format_name)
    if types.is_duration(array.type):  # a measurement, unlike a date
        numbers = floats(array.view(pa.int64())) / _IN_A_SECOND[array.type.unit]
        column = Column(column.cells, np.isnan(numbers).astype(np.uint8))
    return numbers, column


def read_as_text(array: Any, format_name: str, frequency: str | None = None) -> tuple[Array, Column]:
    """Dates, bytes and whatever else can only be a label. With a `frequency`, they are pandas' periods."""

    def fetch(rows: slice) -> list[object]:
        with reading(format_name):
            if frequency:
                return [n if n is None else periods.as_text(n, frequency) for n in array[rows].to_pylist()]
            return _texts(array[rows])

    def characters() -> int:
        return len(array) * max(map(length_hint, fetch(slice(0, 1)) + fetch(slice(-1, None))))

    cells = LazyCells(len(array), fetch, *((characters, array) if types.is_temporal(array.type) else ()))
    kinds = np.full(len(array), CellKind.TEXT, np.uint8)
    if array.null_count:
        kinds[array.is_null().to_numpy(zero_copy_only=False)] = CellKind.MISSING
    return np.full(len(array), np.nan), Column(cells, kinds)


def as_sent(array: Any) -> LazyCells:
    def characters() -> int:
        return int(pc.sum(pc.binary_length(array)).as_py() or 0) if is_string(array.type) else 0

    return LazyCells(len(array), lambda rows: array[rows].to_pylist(), characters, array)


def _texts(array: Any) -> list[object]:
    kind = array.type
    storage = array.storage if isinstance(array, pa.ExtensionArray) else array
    if types.is_nested(storage.type):
        return [f"<{shorten(str(kind))}>"] * len(array)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return list(array.cast(pa.string()).to_pylist())
    return [x.hex() if isinstance(x, bytes) else x if x is None else str(x) for x in array.to_pylist()]


def string_kinds(array: Any) -> CellKinds:
    if len(array) < _CELLS_WORTH_A_PATTERN:
        return _CELLS.column(array.to_pylist())[1].kinds
    kinds = np.full(len(array), CellKind.TEXT, np.uint8)
    is_doubtful = pc.match_substring_regex(array, NOT_TEXT).fill_null(True)
    doubtful = array.filter(is_doubtful).dictionary_encode(null_encoding="encode")
    its_kinds = np.array([_CELLS.read(cell)[0] for cell in doubtful.dictionary.to_pylist()], np.uint8)
    kinds[is_doubtful.to_numpy(zero_copy_only=False)] = its_kinds[doubtful.indices.to_numpy()]
    return kinds


def _by_reference(array: Any, limits: Limits, format_name: str) -> tuple[Array, Column]:
    """Each value is read and held once, however long it is and however often it is used."""
    values, indices = _values_and_indices(array)
    values = _without_views(values, limits)
    if indices.null_count or len(values) > len(indices):
        used = indices.unique()
        values, indices = values.take(used), pc.index_in(indices, used)
    numbers, column = read_column(values, limits, format_name)
    codes = indices.to_numpy()

    def fetch(rows: slice) -> list[object]:
        wanted = codes[rows].tolist()
        return list(map((column.cells if len(wanted) == 1 else list(column.cells)).__getitem__, wanted))

    def characters() -> int:
        return int(pc.binary_length(values).fill_null(0).to_numpy()[codes].sum())

    cells = LazyCells(len(codes), fetch, *((characters, array) if is_string(values.type) else ()))
    return numbers[codes], Column(cells, lambda: column.kinds[codes])


def _values_and_indices(array: Any) -> tuple[Any, Any]:
    if types.is_dictionary(array.type):
        return array.dictionary, array.indices
    rows = np.arange(array.offset, array.offset + len(array))
    return array.values, pa.array(np.searchsorted(array.run_ends.to_numpy(), rows, side="right"))


def _without_views(array: Any, limits: Limits) -> Any:
    """Few of pyarrow's functions take views, which is how Polars writes text."""
    if not isinstance(array, _VIEWS):
        return array
    limits.check_expansion(text_bytes(array), 0)
    return array.cast(pa.large_string() if array.type == pa.string_view() else pa.large_binary())


def text_bytes(array: Any) -> int:
    """At most this much is needed to copy it. Views may all point at the same bytes."""
    if not isinstance(array, _VIEWS):
        return int(array.nbytes)
    return int(np.frombuffer(array.buffers()[1] or b"", "<u4")[4 * array.offset :: 4][: len(array)].sum())


def _decoded(array: Any) -> Any:
    if types.is_dictionary(array.type) or types.is_run_end_encoded(array.type):
        values, indices = _values_and_indices(array)
        array = values.take(indices)
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _value_type(kind: Any) -> Any:
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        kind = kind.value_type
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def _is_spark_vector(kind: Any) -> bool:
    if not types.is_struct(kind) or [field.name for field in kind] != _SPARK_FIELDS:
        return False
    form, size, *lists = (field.type for field in kind)
    return is_number(form) and is_number(size) and all(isinstance(k, _LISTS) and is_number(k.value_type) for k in lists)


def list_lengths(lists: Any) -> np.ndarray[Any, Any]:
    """-1 for a null."""
    return np.asarray(lists.value_lengths().fill_null(-1).to_numpy())
