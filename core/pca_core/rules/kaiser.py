"""Keep the components that hold more variance than the average feature (Kaiser, 1960)."""

import numpy as np

from pca_core.spectrum import ROUNDING, Spectrum


def kaiser(spectrum: Spectrum) -> int:
    features = len(spectrum.eigenvalues if spectrum.variances is None else spectrum.variances)
    return int(np.count_nonzero(spectrum.ratios > 1 / features + ROUNDING))
