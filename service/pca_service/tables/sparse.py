"""Tables of which only some cells are stored. Every sparse format comes through here."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.sparse import SparseRows
from pca_service.errors import EmptyTable, InvalidTable, UnreadableBody
from pca_service.limits import Limits
from pca_service.tables.table import PIECE_CELLS, Column, Piece, Table

# float32 holds such counts exactly, with room for a cell that is listed many times over.
_SMALL_COUNT = 1 << 16
# The first piece has to show whether a column beside the vectors counts the rows.
_ROWS_TO_JUDGE = 4
_LARGEST_INT32 = 2**31 - 1


def sparse_table(
    matrix: SparseRows,
    limits: Limits,
    names: list[str] | None = None,
    index: Sequence[object] | None = None,
    beside: dict[int, Column] | None = None,
) -> Table:
    count, width = matrix.shape

    def pieces(keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        step = max(_ROWS_TO_JUDGE if beside else 1, PIECE_CELLS // width)
        for start in range(0, count, step):
            if start == step:  # a look at the first rows is always cheap
                limits.check_filled_in(count * width)
            yield dense_piece(matrix, beside, slice(start, start + step))

    return Table(names, width, pieces, count, index, matrix=matrix, beside=beside)


def widened(table: Table, width: int, source: str, limits: Limits) -> Table:
    """An open-ended table with its width, which `source` explains. Any other must have that width already."""
    matrix = table.matrix
    if not (table.is_open_ended and isinstance(matrix, SparseRows)):
        if table.width != width:
            raise InvalidTable(f"The table has {table.width:,} columns, but {source} {width:,}.")
        return table
    if matrix.width > width:
        entry = int((matrix.columns >= width).argmax())
        row = row_of(matrix, entry)
        raise InvalidTable(
            f"Row {row} of data has the index {matrix.columns[entry]}, but {source} {width:,} features. "
            "Indices are counted from 0.",
            row=row,
        )
    limits.check("max_sparse_features", width, "The number of columns")
    rows = SparseRows(matrix.starts, matrix.columns, matrix.values, width)
    return sparse_table(rows, limits, table.names, table.index)


def require_width(table: Table) -> None:
    if table.is_open_ended:
        raise InvalidTable("Sparse rows do not show how many columns there are. Give n_features.")


def columns_of(rows: SparseRows, index: slice | NDArray[np.intp]) -> SparseRows:
    """Uncopied if they are all of them."""
    is_all = isinstance(index, slice) and index.indices(rows.width) == (0, rows.width, 1)
    return rows if is_all else SparseRows.of(rows.as_scipy()[:, index])


def row_of(matrix: SparseRows, entry: int) -> int:
    return int(np.searchsorted(matrix.starts, entry, side="right")) - 1


def dense_piece(matrix: SparseRows, beside: dict[int, Column] | None, rows: slice) -> Piece:
    return Piece(matrix[rows].dense(), {j: Column(c.cells[rows], c.kinds[rows]) for j, c in (beside or {}).items()})


def check_size(shape: Sequence[int], entries: int, limits: Limits, *, transpose: bool = False) -> None:
    """Before any memory is taken for a matrix that a file only promises."""
    if len(shape) != 2 or min(shape) < 1:
        refusal = EmptyTable if len(shape) == 2 and shape[transpose] == 0 else InvalidTable
        raise refusal(f"The matrix has shape {tuple(shape[:5])}. It must be 2-D, with rows and columns.")
    rows, width = reversed(shape) if transpose else shape
    limits.check_sparse(rows, width, entries)


def from_scipy(
    matrix: Any,
    limits: Limits,
    names: list[str] | None = None,
    index: Sequence[object] | None = None,
    *,
    transpose: bool,
) -> Table:
    """From a matrix in any layout, whose arrays it may change. As in SciPy, a cell that is listed twice is the sum."""
    if transpose:
        matrix, names, index = matrix.T, None if index is None else list(map(str, index)), names
    table = sparse_table(as_rows(matrix), limits, names, index)
    table.set_aside = {} if transpose else None
    return table


def as_rows(matrix: Any) -> SparseRows:
    rows = matrix.tocsr()
    rows.sum_duplicates()
    kind = position_type(rows.shape, rows.nnz)
    starts, columns = (positions.astype(kind, copy=False) for positions in (rows.indptr, rows.indices))
    return SparseRows(starts, columns, rows.data, rows.shape[1])


def position_type(shape: Sequence[int], entries: int) -> type[np.signedinteger[Any]]:
    return np.int32 if max(*shape, entries) <= _LARGEST_INT32 else np.int64


def as_floats(values: NDArray[Any]) -> NDArray[np.floating[Any]]:
    """float32 where that loses nothing, since it halves the memory."""
    if values.dtype.kind not in "fiub":
        raise InvalidTable(f"The matrix holds {values.dtype.name} values. Convert it with astype(float) first.")
    if values.dtype.kind == "f":
        is_narrow = values.itemsize <= 4
    else:
        is_narrow = int(values.min(initial=0)) > -_SMALL_COUNT and int(values.max(initial=0)) < _SMALL_COUNT
    with np.errstate(all="ignore"):
        return values.astype(np.float32 if is_narrow else np.float64, copy=False)


def compressed(
    layout: str, shape: tuple[int, int], values: NDArray[Any], indices: NDArray[Any], starts: NDArray[Any]
) -> Any:
    """A csr, csc or bsr matrix. SciPy trusts these arrays, and would read past their ends."""
    import scipy.sparse

    block = values.shape[1:] if layout == "bsr" else (1, 1)
    if values.ndim != (3 if layout == "bsr" else 1) or not all(block) or shape[0] % block[0] or shape[1] % block[1]:
        raise damaged("its values do not fit its shape")
    lines, across = (shape[1], shape[0]) if layout == "csc" else (shape[0] // block[0], shape[1] // block[1])
    kind = position_type(shape, values.size)
    starts = positions(starts, lines + 1, range(len(values) + 1), "indptr").astype(kind, copy=False)
    if starts[0] or (starts[1:] < starts[:-1]).any():
        raise damaged("its indptr does not rise from 0")
    indices = positions(indices, len(values), range(across), "indices").astype(kind, copy=False)
    return getattr(scipy.sparse, f"{layout}_array")((as_floats(values), indices, starts), shape=shape)


def positions(array: NDArray[Any], count: int, allowed: range, name: str) -> NDArray[Any]:
    if array.dtype.kind not in "iu" or array.shape != (count,):
        raise damaged(f"its {name} should be {count:,} integers")
    if count and not (int(array.min()) in allowed and int(array.max()) in allowed):
        raise damaged(f"its {name} must be from {allowed.start:,} to {allowed.stop - 1:,}")
    return array


def damaged(reason: str) -> UnreadableBody:
    return UnreadableBody(f"The sparse matrix is damaged: {reason}.")
