"""Principal component regression, and its cross-validation, from moments alone."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array, require_finite
from pca_core.decomposition import rounding_error
from pca_core.errors import InvalidData, InvalidOption
from pca_core.interruption import checkpoint
from pca_core.model import Model
from pca_core.moments import Moments
from pca_core.projection import Projection
from pca_core.rules.cv import cv
from pca_core.scaling import Settings
from pca_core.sparse import as_rows
from pca_core.spectrum import ROUNDING
from pca_core.vectors import Vectors

FoldOrder = Literal["shuffled", "contiguous"]

FOLDS = 10
_DEALS = 1021  # before they repeat; a prime, so as to fall in step with no cycle in the rows
# A curve that stops short of the rank, and is lowest within this share of its end, may go on falling.
_NEAR_THE_END = 0.9
_COST_OF_COMPONENT = 2  # in degrees of freedom; at the usual 1, spectra with few rows are overfitted


@dataclass(frozen=True, eq=False)
class Regression:
    model: Model
    n_components: int
    coefficients: Array
    """(p,), in the original units"""
    r_squared: float

    @property
    def intercept(self) -> float:
        return float(self.model.moments.mean[-1] - self.model.mean @ self.coefficients)

    @cached_property
    def _projection(self) -> Projection:
        return self.model.projection_onto((self.coefficients * self.model.scale)[None])

    @np.errstate(all="ignore")
    def predict(self, rows: Any) -> Array:
        model = self.model
        change = self._projection.of(as_rows(rows, model.n_features))
        return require_finite(change[:, 0] + model.moments.mean[-1])


@np.errstate(all="ignore")
def regress(model: Model, n_components: int | None = None, variance: float | None = None) -> Regression:
    """Least squares of the model's target on its first k components. With no k here or at the fit, the best k."""
    if not model.has_target:
        raise InvalidOption("This model has no target to predict. Fit one with the option target.")
    named = model.named_k(n_components, variance)
    k = model.resolve_k(*named) if named else best_k(model)
    slopes = _slopes(model, k)
    explained = np.sum((slopes * np.sqrt(model.eigenvalues[:k] * model.divisor)) ** 2)
    coefficients = require_finite(slopes @ model.components[:k] / model.scale)
    return Regression(model, k, coefficients, min(float(explained / model.moments.squares[-1]), 1.0))


def best_k(model: Model) -> int:
    """By the cross-validation curve or, where there is none to go by, by its generalised form."""
    if model.cv_rmse is not None:
        k, length = cv(model.spectrum), len(model.cv_rmse)
        if length == model.rank or k < _NEAR_THE_END * length:
            return k
    explained = np.cumsum(_slopes(model, model.rank) ** 2 * model.eigenvalues * model.divisor)
    residual = np.maximum(1 - explained / model.moments.squares[-1], ROUNDING)
    free = model.n_samples - 1 - _COST_OF_COMPONENT * np.arange(1, model.rank + 1)
    return int(np.argmin(np.where(free > 0, residual / np.maximum(free, 1) ** 2, np.inf))) + 1


def require_varying_target(moments: Moments) -> None:
    if np.sqrt(max(moments.squares[-1], 0) / moments.count) <= rounding_error(moments.mean)[-1]:
        raise InvalidData("The target is constant, so there is nothing to predict. Choose another, or none.")


def shuffled_folds(rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """A fold for each row number, the same however the rows are batched: every ten rows are dealt at random."""
    deals = np.random.default_rng(0).random((_DEALS, FOLDS)).argsort(axis=1).ravel()
    return deals[rows % len(deals)]


def contiguous_folds(rows: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    return rows * FOLDS // count


@np.errstate(all="ignore")
def cross_validate(folds: Sequence[Moments], model: Model, vectors: Vectors | None = None) -> Array | None:
    """The error of predicting each fold from the others, for k = 1, 2, ...; None if they are too few to fit."""
    longest = model.rank
    settings = Settings(model.settings.scaling, model.settings.ddof)
    squared_errors = np.zeros(longest)
    for held_out in folds:
        checkpoint()
        training = reduce(operator.add, (fold for fold in folds if fold is not held_out))
        try:
            refit = Model.from_moments(training, settings, has_target=True, vectors=vectors)
        except InvalidData:
            return None
        k = min(refit.rank, longest)
        coefficients = np.cumsum(_slopes(refit, k)[:, None] * refit.components[:k], axis=0) / refit.scale
        # A centred row times column j of `residual` is its error with j + 1 components.
        residual = np.vstack([coefficients.T, -np.ones(k)])
        errors = np.maximum(np.sum(residual * held_out.products(residual), axis=0), 0)
        errors += held_out.count * (training.gap_to(held_out) @ residual) ** 2
        squared_errors += np.pad(errors, (0, longest - k), mode="edge")
    return require_finite(np.sqrt(squared_errors / model.n_samples))


def _slopes(model: Model, k: int) -> Array:
    """Scores are uncorrelated, so each one's slope is found alone."""
    spread = model.moments.spread
    with_target = spread[:, -1] @ spread if model.moments.is_wide else spread[-1]
    slopes: Array = model.components[:k] @ (with_target[:-1] / model.scale) / model.eigenvalues[:k]
    return slopes / model.divisor
