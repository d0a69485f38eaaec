"""Keep the components before the scree plot's elbow."""

import numpy as np

from pca_core.rules.needs import NotApplicable
from pca_core.spectrum import ROUNDING, Spectrum


def elbow(spectrum: Spectrum) -> int:
    """The elbow is the point farthest below the line from first point to last; of ties, the first."""
    ratios = spectrum.ratios
    depths = np.linspace(ratios[0], ratios[-1], len(ratios)) - ratios
    if depths.max() <= ROUNDING:
        raise NotApplicable(
            "The scree plot has no elbow: no point lies below the line from its first to its last. "
            "Try the method variance."
        )
    return int(np.argmax(depths > depths.max() - ROUNDING))
