"""A fitted model. It never changes, and k is only a view of it: of every component, unless it is truncated."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pca_core.arrays import Array, as_matrix, require_finite
from pca_core.calibration import Calibration
from pca_core.decomposition import decompose, orient
from pca_core.errors import Imported, InvalidData, InvalidOption, Truncated
from pca_core.marginals import Marginals
from pca_core.moments import Moments
from pca_core.projection import Projection
from pca_core.scaling import Settings, deviations_of, scales_of
from pca_core.sparse import as_rows
from pca_core.spectrum import Spectrum, check_k
from pca_core.vectors import Vectors

_ALL_BUT_ROUNDING = 1e-9  # of the variance
_LEAST_SHARE = 1e-290  # of the variance; a smaller one would lose its digits to underflow
_KEPT_DIRECTIONS = 64  # for projections: this many in all, or as many as the rank


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    statistics: Moments | Marginals
    """Of the p features, then of the target if there is one. A truncated model has only marginals."""
    scale: Array
    """(p,)"""
    eigenvalues: Array
    """(rank,), descending"""
    components: Array
    """(rank, p), orthonormal rows"""
    cv_rmse: Array | None = None
    calibration: Calibration | None = None
    tolerance: Array | None = None
    """(p,): for a constant dimension of a vector, the change that is still only rounding. Otherwise 0."""
    is_imported: bool = False
    """Whether it came as arrays. Then it has only marginals, even if it has every component."""
    knows_variances: bool = True
    """If not, its marginals only share out the total variance."""
    empty_components: Array | None = None
    """(m, p): imported ones past the rank, which have no variance. They give scores, and play no other part."""
    _projections: dict[int, Projection] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    @np.errstate(all="ignore")
    def from_moments(
        cls, moments: Moments, settings: Settings, *, has_target: bool = False, vectors: Vectors | None = None
    ) -> Self:
        if has_target and not settings.center:
            raise InvalidOption("A target needs centred components. Leave out target, or center=false.")
        width = moments.width - has_target
        deviations, scale, tolerance = scales_of(moments.marginals, settings, width, vectors)
        varying = np.flatnonzero(deviations)
        analysed = moments if settings.center else moments.about_origin()
        if len(varying) < moments.width:
            analysed = analysed.select(varying)
        eigenvalues, components = decompose(analysed, (deviations / scale)[varying])
        if not eigenvalues.size:
            raise InvalidData("The features vary by no more than rounding. Subtract their large means first.")
        if eigenvalues[-1] <= _LEAST_SHARE * require_finite(eigenvalues.sum(keepdims=True))[0]:
            raise InvalidData("The features' units are too far apart to analyse unscaled. Use standard scaling.")
        components = orient(components)
        if len(varying) < width:
            components, compact = np.zeros((len(eigenvalues), width)), components
            components[:, varying] = compact
        model = cls(settings, moments, scale, eigenvalues, components, tolerance=tolerance)
        model.resolve_k()
        return model

    def named_k(self, n_components: int | None, variance: float | None) -> tuple[int | None, float | None] | None:
        """These options or, with neither, those of the fit. None if it had neither."""
        for named in ((n_components, variance), (self.settings.n_components, self.settings.variance)):
            if named != (None, None):
                return named
        return None

    def resolve_k(self, n_components: int | None = None, variance: float | None = None) -> int:
        """How many components with variance these options ask for; with neither, the model's default."""
        return min(self.n_scores(n_components, variance), self.rank)

    def n_scores(self, n_components: int | None = None, variance: float | None = None) -> int:
        """That k, and any empty components that they ask for too."""
        if n_components is None and variance is None:
            return self._default_n_scores
        check_k(n_components, variance)
        if variance is not None:
            return self.spectrum.k_for(variance)
        most = len(self.axes)
        if n_components is not None and n_components > most:
            if self.spectrum.residual:
                raise self.too_little_for(f"n_components={n_components}, which is more than its {most}")
            raise InvalidOption(
                f"n_components is {n_components}, but the rank is {self.rank}: "
                f"the data varies in no more directions. Ask for 1 to {most}."
            )
        return n_components or most

    @cached_property
    def _default_n_scores(self) -> int:
        named = self.named_k(None, None)
        return self.n_scores(*named) if named else len(self.axes)

    @cached_property
    def axes(self) -> Array:
        """Every component that gives a score, as a row."""
        return self.components if self.empty_components is None else np.vstack([self.components, self.empty_components])

    @np.errstate(all="ignore")
    def transform(self, rows: Any, n_components: int | None = None, dtype: Any = np.float64) -> NDArray[Any]:
        """(n, p) rows, dense or sparse, to (n, k) scores. For a narrow `dtype`, float32 rows stay float32."""
        k = self.n_scores(n_components)
        scores = self.projection(k).of(as_rows(rows, len(self.scale)), float32=dtype != np.float64)
        if self.settings.whiten:
            scores /= np.sqrt(self.eigenvalues[:k])
        return require_finite(scores.astype(dtype, copy=False))

    @np.errstate(all="ignore")
    def inverse_transform(self, scores: ArrayLike) -> Array:
        """(n, k) scores to (n, p) rows in the original units."""
        matrix = as_matrix(scores)
        k = matrix.shape[1]
        if k > len(self.axes):
            raise InvalidData(f"The scores have {k} columns, but the model's rank is {self.rank}.")
        if self.settings.whiten:
            matrix = matrix * np.sqrt(self.eigenvalues[:k])
        rows = matrix @ self.axes[:k]
        rows *= self.scale
        rows += self.mean
        return require_finite(rows)

    def projection(self, k: int) -> Projection:
        """Onto the first k components. Callers keep to a few values of k, so the last few are kept."""
        if (projection := self._projections.get(k)) is None:
            if k + sum(list(self._projections)) > max(self.rank, _KEPT_DIRECTIONS):
                self._projections.clear()
            projection = self._projections[k] = self.projection_onto(self.axes[:k])
        return projection

    def projection_onto(self, directions: Array) -> Projection:
        return Projection(self.mean, self.scale, self.deviations, directions)

    def require_moments(self, purpose: str) -> Moments:
        if isinstance(self.statistics, Marginals):
            raise self.too_little_for(purpose)
        return self.statistics

    def too_little_for(self, purpose: str) -> InvalidOption:
        return Imported(purpose) if self.is_imported else Truncated(purpose)

    def covariance(self) -> Array:
        """(p, p), in the original units."""
        p, products = self.n_features, self.require_moments("the covariance").products()
        # Without centring, a constant has a deviation about 0, though it has no variance.
        varying = (self.deviations > 0) & (deviations_of(self.marginals, Settings())[:p] > 0)
        matrix: Array = products[:p, :p] * np.outer(varying / self.divisor, varying)
        return matrix

    def correlation(self) -> Array:
        """(p, p). A constant feature has 0 throughout, on the diagonal too."""
        matrix = self.covariance()
        varying = matrix.diagonal() > 0
        deviations = np.sqrt(np.where(varying, matrix.diagonal(), 1))
        np.clip(matrix / np.outer(deviations, deviations), -1, 1, out=matrix)
        np.fill_diagonal(matrix, varying)
        return matrix

    @property
    def moments(self) -> Moments:
        return self.require_moments("this")

    @cached_property
    def marginals(self) -> Marginals:
        return self.statistics if isinstance(self.statistics, Marginals) else self.statistics.marginals

    @cached_property
    def mean(self) -> Array:
        """What is taken from each row, which without centring is 0."""
        return self.statistics.mean[: self.n_features] if self.settings.center else np.zeros(self.n_features)

    @property
    def fitted_mean(self) -> Array:
        """That of the features, whether or not it is taken from them."""
        if self.is_imported and not self.settings.center:
            raise Imported("missing=mean without centring")
        return self.statistics.mean[: self.n_features]

    @cached_property
    def deviations(self) -> Array:
        """(p,) standard deviations about `mean`, in the original units; exactly 0 for a constant feature."""
        deviations = deviations_of(self.marginals, self.settings)[: self.n_features]
        return deviations if self.tolerance is None else np.where(self.tolerance > 0, 0, deviations)

    @cached_property
    def spectrum(self) -> Spectrum:
        variances = (self.deviations / self.scale)[self.deviations > 0] ** 2
        residual = float(variances.sum() - self.eigenvalues.sum()) if self.is_truncated else 0.0
        if residual <= _ALL_BUT_ROUNDING * self.eigenvalues[0] or self.rank >= min(self.degrees, len(variances)):
            residual = 0.0
        # The rules count on centring to use up a row.
        return Spectrum(
            self.eigenvalues, self.degrees + 1, variances, self.cv_rmse, self.components, residual, self.deviations > 0
        )

    @cached_property
    def nbytes(self) -> int:
        parts = [part for part in (self, self.statistics, self.calibration) if part]
        values = (getattr(part, each.name) for part in parts for each in fields(part))
        arrays = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
        copies = 1 if self.empty_components is None else 2
        return arrays + copies * self.axes.nbytes  # room for what is kept to project rows

    @property
    def n_samples(self) -> int:
        return self.statistics.count

    @property
    def degrees(self) -> int:
        """Of freedom: centring uses one up."""
        return self.n_samples - self.settings.center

    @property
    def is_truncated(self) -> bool:
        return isinstance(self.statistics, Marginals)

    @property
    def n_features(self) -> int:
        return len(self.scale)

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    @property
    def divisor(self) -> int:
        return self.n_samples - self.settings.ddof

    @property
    def has_target(self) -> bool:
        return self.statistics.width > self.n_features
