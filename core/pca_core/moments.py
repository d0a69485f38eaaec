"""Everything PCA needs to know about a set of rows. The moments of two sets add up to those of both."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pca_core.arrays import BLOCK_CELLS, Array, as_matrix, require_finite
from pca_core.errors import InvalidData
from pca_core.marginals import Marginals, joint_bounds

_MOST_BLOCK_CELLS = 1 << 24
_SMALLEST_SQUARE = 1e-290  # below this, products lose digits to underflow


@dataclass(frozen=True, eq=False)
class Moments:
    """Count, means, centred cross-products and ranges of `count` rows of `p` columns.

    The mean is `shift + offset`: in one float, means of 1e9 would lose the digits that merging needs.

    `spread` is the (p, p) matrix of centred cross-products. While there are no more rows than columns it is
    instead the smaller (count - 1, p) root of that matrix, so wide data never needs p x p of anything.
    """

    count: int
    shift: Array
    offset: Array
    spread: Array
    bounds: Array | None = None
    """(2, p) minima and maxima. Only range scaling needs them, and they cost more than the rest."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: ArrayLike, *, bounds: bool = False) -> Self:
        matrix = as_matrix(rows)
        count, width = matrix.shape
        if not count:
            raise InvalidData("There are no rows.")
        # Measured from the first row, the shift of a constant column is exactly that constant.
        shift = matrix[0] + (matrix[:: max(1, count // 16)] - matrix[0]).mean(axis=0)
        offset, spread = _centred_root(matrix, shift) if count <= width else _centred_products(matrix, shift)
        extremes = np.array([matrix.min(axis=0), matrix.max(axis=0)]) if bounds else None
        moments = cls(count, shift, require_finite(offset), spread, extremes)
        faint = require_finite(moments.squares) < _SMALLEST_SQUARE
        if faint.any() and (matrix[:, faint] != shift[faint]).any():
            raise InvalidData("A column varies by too little to square (under 1e-145). Use smaller units.")
        return moments

    @np.errstate(all="ignore")
    def __add__(self, other: "Moments") -> "Moments":
        if other.width != self.width:
            raise InvalidData(f"Cannot add moments of {other.width} columns to those of {self.width}.")
        count = self.count + other.count
        gap = self.gap_to(other)
        if count <= self.width:
            rows = np.concatenate([self.centred_rows(), other.centred_rows()])
            rows[self.count :] += gap
            spread = _centred_root(rows, np.zeros(self.width))[1]
        else:
            # Chan, Golub and LeVeque: the spread within each part, plus the spread between their means.
            between = gap[None] * np.sqrt(self.count * other.count / count)
            roots = np.concatenate([between, *(part.spread for part in (self, other) if part.is_wide)])
            spread = roots.T @ roots
            for part in (self, other):
                if not part.is_wide:
                    spread += part.spread
        bounds = joint_bounds(self.bounds, other.bounds)
        return Moments(count, self.shift, self.offset + gap * (other.count / count), spread, bounds)

    def gap_to(self, other: "Moments") -> Array:
        """The other's mean less this one's, to full precision."""
        return (other.shift - self.shift) + (other.offset - self.offset)

    def centred_rows(self) -> Array:
        """The rows of wide data, less their mean. Their root has lost nothing of them."""
        first = self.spread.sum(axis=0) / -np.sqrt(self.count)
        rows = np.vstack([first, self.spread])
        rows[1:] += first / (1 + np.sqrt(self.count))
        return rows

    def about_origin(self) -> "Moments":
        """With the products about 0, as those of one row more whose mean is 0 would be."""
        between, zeros = np.sqrt(self.count) * self.mean[None], np.zeros(self.width)
        spread = np.vstack([between, self.spread]) if self.count < self.width else self.products() + between.T @ between
        return Moments(self.count + 1, zeros, zeros, spread, self.bounds)

    def select(self, columns: NDArray[np.intp]) -> "Moments":
        """The moments of these columns, in this order."""
        spread = self.spread[:, columns] if self.is_wide else self.spread[np.ix_(columns, columns)]
        if self.is_wide and self.count > len(columns):
            spread = spread.T @ spread
        bounds = None if self.bounds is None else self.bounds[:, columns]
        return replace(self, shift=self.shift[columns], offset=self.offset[columns], spread=spread, bounds=bounds)

    def products(self, weights: Array | None = None) -> Array:
        """The (p, p) centred cross-products, or their product with `weights` without forming them."""
        if weights is None:
            return self.spread.T @ self.spread if self.is_wide else self.spread
        return np.asarray(self.spread.T @ (self.spread @ weights) if self.is_wide else self.spread @ weights)

    @property
    def marginals(self) -> Marginals:
        return Marginals(self.count, self.shift, self.offset, self.squares.copy(), self.bounds)

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def is_wide(self) -> bool:
        return self.count <= self.width

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def squares(self) -> Array:
        """Each column's sum of squared deviations."""
        return np.einsum("ij,ij->j", self.spread, self.spread) if self.is_wide else self.spread.diagonal()


def _centred_root(matrix: Array, shift: Array) -> tuple[Array, Array]:
    first, root = matrix[0] - shift, np.subtract(matrix[1:], shift, order="C")
    offset = (first + root.sum(axis=0)) / len(matrix)
    # A Householder reflection folds the first centred row into the others, keeping their cross-products.
    root -= offset + (first - offset) / (1 + np.sqrt(len(matrix)))
    return offset, root


def _centred_products(matrix: Array, shift: Array) -> tuple[Array, Array]:
    count, width = matrix.shape
    # With many columns, a block must be tall enough to repay adding its p x p product.
    step = min(count, max(BLOCK_CELLS // width, min(16 * width, _MOST_BLOCK_CELLS // width), width))
    buffer, ones = np.empty_like(matrix[:step]), np.ones(step)
    sums, products = np.zeros(width), np.zeros((width, width))
    for start in range(0, count, step):
        rows = matrix[start : start + step]
        block = np.subtract(rows, shift, out=buffer[: len(rows)])
        sums += ones[: len(rows)] @ block
        products += block.T @ block
    scaled = sums / np.sqrt(count)
    products -= np.outer(scaled, scaled)
    return sums / count, products
