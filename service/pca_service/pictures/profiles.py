"""Loadings as curves along the features, for when they are too many to list."""

import numpy as np
from matplotlib.figure import Figure

from pca_core.arrays import Array
from pca_service.pictures.canvas import BLUE
from pca_service.pictures.text import short_names

_MOST_STEPS = 500


def draw_profiles(figure: Figure, loadings: Array, features: list[str]) -> None:
    """A panel for each row of the (k, p) loadings."""
    panels = figure.subplots(len(loadings), sharex=True, squeeze=False, gridspec_kw={"right": 0.93})[:, 0]
    # Each step spans its features' extremes, so thinning hides no peak.
    starts = np.arange(0, len(features), -(-len(features) // _MOST_STEPS))
    edges = np.r_[starts, len(features)] - 0.5
    for number, (axes, values) in enumerate(zip(panels, loadings, strict=True), 1):
        low, high = (extreme(extreme.reduceat(values, starts), 0) for extreme in (np.minimum, np.maximum))
        axes.stairs(high, edges, baseline=low, fill=True, color=BLUE)
        axes.set(ylabel=f"PC{number}", yticks=[0], xmargin=0)
    ticks = np.linspace(0, len(features) - 1, 5).astype(int)
    panels[-1].set_xticks(ticks, short_names(features, ticks, 12))
    panels[-1].set_xlabel("Feature")
