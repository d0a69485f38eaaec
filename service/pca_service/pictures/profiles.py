"""Loadings as curves along the features, for when they are too many to list."""

import numpy as np
from matplotlib.figure import Figure

from pca_core.arrays import Array
from pca_service.pictures.canvas import BLUE
from pca_service.pictures.text import short_names

_MOST_STEPS = 500
_LONGEST_OF_FIVE, _LONGEST_OF_THREE = 8, 16  # names that fit side by side along the axis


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
    if any(len(features[tick]) > _LONGEST_OF_FIVE for tick in ticks):
        ticks = ticks[::2]
    panels[-1].set_xticks(ticks, short_names(features, ticks, _LONGEST_OF_THREE), size=9)
    first, *_, last = panels[-1].get_xticklabels()
    first.set_horizontalalignment("left")
    last.set_horizontalalignment("right")
    panels[-1].set_xlabel("Feature")
