"""Keep the leading components whose share beats that of a stick broken at random (Frontier, 1976)."""

import numpy as np

from pca_core.rules.needs import count_leading
from pca_core.spectrum import ROUNDING, Spectrum


def broken_stick(spectrum: Spectrum) -> int:
    pieces = len(spectrum.eigenvalues)
    if spectrum.n_samples is not None and spectrum.variances is not None:
        pieces = min(spectrum.n_samples, len(spectrum.variances))
    shares = np.cumsum(1 / np.arange(pieces, 0, -1))[::-1] / pieces
    return count_leading(spectrum.ratios > shares[: len(spectrum.ratios)] + ROUNDING)
