"""Noticing when a result says more about the units of measurement than about the data."""

import numpy as np

from pca_core.model import Model

_DOMINANT_SHARE = 0.5
_DEVIATION_RATIO = 5


def dominant_feature(model: Model) -> tuple[int, float] | None:
    """The position and share of the variance of a feature that swamps the rest because of its units.

    Units cannot be seen in the numbers. The sign of them is a feature that holds most of the variance, with a
    standard deviation over five times the typical other's: like measurements seldom differ so much.
    """
    if model.settings.scaling not in ("none", "pareto"):
        return None
    variances = (model.deviations / model.scale) ** 2
    largest = int(variances.argmax())
    share = float(variances[largest] / variances.sum())
    others = np.delete(model.deviations, largest)
    if share <= _DOMINANT_SHARE or not others.any():
        return None
    typical = np.median(others[others > 0])
    return (largest, share) if model.deviations[largest] > _DEVIATION_RATIO * typical else None
