"""What several rules need."""

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.errors import InvalidOption
from pca_core.spectrum import Spectrum


class NotApplicable(InvalidOption):
    """The spectrum lacks something that the rule needs."""


def rows_and_variances(spectrum: Spectrum, method: str) -> tuple[int, Array]:
    """The row count and the non-constant features' variances, which only a model's spectrum has."""
    if spectrum.n_samples is None or spectrum.variances is None:
        raise NotApplicable(
            f"The method {method} needs the numbers of rows and features, which bare eigenvalues lack. "
            "Give a model or a table."
        )
    return spectrum.n_samples, spectrum.variances


def count_leading(passes: NDArray[np.bool_]) -> int:
    """How many components pass before the first that fails."""
    return int(np.logical_and.accumulate(passes).sum())
