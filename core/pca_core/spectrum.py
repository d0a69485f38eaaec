"""Eigenvalues, and what is known of the data behind them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pca_core.arrays import EPSILON, Array, all_below
from pca_core.errors import InvalidData, InvalidOption, Truncated

DEFAULT_VARIANCE = 0.95
ROUNDING = 1e-12
"""Shares of the variance that differ by less than this are equal."""
# A second decomposition is a small share of the fit's own time if it is this brief, or the rows are this many.
_BRIEF_WORK, _MANY_ROWS_EACH = 64**3, 30
_FEW_SPARE_ROWS = 12  # with fewer, the last eigenvalues are near 0 by chance
_LEAST_SHARE = 1e-200  # of the variance; dividing by less could overflow
_NOISELESS = 0.8  # of the rank that the table could have
_NOT_DETERMINED = 1e-9  # a feature whose weights add up to 1 within this is in no exact relation with the others


@dataclass(frozen=True, eq=False)
class Spectrum:
    eigenvalues: Array
    """Descending. A model's are all positive; bare ones may end in zeros."""
    n_samples: int | None = None
    variances: Array | None = None
    """Of the non-constant features, after scaling."""
    cv_rmse: Array | None = None
    """Cross-validated error of regression on 1, 2, ... components."""
    components: Array | None = None
    """(rank, p), which show how much noise each feature has."""
    residual: float = 0
    """The variance in the components that a truncated model left out."""
    varying: NDArray[np.bool] | None = None
    """(p,): which features those `variances` are of."""

    @classmethod
    def of(cls, eigenvalues: ArrayLike) -> Self:
        """From bare eigenvalues, in any order."""
        values = np.asarray(eigenvalues, dtype=np.float64)
        if values.ndim != 1 or not values.size or not all_below(values) or values.max() <= 0:
            raise InvalidData("eigenvalues must be a list of numbers under 1e150, at least one of them positive.")
        # Other tools report a zero eigenvalue as something like -1e-16.
        if values.min() < -ROUNDING * values.max():
            raise InvalidData(f"eigenvalues are variances and cannot be negative, but one is {values.min():g}.")
        return cls(np.maximum(np.sort(values)[::-1], 0))

    @cached_property
    def total(self) -> float:
        return float(self.eigenvalues.sum()) + self.residual

    @cached_property
    def ratios(self) -> Array:
        return self.eigenvalues / self.total

    @cached_property
    def cumulative(self) -> Array:
        sums = np.cumsum(self.eigenvalues)
        return sums / (float(sums[-1]) + self.residual)

    @cached_property
    def over_noise(self) -> Array:
        """Descending: the eigenvalues once each feature is scaled to noise of 1. Without components, as they are.

        A feature's noise is the variance that the others cannot predict: one over its entry in the inverse covariance.
        """
        if self.components is None:
            return self.ratios
        squares = np.square(self.components)
        if self.residual and self.variances is not None:
            return self._over_residual_noise(squares[:, self.varying], self.variances)
        if self.varying is not None:  # other tools leave rounding in a constant feature's weights
            squares *= self.varying
        rank, width = self.components.shape
        # With about as many rows as features, the last eigenvalues are near 0 by chance and would swamp the inverse.
        trusted = np.arange(rank) < rank - max(min(_FEW_SPARE_ROWS, rank // 4) - self._spare_rows, 0)
        relative = self.ratios / self.ratios[-1]
        # The weights of a feature add up to 1 only at full rank. Short of that, they stand for the rest.
        weights, precisions = np.array([trusted, trusted / relative]) @ squares
        noise = np.divide(weights**2, precisions, out=np.zeros_like(weights), where=precisions > 0)
        is_long = rank * rank * width > _BRIEF_WORK and (self.n_samples or 0) < _MANY_ROWS_EACH * rank
        if is_long or self._spare_rows < rank:
            # The components stand in for the new eigenvectors, which would follow the errors in that noise.
            return np.asarray(np.sort(relative / np.maximum(squares @ noise, ROUNDING))[::-1])
        root = np.sqrt(relative)[:, None] * self.components[:, noise > 0] / np.sqrt(noise[noise > 0])
        values = np.linalg.eigvalsh(root @ root.T)[::-1]
        return np.asarray(np.maximum(values, EPSILON * values[0]))

    def _over_residual_noise(self, squares: Array, variances: Array) -> Array:
        """In a truncated model, what is left of a feature's variance counts as one more component in that inverse.

        The result is in units of the mean eigenvalue that was left out.
        """
        unexplained = np.maximum(variances / self.total - self.ratios @ squares, EPSILON * variances / self.total)
        left_out = np.maximum(1 - squares.sum(axis=0), EPSILON)
        noise = 1 / ((1 / self.ratios) @ squares + left_out**2 / np.maximum(unexplained, _LEAST_SHARE))
        noise *= unexplained.sum() / (left_out @ noise)
        return np.asarray(np.sort(self.ratios / np.maximum(squares @ noise, ROUNDING * self.ratios))[::-1])

    @property
    def _spare_rows(self) -> int:
        """How far the table is from having one row more than it has features, either way."""
        return abs((self.n_samples or 0) - 1 - len(self.eigenvalues if self.variances is None else self.variances))

    @property
    def is_noiseless(self) -> bool:
        """Whether the rank falls well short of what the table allows, and not just by some duplicates or totals."""
        if self.n_samples is None or self.variances is None or self.residual:
            return False
        if np.count_nonzero(self.eigenvalues) > _NOISELESS * min(self.n_samples - 1, len(self.variances)):
            return False
        weights = np.zeros(1) if self.components is None else np.einsum("ij,ij->j", self.components, self.components)
        return len(self.variances) < self.n_samples and bool(weights.max() < 1 - _NOT_DETERMINED)

    def retained(self, k: int) -> float:
        return float(self.cumulative[k - 1]) if k else 0.0

    def reaches(self, variance: float) -> bool:
        return not self.residual or bool(variance - ROUNDING <= self.cumulative[-1] and variance < 1)

    @property
    def usual_k(self) -> int:
        """For the default share of the variance, or as near to it as a truncated model comes."""
        return self.k_for(DEFAULT_VARIANCE) if self.reaches(DEFAULT_VARIANCE) else len(self.eigenvalues)

    def k_for(self, variance: float) -> int:
        """The fewest components that hold this fraction of the variance."""
        if not self.reaches(check_variance(variance)):
            raise Truncated(f"variance={variance:g}: its components hold {self.cumulative[-1]:.4g}", Truncated.FIT_MORE)
        if variance == 1:  # all of it, however small the last eigenvalues are
            return int(np.count_nonzero(self.eigenvalues))
        return int(self.cumulative.searchsorted(variance - ROUNDING)) + 1


def check_variance(variance: float) -> float:
    if not 0 < variance <= 1:
        hint = f" For {variance:g}%, give {variance / 100:g}." if 1 < variance <= 100 else ""
        raise InvalidOption(f"variance is a fraction above 0 and at most 1, not {variance:g}.{hint}")
    return variance


def check_k(n_components: int | None, variance: float | None) -> None:
    if n_components is not None and variance is not None:
        raise InvalidOption("Give n_components or variance, not both.")
    if n_components is not None and n_components < 1:
        raise InvalidOption(f"n_components must be at least 1, not {n_components}.")
    if variance is not None:
        check_variance(variance)
