"""Which rows are odd, and through which features.

Hotelling's T² is a row's distance from the mean within the first k components. Q is its squared distance from
them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import BLOCK_CELLS, EPSILON, Array, require_finite
from pca_core.decomposition import rounding_error
from pca_core.limits import ControlLimits
from pca_core.model import Model
from pca_core.sparse import Rows, SparseRows, as_dense, as_rows

MOST_CAUSES = 5

# Shares of the first feature's blame. Until the excess is explained, a feature is named unless it is negligible.
# After that, it is named only if it is too close to the first to tell from it.
_NEGLIGIBLE_BLAME, _TIED_BLAME = 0.05, 0.9
_MOST_BLOCK_CELLS = 1 << 22
_CANCELLED = 1e-5  # a difference below this share of its terms has too few digits left


@dataclass(frozen=True, eq=False)
class Outliers:
    t2: Array
    q: Array
    is_outlier: NDArray[np.bool_]
    blamed: NDArray[np.int32]
    """(flagged rows, MOST_CAUSES): the positions of the features responsible, first the most, and then -1."""

    @property
    def causes(self) -> list[list[int]]:
        return [[feature for feature in row if feature >= 0] for row in self.blamed.tolist()]


@np.errstate(all="ignore")
def find_outliers(model: Model, rows: Any, k: int, limits: ControlLimits, *, with_causes: bool = True) -> Outliers:
    matrix, step = as_rows(rows, model.n_features), _block_rows(model, k)
    t2, q = distances(model, matrix, k)
    is_outlier = (require_finite(t2) > limits.t2) | (require_finite(q) > (limits.q or np.inf))
    constants = np.flatnonzero(model.deviations == 0) if limits.watch_constants else np.empty(0, np.intp)
    if constants.size:
        is_outlier |= _any_moved(model, matrix, constants)
    flagged = np.flatnonzero(is_outlier & with_causes)
    blamed = np.full((len(flagged), MOST_CAUSES), -1, np.int32)
    if flagged.size:
        blame = _Blame(model, k, limits, constants)
        for start in range(0, len(flagged), step):
            some = flagged[start : start + step]
            blamed[start : start + step, : model.n_features] = blame.causes(as_dense(matrix[some]), t2[some], q[some])
    return Outliers(t2, q, is_outlier, blamed)


def distances(model: Model, rows: Rows, k: int) -> Array:
    """(2, n): the T² and Q of (n, p) rows."""
    if isinstance(rows, SparseRows):
        return _sparse_distances(model, rows, k)
    components, step = model.components[: model.resolve_k(k)], _block_rows(model, k)
    t2, q = both = np.zeros((2, len(rows)))
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        scaled, scores = _scaled_and_scores(model, as_dense(rows[block]), components)
        if k < model.n_features:
            q[block] = _squared_residuals(scaled, scores, components)
        scores /= np.sqrt(model.eigenvalues[:k])
        t2[block] = np.vecdot(scores, scores)
    return both


def _sparse_distances(model: Model, rows: SparseRows, k: int) -> Array:
    tolerance = np.zeros(model.n_features) if model.tolerance is None else model.tolerance

    def squared(values: Array, columns: Any) -> Array:
        gaps = values - model.mean[columns]
        return np.asarray(np.where(np.abs(gaps) > tolerance[columns], gaps / model.scale[columns], 0) ** 2)

    scores, lengths = model.projection(model.resolve_k(k)).of(rows) ** 2, rows.sum_cells(squared)
    both = np.array([scores @ (1 / model.eigenvalues[:k]), lengths - scores.sum(axis=1)])
    # The sum of a row's cells begins with that of a row of zeros, which may be far larger.
    inexact = np.flatnonzero(both[1] < _CANCELLED * (lengths + squared(np.zeros(rows.width), slice(None)).sum()))
    for start in range(0, len(inexact), step := _block_rows(model, k)):
        some = inexact[start : start + step]
        both[:, some] = distances(model, as_dense(rows[some]), k)
    return both


def _any_moved(model: Model, rows: Rows, constants: NDArray[np.intp]) -> NDArray[np.bool_]:
    if not isinstance(rows, SparseRows):
        return np.asarray(_moved(model, rows, constants).any(axis=1))
    allowed = np.full(model.n_features, np.inf)
    allowed[constants] = _allowed_change(model, constants)
    return rows.sum_cells(lambda values, columns: np.abs(values - model.mean[columns]) > allowed[columns]) > 0


def _block_rows(model: Model, k: int) -> int:
    return max(BLOCK_CELLS // model.n_features, min(2 * k, _MOST_BLOCK_CELLS // model.n_features), 1)


class _Blame:
    """Reconstruction-based contributions (Alcala and Qin, 2009).

    A feature's blame is how far T² and Q, each over its limit, would fall if it alone were corrected. Unlike
    the size of its residual, that is always largest for the culprit when one feature is far off.
    """

    def __init__(self, model: Model, k: int, limits: ControlLimits, constants: NDArray[np.intp]) -> None:
        self._model, self._constants = model, constants
        self._t2_limit, self._q_limit = limits.t2, limits.q or np.inf
        self._components = model.components[:k]
        self._precisions = 1 / (model.eigenvalues[:k] * limits.t2)
        squares = self._components**2
        self._t2_curvature = self._precisions @ squares
        self._q_curvature = np.maximum(1 - squares.sum(axis=0), EPSILON)

    def causes(self, rows: Array, t2: Array, q: Array) -> NDArray[np.intp]:
        scaled, scores = _scaled_and_scores(self._model, rows, self._components)
        # Within its limit Q may be mere rounding, which must not name a cause.
        q_weight = ((q > self._q_limit) / self._q_limit)[:, None]
        slope = scaled * q_weight + (scores * (self._precisions - q_weight)) @ self._components
        roots = np.abs(slope) / np.sqrt(self._t2_curvature + q_weight * self._q_curvature + 1e-300)
        moved = np.zeros(rows.shape, bool)
        moved[:, self._constants] = _moved(self._model, rows, self._constants)
        order = _largest(np.where(moved, np.inf, roots))
        each = np.arange(len(rows))[:, None]
        blame = roots[each, order] ** 2
        excess = (np.maximum(t2 / self._t2_limit - 1, 0) + np.maximum(q / self._q_limit - 1, 0))[:, None]
        needed = np.cumsum(blame, axis=1) - blame < excess
        named = blame >= np.where(needed, _NEGLIGIBLE_BLAME, _TIED_BLAME) * blame.max(axis=1, keepdims=True)
        named = (named & (excess > 0)) | moved[each, order]
        return np.where(named, order, -1)[each, np.argsort(~named, axis=1, kind="stable")]


def _scaled_and_scores(model: Model, rows: Array, components: Array) -> tuple[Array, Array]:
    scaled = rows - model.mean
    if model.tolerance is not None:
        faint = np.flatnonzero(model.tolerance)
        scaled[:, faint] *= _moved(model, rows, faint)
    scaled *= 1 / model.scale
    return scaled, scaled @ components.T


def _squared_residuals(scaled: Array, scores: Array, components: Array) -> Array:
    lengths = np.vecdot(scaled, scaled)
    q: Array = lengths - np.vecdot(scores, scores)
    inexact = q < _CANCELLED * lengths
    if inexact.any():
        residuals = scaled[inexact] - scores[inexact] @ components
        q[inexact] = np.vecdot(residuals, residuals)
    return q


def _moved(model: Model, rows: NDArray[Any], constants: NDArray[np.intp]) -> NDArray[np.bool_]:
    return np.asarray(np.abs(rows[:, constants] - model.mean[constants]) > _allowed_change(model, constants))


def _allowed_change(model: Model, constants: NDArray[np.intp]) -> Array:
    tolerance = 0 if model.tolerance is None else model.tolerance[constants]
    return 8 * rounding_error(model.mean[constants]) + tolerance


def _largest(values: Array) -> NDArray[np.intp]:
    """The positions of each row's few largest values, in order. Overwrites them."""
    order = np.empty((len(values), min(MOST_CAUSES, values.shape[1])), np.intp)
    for place in order.T:
        place[:] = values.argmax(axis=1)
        values[np.arange(len(values)), place] = -1
    return order
