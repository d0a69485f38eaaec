"""The leading eigenvectors of a symmetric matrix that is known only by its products: block Lanczos, thickly restarted.

A block of vectors gets through the data once for all of them, and finds as many copies of a repeated eigenvalue.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pca_core.arrays import Array
from pca_core.errors import InvalidData
from pca_core.interruption import checkpoint
from pca_core.leave_one_out import Floats
from pca_core.row_blocks import core_count, shared_product

_CONVERGED = 5e-6  # each residual's share of its own eigenvalue, which bounds the error of the vectors
# An eigenvalue's error is about its squared residual over the gap to the values not yet found, once the residual is
# well within that gap. In a crowd with no gap, it is a few times the residual. Both are shares of the largest value.
_MOST_ERROR, _WELL_WITHIN, _RESIDUAL_IN_CROWD = 5e-10, 0.1, 5e-11
BASIS_PER_VECTOR, _FEWEST_BLOCKS = 6, 40  # the basis holds so much before it is restarted
_MOST_RESTARTS = 60
# Each look at the eigenvalues costs a decomposition, so the basis grows this much in between, unless the end is near.
_CHECK_GROWTH = 1.15
_STEADY = 1e-2  # a block whose directions differ more in length than this is made orthogonal a second time
_ROUNDING = 100  # epsilons of the matrix's size, below which a product is nothing


@dataclass(frozen=True)
class Operator:
    size: int
    times: Callable[[Floats], Floats]
    """(size, b) to (size, b), in the same type."""
    pool: Executor


class Eigenpairs(NamedTuple):
    values: Array
    """(count,), the largest, descending"""
    vectors: Floats
    """(size, count)"""
    gaps: Array
    """(count,), from each value down to those that were not sought. Ties may hide there, so this looks a block on."""


def leading(operator: Operator, count: int, block: int, dtype: type[np.floating]) -> Eigenpairs:
    capacity = basis_size(count, block)
    basis = _Basis(operator, capacity + block, dtype)
    projected = np.zeros((capacity + block, capacity + block))
    basis.extend(np.zeros((block, operator.size), dtype), 0)
    coupled, next_check, restarts, size = 0, count + max(count, block), 0, 0.0
    last_check = _Check(0, 0)
    while True:
        checkpoint()
        used = basis.used
        new = slice(used - block, used)
        product = np.ascontiguousarray(operator.times(basis.rows[new].T).T)
        # In theory only the last two blocks matter. The second pass takes off what rounding has brought back. Made only
        # at every other step, it would leave errors thirty times as large.
        projected[:used, new] = 0
        for start in (coupled, 0):
            projected[start:used, new] += basis.clear(product, start)
        size = max(size, float(np.abs(projected[new, new]).max()))
        coupling, coupled = basis.extend(product, size), new.start
        is_full = used + block > capacity
        if used < next_check and not is_full:
            continue
        values, ritz = np.linalg.eigh(projected[:used, :used], "U")
        values, ritz = values[::-1], ritz[:, ::-1]
        residuals = np.linalg.norm(coupling @ ritz[new, :count], axis=0)
        gaps = values[:count] - values[np.maximum(np.arange(count) + block - 1, count - 1)]
        allowed = _allowed_residuals(values[:count], gaps) + np.finfo(dtype).eps * values[0]
        if (residuals <= allowed).all():
            return Eigenpairs(values[:count], basis.combined(ritz[:, :count]).T, gaps)
        check = _Check(used, float(np.log(np.abs(residuals / allowed).max())))
        next_check, last_check = check.next_after(last_check), check
        if is_full:
            if (restarts := restarts + 1) > _MOST_RESTARTS:
                raise InvalidData(
                    f"The leading {count} components did not converge: the last has too many others just below it. "
                    "Ask for fewer."
                )
            kept = (count + capacity // 2) // 2
            basis.restart(ritz[:, :kept], block)
            projected[:kept, :kept], coupled, next_check = np.diag(values[:kept]), 0, kept


def basis_size(count: int, block: int) -> int:
    return max(BASIS_PER_VECTOR * count, count + _FEWEST_BLOCKS * block)


def _allowed_residuals(values: Array, gaps: Array) -> Array:
    by_gap = np.minimum(np.sqrt(_MOST_ERROR * values[0] * gaps), _WELL_WITHIN * gaps)
    return np.asarray(np.minimum(_CONVERGED * values, by_gap + _RESIDUAL_IN_CROWD * values[0]))


class _Check(NamedTuple):
    used: int
    to_go: float
    """The logarithm of the factor by which the worst residual has yet to shrink."""

    def next_after(self, last: "_Check") -> int:
        """The size of basis at which to look again. Residuals fall ever faster, so their present rate is doubled."""
        gain, growth = last.to_go - self.to_go, (_CHECK_GROWTH - 1) * self.used
        if gain > 0:
            growth = min(growth, (self.used - last.used) * self.to_go / (2 * gain))
        return self.used + int(growth)


class _Basis:
    """Orthonormal vectors, as rows."""

    def __init__(self, operator: Operator, capacity: int, dtype: type[np.floating]) -> None:
        self.rows, self.used = np.empty((capacity, operator.size), dtype), 0
        self._operator, self._random = operator, np.random.default_rng(0)

    def clear(self, vectors: Floats, start: int) -> Floats:
        """Take from (b, size) vectors their parts along the rows from `start` on, and return those parts' sizes."""

        def along(rows: Floats) -> tuple[Floats, Floats]:
            sizes = vectors @ rows.T
            return sizes.T, sizes @ rows

        shares = np.array_split(self.rows[start : self.used], core_count())
        sizes, parts = zip(*self._operator.pool.map(along, shares), strict=True)
        for part in parts:
            vectors -= part
        return np.concatenate(sizes)

    def extend(self, vectors: Floats, size: float) -> Array:
        """Add the span of cleared vectors, made up with random ones where it has too few. Returns their coordinates."""
        least = _ROUNDING * float(np.finfo(self.rows.dtype).eps) * size
        added = vectors
        while True:
            squares, turn = np.linalg.eigh((added @ added.T).astype(np.float64))
            lengths = np.sqrt(np.abs(squares))
            added = (turn / np.where(lost := lengths <= least, np.inf, lengths)).T.astype(vectors.dtype) @ added
            if not lost.any() and lengths.min() > _STEADY * lengths.max():
                break
            added[lost] = self._random.standard_normal((lost.sum(), added.shape[1])) / np.sqrt(added.shape[1])
            self.clear(added, 0)
            least = _ROUNDING * float(np.finfo(self.rows.dtype).eps)
        self.rows[self.used : self.used + len(added)] = added
        self.used += len(added)
        return np.asarray(added @ vectors.T, np.float64)

    def combined(self, ritz: Array, out: Floats | None = None) -> Floats:
        """(m, size): the first rows, in each of the m combinations that are the columns of `ritz`."""
        return shared_product(ritz.T.astype(self.rows.dtype), self.rows[: len(ritz)], self._operator.pool, out)

    def restart(self, ritz: Array, block: int) -> None:
        """Keep these combinations of all but the last block, and then that block."""
        old, kept = ritz.shape
        self.combined(ritz, out=self.rows[:kept])
        self.rows[kept : kept + block] = self.rows[old : old + block]
        self.used = kept + block
