"""Keep the leading components that beat those of uncorrelated features (Horn, 1965)."""

import numpy as np

from pca_core.arrays import Array
from pca_core.interruption import checkpoint
from pca_core.rules.needs import count_leading, rows_and_variances
from pca_core.spectrum import ROUNDING, Spectrum

_LEVEL = 0.95
_WORK = 5e10  # multiplications; a few seconds
_COST_OF_RANDOM = 1500  # multiplications that take as long as drawing one number
_FEWEST_DRAWS, _MOST_DRAWS = 4, 2000
_DRAWS_TO_COUNT = 200  # which leaves ten beyond the percentile


def parallel(spectrum: Spectrum) -> int:
    rows, variances = rows_and_variances(spectrum, "parallel")
    limits = thresholds(rows, variances / spectrum.total)[: len(spectrum.ratios)]
    return count_leading(spectrum.ratios > limits * (1 + ROUNDING))


def thresholds(rows: int, variances: Array) -> Array:
    """The 95th percentile of each eigenvalue of independent Gaussian features with these sample variances."""
    size = min(rows - 1, len(variances))
    # The eigenvalues, the product and the random numbers, in that order.
    cost = 3 * size**3 + size * len(variances) * (size + _COST_OF_RANDOM)
    draws = int(np.clip(_WORK / cost, _FEWEST_DRAWS, _MOST_DRAWS))
    random = np.random.default_rng(0)
    ordered = np.sort(variances)[::-1]  # largest first keeps the small eigenvalues' digits
    spectra = np.array([_noise_spectrum(rows, ordered, random) for _ in range(draws)])
    if draws >= _DRAWS_TO_COUNT:
        return np.quantile(spectra, _LEVEL, axis=0).astype(np.float64)
    # Too few to count off a percentile. Student's prediction limit allows for how few.
    from scipy.special import stdtrit

    margin = stdtrit(draws - 1, _LEVEL) * np.sqrt(1 + 1 / draws)
    return np.asarray(spectra.mean(axis=0) + margin * spectra.std(axis=0, ddof=1), np.float64)


def _noise_spectrum(rows: int, variances: Array, random: np.random.Generator) -> Array:
    checkpoint()
    # Bartlett: this triangle has the cross-products of `rows` centred rows of noise, however many they are.
    size = min(rows - 1, len(variances))
    root = random.standard_normal((size, len(variances)))
    root[:, :size] *= ~np.tri(size, dtype=bool)
    np.fill_diagonal(root, np.sqrt(random.chisquare(rows - 1 - np.arange(size))))
    # Shuffling each real column would keep its variance too, and only the correlations are on trial.
    root *= np.sqrt(variances / np.einsum("ij,ij->j", root, root))
    return np.asarray(np.linalg.eigvalsh(root @ root.T)[::-1], np.float64)
