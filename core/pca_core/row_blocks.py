"""Rows as blocks that can be multiplied by vectors, wherever each block lies. Sparse rows stay sparse."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from pca_core.arrays import BLOCK_CELLS, Array, require_finite
from pca_core.leave_one_out import Floats
from pca_core.marginals import Marginals
from pca_core.sparse import Rows, SparseRows, stored_cells, transposed

T = TypeVar("T")
FloatT = TypeVar("FloatT", bound=np.floating[Any])

# A mean of more deviations than this is taken off before any product, or it would cancel the digits of float32.
_NEAR_ORIGIN = 3
_DENSE_CELLS = 1 << 21  # in the cache for both products of a step
# A sparse block's product has a row for each feature, so it needs many entries for each to repay that.
_SPARSE_ENTRIES, _ENTRIES_PER_FEATURE = 1 << 20, 20
_STRETCH_CELLS = 1 << 20


class RowBlock:
    """The products are in the type of their vectors: float32 for speed, or float64 for the last digits.

    The marginals' `shift` is taken from the rows before a product, and the rest of the centre after it.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: Rows, *, bounds: bool = False) -> None:
        prepare = _prepare_sparse if isinstance(rows, SparseRows) else _prepare_dense
        self._rows, self.cells = rows, stored_cells(rows)
        self._quick, self.marginals = prepare(rows, _bounds(rows) if bounds else None)
        require_finite(self.marginals.squares)

    def times(self, vectors: Floats, centre: Array) -> Floats:
        """(rows - centre) @ (p, b) vectors."""
        return self._times(self._shifted(vectors), self._gap(centre, vectors.dtype), vectors)

    def transposed_times(self, scores: Floats, centre: Array) -> Floats:
        """(rows - centre).T @ (n, b) scores."""
        return self._transposed_times(self._shifted(scores), self._gap(centre, scores.dtype), scores)

    def there_and_back(self, vectors: Floats, centre: Array) -> Floats:
        """Both in turn, which is the product with the cross-products about `centre`."""
        rows, gap = self._shifted(vectors), self._gap(centre, vectors.dtype)
        return self._transposed_times(rows, gap, self._times(rows, gap, vectors))

    def score_products(self, vectors: Floats, centre: Array) -> Floats:
        scores = self.times(vectors, centre)
        return np.asarray(scores.T @ scores)

    def _shifted(self, vectors: Floats) -> Any:
        """An array or a SciPy matrix, to multiply by these."""
        rows, shift = self._rows, self.marginals.shift
        if vectors.dtype == np.float32:
            return self._quick.as_scipy() if isinstance(self._quick, _Packed) else self._quick
        if isinstance(rows, SparseRows):
            if isinstance(self._quick, _Packed) and rows.values.dtype == np.float32 and not shift.any():
                return self._quick.as_scipy()  # which has lost no digit, and which SciPy widens
            rows = rows.less(shift) if shift.any() else rows.with_values(_as_float64(rows.values))
            return rows.for_product(vectors.shape[1])
        return rows - shift if shift.any() else _as_float64(rows)

    def _gap(self, centre: Array, dtype: np.dtype[Any]) -> Floats:
        return (self.marginals.shift - centre).astype(dtype)

    @staticmethod
    def _times(rows: Any, gap: Floats, vectors: Floats) -> Floats:
        scores: Floats = rows @ vectors
        scores += gap @ vectors
        return scores

    @staticmethod
    def _transposed_times(rows: Any, gap: Floats, scores: Floats) -> Floats:
        product: Floats = transposed(rows) @ scores
        product += np.dot(gap[:, None], np.ones((1, len(scores)), scores.dtype) @ scores)  # `@` would not use BLAS
        return product


class _Packed:
    """Sparse rows in float32, laid out for many products. They share what they can with the rows as given."""

    def __init__(self, rows: SparseRows, *, is_copy: bool) -> None:
        self._by_column = rows.is_quicker_by_column
        rows = rows.with_values(rows.values.astype(np.float32, copy=False))
        if self._by_column:
            matrix = rows.as_scipy().tocsc()
            rows = SparseRows(matrix.indptr, matrix.indices, matrix.data, len(rows))
        if self._by_column or is_copy:  # widening the positions for each product costs little beside it
            rows = replace(rows, columns=rows.columns.astype(np.min_scalar_type(rows.width - 1)))
        self._lines = rows

    def as_scipy(self) -> Any:
        lines = replace(self._lines, columns=self._lines.columns.astype(self._lines.starts.dtype, copy=False))
        return lines.as_scipy(transposed=self._by_column)


