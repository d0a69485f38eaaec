"""The settings of a fit, and what they make of each feature before it is decomposed."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from pca_core.arrays import Array, require_finite
from pca_core.decomposition import rounding_error
from pca_core.errors import InvalidData, InvalidOption
from pca_core.marginals import Marginals
from pca_core.spectrum import check_k
from pca_core.vectors import Vectors, rounding_tolerance

Scaling = Literal["standard", "none", "range", "pareto"]
AnyScaling = Literal[Scaling, "given"]
"""An imported model's scale may follow none of the rules."""


@dataclass(frozen=True)
class Settings:
    scaling: AnyScaling = "standard"
    ddof: int = 1
    whiten: bool = False
    n_components: int | None = None
    variance: float | None = None
    center: bool = True

    def __post_init__(self) -> None:
        if self.scaling not in get_args(AnyScaling):
            raise InvalidOption(f"scaling is one of {', '.join(get_args(Scaling))}, not {self.scaling!r}.")
        if self.ddof not in (0, 1):
            raise InvalidOption(f"ddof is 0 or 1, not {self.ddof!r}.")
        check_k(self.n_components, self.variance)

    @property
    def needs_bounds(self) -> bool:
        return self.scaling == "range"

    @property
    def scale_power(self) -> float:
        """A feature's scale goes as this power of its spread."""
        return {"standard": 1, "range": 1, "pareto": 0.5, "none": 0, "given": 1}[self.scaling]


def deviations_of(marginals: Marginals, settings: Settings) -> Array:
    """About the mean or, without centring, about 0. Exactly 0 for a column that differs from that only by rounding."""
    if not settings.center:
        marginals = marginals.about_origin()
    squares = np.maximum(require_finite(marginals.squares), 0)
    constant = np.sqrt(squares / marginals.count) <= rounding_error(marginals.mean)
    return np.where(constant, 0, np.sqrt(squares / (marginals.count - settings.ddof)))


def scales_of(
    marginals: Marginals, settings: Settings, width: int, vectors: Vectors | None
) -> tuple[Array, Array, Array | None]:
    """The deviations, scales and rounding tolerances of the first `width` columns."""
    if settings.scaling == "given":
        raise InvalidOption(f"A fit's scaling is one of {', '.join(get_args(Scaling))}.")
    if marginals.count < 2:
        raise InvalidData(f"PCA needs at least two rows, got {marginals.count}.")
    deviations = deviations_of(marginals, settings)[:width]
    if (tolerance := rounding_tolerance(deviations, vectors)) is not None:
        deviations[tolerance > 0] = 0
    if not deviations.any():
        raise InvalidData("Every feature is constant, so there is no variance to analyse.")
    if settings.scaling != "range":
        scale = deviations**settings.scale_power
    elif marginals.bounds is None:
        raise InvalidOption("Range scaling needs moments taken with bounds=True.")
    else:
        scale = (marginals.bounds[1] - marginals.bounds[0])[:width]
    return deviations, np.where((deviations > 0) & (scale > 0), scale, 1), tolerance
