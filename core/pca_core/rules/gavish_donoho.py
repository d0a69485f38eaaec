"""The optimal hard threshold for white noise of unknown size (Gavish and Donoho, 2014)."""

import numpy as np

from pca_core.arrays import Array
from pca_core.rules.needs import rows_and_variances
from pca_core.spectrum import Spectrum


def gavish_donoho(spectrum: Spectrum) -> int:
    rows, variances = rows_and_variances(spectrum, "gavish_donoho")
    if spectrum.is_noiseless:
        return int(np.count_nonzero(spectrum.eigenvalues))
    short, long = sorted((rows - 1, len(variances)))  # centring uses up one row
    aspect = short / long
    if spectrum.residual and len(spectrum.eigenvalues) <= short // 2:
        noise = _noise_level_of_rest(len(spectrum.eigenvalues), len(variances), short, long)
    else:
        noise = noise_level(spectrum.over_noise, short, long)
    threshold = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
    return int(np.count_nonzero(spectrum.over_noise > threshold * noise))


def noise_level(eigenvalues: Array, short: int, long: int) -> float:
    """By the median singular value of a matrix with these sides. Those beyond the rank are zeros, and count."""
    singular = np.sqrt(np.pad(eigenvalues, (0, short - len(eigenvalues))))
    values, shares = _marchenko_pastur(short / long)
    return float(np.median(singular) ** 2 / np.interp(0.5, np.cumsum(shares) - shares / 2, values))


def _noise_level_of_rest(known: int, width: int, short: int, long: int) -> float:
    """For a model that is cut off above its median. It has scaled what it leaves out to 1 in each direction.

    Those hold only the smallest eigenvalues of the noise, whose sum is known for a level of 1.
    """
    values, shares = _marchenko_pastur(short / long)
    rest = np.interp(1 - known / short, np.cumsum([0, *shares]), np.cumsum([0, *values * shares]))
    return (width - known) / (short * float(rest))


def _marchenko_pastur(aspect: float) -> tuple[Array, Array]:
    """Ascending eigenvalues of white noise, and the share of them that each stands for."""
    # As a function of this angle the density is smooth, so the midpoint rule converges fast.
    angles = (np.arange(256) + 0.5) * np.pi / 256
    values = 1 + aspect - 2 * np.sqrt(aspect) * np.cos(angles)
    mass = np.sin(angles) ** 2 / values
    return values, mass / mass.sum()
