"""Keep the number of components that predicts the target best in cross-validation."""

import numpy as np

from pca_core.rules.needs import NotApplicable
from pca_core.spectrum import Spectrum

_TIED = 1e-7  # the errors are roots of differences of squares, so half their digits may be rounding


def cv(spectrum: Spectrum) -> int:
    errors = spectrum.cv_rmse
    if errors is None:
        raise NotApplicable(
            "The method cv needs a cross-validation curve. Fit with the option target, "
            "on all the rows at once: a merged or extended model has no curve."
        )
    return int(np.argmax(errors <= errors.min() + _TIED * errors.max())) + 1