class Blocks(Protocol):
    def map(self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        """`function(block, ...)` for each block in order, with the next of each of the `arguments`."""


class BlocksInMemory:
    def __init__(self, parts: Sequence[Rows], pool: ThreadPoolExecutor, *, bounds: bool = False) -> None:
        self._pool = pool
        pieces = (piece for part in parts for piece in split(part, 1 if len(parts) > 1 else core_count()))
        self._blocks = list(pool.map(lambda piece: RowBlock(piece, bounds=bounds), pieces))

    def map(self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        return self._pool.map(function, self._blocks, *arguments)


def split(rows: Rows, multiple: int = 1) -> list[Rows]:
    """Into views of even work, their number a multiple of the threads that will share them."""
    size = stored_cells(rows)
    each = max(_SPARSE_ENTRIES, _ENTRIES_PER_FEATURE * rows.width) if isinstance(rows, SparseRows) else _DENSE_CELLS
    shares = np.linspace(0, 1, multiple * max(1, round(size / each / multiple)) + 1)[1:-1]
    cuts = rows.starts.searchsorted(shares * size) if isinstance(rows, SparseRows) else shares * len(rows)
    return [rows[start:stop] for start, stop in pairwise(sorted({0, *cuts.astype(int).tolist(), len(rows)}))]


def core_count() -> int:
    """As many as BLAS has been allowed."""
    allowed = os.environ.get("OPENBLAS_NUM_THREADS", "")
    if allowed.isdigit() and int(allowed):
        return int(allowed)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def threads() -> Iterator[ThreadPoolExecutor]:
    """One for each core. BLAS's own would spin between products, and take the cores from these."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(core_count()) as pool:
        yield pool


def shared_product(small: NDArray[FloatT], wide: Floats, pool: Executor, out: Any = None) -> NDArray[FloatT]:
    """`small @ wide` in the type of `small`. The pool takes it in stretches, so `out` may be part of `wide`."""
    product = np.empty((len(small), wide.shape[1]), small.dtype) if out is None else out
    stretches = -(-wide.size // _STRETCH_CELLS)
    list(pool.map(partial(np.matmul, small), *(np.array_split(each, stretches, 1) for each in (wide, product))))
    return product


def _prepare_dense(rows: Any, bounds: Array | None) -> tuple[Floats | _Packed, Marginals]:
    count, width = rows.shape
    # Measured from the first row, the shift of a constant column is exactly that constant.
    first = rows[0].astype(np.float64)
    shift = first + (rows[:: max(1, count // 16)] - first).mean(axis=0)
    quick, sums, squares = np.empty(rows.shape, np.float32), np.zeros(width), np.zeros(width)
    step = max(BLOCK_CELLS // width, 8)
    for start in range(0, count, step):
        centred = rows[start : start + step] - shift
        sums += np.ones(len(centred)) @ centred
        squares += np.einsum("ij,ij->j", centred, centred)
        if rows.dtype != np.float32:
            quick[start : start + step] = centred
    offset, squares = sums / count, squares - sums**2 / count
    if rows.dtype == np.float32 and not _is_far(shift + offset, squares, count).any():
        return rows, Marginals(count, np.zeros(width), shift + offset, squares, bounds)
    if rows.dtype == np.float32:
        np.subtract(rows, shift, out=quick)
    return quick, Marginals(count, shift, offset, squares, bounds)


def _prepare_sparse(rows: Any, bounds: Array | None) -> tuple[Floats | _Packed, Marginals]:
    def mean_and_squares(entries: SparseRows) -> tuple[Array, Array]:
        values, ones = _as_float64(entries.values), np.ones(len(entries))
        sums, squares = (entries.with_values(each).as_scipy(transposed=True) @ ones for each in (values, values**2))
        return sums / len(entries), squares - sums**2 / len(entries)

    shift, (offset, squares) = np.zeros(rows.width), mean_and_squares(rows)
    if (far := _is_far(offset, squares, len(rows))).any():  # such columns are nearly full already
        shift[far] = offset[far]
        offset, squares = mean_and_squares(rows := rows.less(shift))
    return _Packed(rows, is_copy=bool(far.any())), Marginals(len(rows), shift, offset, squares, bounds)


def _as_float64(values: Floats) -> Array:
    return values.astype(np.float64, copy=False)


def _is_far(mean: Array, squares: Array, count: int) -> np.ndarray:
    return np.asarray(mean**2 * count > _NEAR_ORIGIN**2 * np.maximum(squares, 0))


def _bounds(rows: Rows) -> Array:
    if isinstance(rows, SparseRows):
        matrix = rows.as_scipy()
        return np.array([matrix.min(axis=0).toarray().ravel(), matrix.max(axis=0).toarray().ravel()], np.float64)
    return np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)
