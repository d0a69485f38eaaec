"""Estimating the cells that a new row lacks from those it has."""

import numpy as np

from pca_core.arrays import Array, require_finite
from pca_core.model import Model


class Estimator:
    """The conditional mean under the model's correlations, with a ridge for what few rows cannot show."""

    def __init__(self, model: Model) -> None:
        self._mean = model.mean
        self._deviations = np.where(model.deviations > 0, model.deviations, 1)
        # root.T @ root is the correlation matrix, so units do not matter.
        root = np.sqrt(model.eigenvalues)[:, None] * model.components * (model.scale / self._deviations)
        values = model.eigenvalues
        if model.settings.scaling != "standard":
            values, rotation = np.linalg.eigh(root @ root.T)
            root = rotation.T @ root
        # The typical eigenvalue stands for noise, which counts for more the fewer rows there are per feature.
        middle = min(int(np.count_nonzero(model.deviations)), model.n_samples - 1) // 2
        typical = np.sort(values)[-1 - middle] if middle < model.rank else 0
        ridge = max(typical * model.n_features / model.n_samples, 1e-8)
        # By Woodbury's identity, the precision matrix is proportional to I - basis.T @ basis.
        self._basis = root / np.sqrt(values + ridge)[:, None]

    @np.errstate(all="ignore")
    def fill(self, rows: Array) -> Array:
        """A copy of (n, p) rows with each NaN estimated."""
        absent = np.isnan(rows)
        alike: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(absent.any(axis=1)).tolist():
            alike.setdefault(absent[row].tobytes(), []).append(row)
        filled = rows.copy()
        for group in alike.values():
            columns = np.flatnonzero(absent[group[0]])
            known = self._basis @ np.nan_to_num((rows[group] - self._mean) / self._deviations).T
            part = self._basis[:, columns]
            if len(columns) <= len(part):  # the same answer either way; solve the smaller system
                estimates = np.linalg.solve(np.eye(len(columns)) - part.T @ part, part.T @ known)
            else:
                estimates = part.T @ np.linalg.solve(np.eye(len(part)) - part @ part.T, known)
            filled[np.array(group)[:, None], columns] = estimates.T * self._deviations[columns] + self._mean[columns]
        return require_finite(filled)
