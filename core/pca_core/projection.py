"""Centring and scaling rows, and multiplying them by some directions, without making a centred copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import BLOCK_CELLS, Array
from pca_core.sparse import Rows, SparseRows

# Subtracting a mean after the product costs as many digits as the mean has over the deviation: two at most, or
# with float32 about half of one.
_NEAR, _NEAR_IN_FLOAT32 = 100, 3
_FEW_ENTRIES = 2000  # for these, gathering their weights is quicker than calling SciPy
_SAFE_IN_FLOAT32 = 1e15


class Projection:
    def __init__(self, mean: Array, scale: Array, deviations: Array, directions: Array) -> None:
        """`directions` are (k, p), in scaled units."""
        self._mean, self._weights = mean, np.divide(directions.T, scale[:, None], order="C")
        distances = np.divide(np.abs(mean), deviations, out=np.zeros_like(mean), where=deviations > 0)
        self._far = np.where(distances > _NEAR, mean, 0) if distances.max() > _NEAR else None
        self._offset = (mean if self._far is None else mean - self._far) @ self._weights
        sizes = np.maximum(self._weights.max(axis=0), -self._weights.min(axis=0))
        in_range = sizes.min() > 1 / _SAFE_IN_FLOAT32 and sizes.max() < _SAFE_IN_FLOAT32
        self._suits_float32 = bool(distances.max() <= _NEAR_IN_FLOAT32 and in_range)
        self._float32_weights: NDArray[np.float32] | None = None

    def of(self, rows: Rows, *, float32: bool = False) -> NDArray[np.floating[Any]]:
        """(n, p) rows to (n, k). With `float32`, rows of that type are multiplied in it where that is accurate."""
        if isinstance(rows, SparseRows):
            return self._of_sparse(rows if self._far is None else rows.less(self._far))
        if float32 and rows.dtype == np.float32 and self._suits_float32:
            if self._float32_weights is None:
                self._float32_weights = self._weights.astype(np.float32)
            quick: NDArray[np.floating[Any]] = rows @ self._float32_weights
            quick -= self._offset.astype(np.float32)
            return quick
        if self._far is None and rows.itemsize == 8:
            scores: NDArray[np.floating[Any]] = rows @ self._weights
        else:
            # A large mean must go before the product, or it would cancel the digits that matter.
            far = np.zeros_like(self._mean) if self._far is None else self._far
            step = max(BLOCK_CELLS // len(far), 2 * len(self._offset))
            scores = np.empty((len(rows), len(self._offset)))
            for start in range(0, len(rows), step):
                np.matmul(rows[start : start + step] - far, self._weights, out=scores[start : start + step])
        scores -= self._offset
        return scores

    def _of_sparse(self, rows: SparseRows) -> Array:
        if len(rows) == 1 and len(rows.values) <= _FEW_ENTRIES:
            return np.asarray(rows.values @ self._weights.take(rows.columns, axis=0) - self._offset)[None]
        scores: Array = rows.for_product(len(self._offset)) @ self._weights
        scores -= self._offset
        return scores
