"""Rows of which only some cells are stored. SciPy is slow to load and to construct, so it is used only for products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array, as_matrix
from pca_core.errors import InvalidData

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Storing rows by column takes about as long as it then saves in a product with this many vectors.
_REPAYS_CONVERTING = 48
Positions: TypeAlias = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False, slots=True)
class SparseRows:
    """Compressed sparse rows. Whoever makes them sees to it that no cell is stored twice or is out of range."""

    starts: Positions
    """(n + 1,), from 0: where each row's entries begin."""
    columns: Positions
    """Of the same integer type."""
    values: NDArray[np.floating[Any]]
    """float32 or float64"""
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a SciPy matrix, sharing its arrays where that is possible."""
        rows = matrix.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        values = rows.data if rows.dtype == np.float32 else rows.data.astype(np.float64, copy=False)
        return cls(rows.indptr, rows.indices, values, rows.shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Positions) -> "SparseRows":
        """A slice shares the entries."""
        if not isinstance(rows, slice):
            return SparseRows.of(self.as_scipy()[rows])
        first, last, _ = rows.indices(len(self))
        entries = slice(self.starts[first], self.starts[last])
        starts = self.starts[first : last + 1] - self.starts[first]
        return SparseRows(starts, self.columns[entries], self.values[entries], self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.values.min(initial=0)))

    def with_values(self, values: NDArray[np.floating[Any]]) -> "SparseRows":
        return replace(self, values=values)

    def dense(self) -> Array:
        rows = np.zeros(self.shape)
        rows[np.repeat(np.arange(len(self)), np.diff(self.starts)), self.columns] = self.values
        return rows

    def as_scipy(self, *, transposed: bool = False) -> Any:
        layout, shape = ("csc", self.shape[::-1]) if transposed else ("csr", self.shape)
        return _uncopied(layout, shape, self.starts, self.columns, self.values)

    @property
    def is_quicker_by_column(self) -> bool:
        """A product runs along one side of a matrix and jumps about in the other, which should fit in the cache."""
        return len(self) < self.width < len(self.values)

    def for_product(self, n_vectors: int) -> Any:
        """As a SciPy matrix, in the better layout for one product with so many vectors."""
        matrix = self.as_scipy()
        return matrix.tocsc() if n_vectors >= _REPAYS_CONVERTING and self.is_quicker_by_column else matrix

    def sum_rows(self, entries: NDArray[Any]) -> Array:
        """(n,) sums of something that has a value for each stored entry."""
        sums, filled = np.zeros(len(self)), np.flatnonzero(np.diff(self.starts))
        sums[filled] = np.add.reduceat(entries, self.starts[filled], dtype=np.float64)
        return sums

    def sum_cells(self, term: Callable[[Array, Any], NDArray[Any]]) -> Array:
        """(n,) sums of `term(values, columns)` over all of each row's cells, its zeros too."""
        of_zeros = term(np.zeros(self.width), slice(None)).astype(np.float64)
        stored = term(self.values.astype(np.float64), self.columns)
        return self.sum_rows(stored - of_zeros[self.columns]) + float(of_zeros.sum())

    def less(self, shift: Array) -> "SparseRows":
        """With `shift` taken from every row. It should be 0 but for a few columns, which then become full."""
        from scipy.sparse import csr_array

        return SparseRows.of(self.as_scipy() - csr_array(np.ones((len(self), 1))) @ csr_array(shift[None]))


Rows: TypeAlias = NDArray[np.floating[Any]] | SparseRows
"""(n, p), dense or sparse."""


def as_rows(rows: Any, width: int | None = None) -> Rows:
    """Like `as_matrix`, but sparse rows stay sparse and float32 stays float32."""
    if type(rows) is np.ndarray and rows.dtype in _FLOATS and rows.shape[1:] == (width,):  # the commonest case
        return rows
    if hasattr(rows, "tocsr"):
        rows = SparseRows.of(rows)
    if not (isinstance(rows, SparseRows) or (type(rows) is np.ndarray and rows.dtype == np.float32 and rows.ndim == 2)):
        return as_matrix(rows, width)
    if width is not None and rows.shape[1] != width:
        raise InvalidData(f"Expected {width} columns, got {rows.shape[1]}.")
    return rows


def as_dense(rows: Rows) -> Array:
    return rows.dense() if isinstance(rows, SparseRows) else rows.astype(np.float64, copy=False)


def transposed(matrix: Any) -> Any:
    """Of an array, or of a SciPy matrix that is compressed by row or by column."""
    if isinstance(matrix, np.ndarray):
        return matrix.T
    layout = "csc" if matrix.format == "csr" else "csr"
    return _uncopied(layout, matrix.shape[::-1], matrix.indptr, matrix.indices, matrix.data)


def _uncopied(layout: str, shape: tuple[int, int], *arrays: NDArray[Any]) -> Any:
    """Given to SciPy's constructors, which `.T` calls too, a slice of a larger array would be copied."""
    from scipy.sparse import csc_array, csr_array

    matrix = csr_array(shape) if layout == "csr" else csc_array(shape)
    matrix.indptr, matrix.indices, matrix.data = arrays
    return matrix


def stored_cells(rows: Rows) -> int:
    return len(rows.values) if isinstance(rows, SparseRows) else rows.size


def stack_rows(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, SparseRows) for part in parts):
        return np.concatenate(list(map(as_dense, parts)))
    from scipy.sparse import csr_array, vstack

    return SparseRows.of(vstack([p.as_scipy() if isinstance(p, SparseRows) else csr_array(p) for p in parts]))
