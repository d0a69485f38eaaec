"""Estimating the cells that a new row lacks from those it has."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array, require_finite
from pca_core.conditional import conditional_terms, gaps_by_count, ridge_for
from pca_core.model import Model


class Estimator:
    """The conditional mean under the model's correlations, with a ridge for what few rows cannot show."""

    def __init__(self, model: Model) -> None:
        if model.spectrum.residual:
            raise model.too_little_for("missing=estimate")
        self._mean = model.mean
        self._deviations = np.where(model.deviations > 0, model.deviations, 1)
        # root.T @ root is the correlation matrix, so units do not matter.
        root = np.sqrt(model.eigenvalues)[:, None] * model.components * (model.scale / self._deviations)
        values = model.eigenvalues
        if model.settings.scaling != "standard" or model.is_imported:
            values, rotation = np.linalg.eigh(root @ root.T)
            root = rotation.T @ root
        middle = min(int(np.count_nonzero(model.deviations)), model.n_samples - 1) // 2
        typical = np.sort(values)[-1 - middle] if middle < model.rank else 0
        ridge = ridge_for(typical, model.n_samples, model.n_features)
        # By Woodbury's identity, the precision matrix is proportional to I - basis.T @ basis.
        basis = root / np.sqrt(values + ridge)[:, None]
        # Where that matrix is hardly larger, keep it instead: a gap then needs only its own row of it.
        self._is_whole = 2 * model.rank > model.n_features
        self._matrix = np.eye(model.n_features) - basis.T @ basis if self._is_whole else basis

    @np.errstate(all="ignore")
    def fill(self, rows: Array) -> Array:
        """A copy of (n, p) rows with each NaN estimated."""
        filled, absent = rows.copy(), np.isnan(rows)
        for some, columns in gaps_by_count(absent):
            known = np.nan_to_num((rows[some[:, 0]] - self._mean) / self._deviations)
            if self._is_whole:
                estimates = np.linalg.solve(*conditional_terms(self._matrix, known, columns))[..., 0]
            else:
                estimates = np.array(list(map(self._from_basis, known @ self._matrix.T, columns)))
            filled[some, columns] = estimates * self._deviations[columns] + self._mean[columns]
        return require_finite(filled)

    def _from_basis(self, scores: Array, columns: NDArray[np.intp]) -> Array:
        part = self._matrix[:, columns]
        if len(columns) <= len(part):  # the same answer either way; solve the smaller system
            return np.asarray(np.linalg.solve(np.eye(len(columns)) - part.T @ part, part.T @ scores))
        return np.asarray(part.T @ np.linalg.solve(np.eye(len(part)) - part @ part.T, scores))


_ESTIMATORS: WeakKeyDictionary[Model, Estimator] = WeakKeyDictionary()


def estimate(model: Model, rows: Array) -> Array:
    """`Estimator(model).fill(rows)`, with the estimator kept for as long as the model is."""
    if model not in _ESTIMATORS:
        _ESTIMATORS[model] = Estimator(model)
    return _ESTIMATORS[model].fill(rows)
