"""The control chart: each row's T² and Q as multiples of their limits."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.limits import ControlLimits
from pca_core.outliers import Outliers
from pca_service.pictures.canvas import BLUE, INK, ORANGE

_HIGHEST = 1e6  # a limit at the level of rounding would otherwise stretch the axis over 30 decades


@np.errstate(over="ignore")
def multiples_of_limits(outliers: Outliers, limits: ControlLimits) -> Array:
    """(2, n) for T² and Q, or (1, n) when Q has no limit."""
    pairs = ((outliers.t2, limits.t2), (outliers.q, limits.q))
    tiny = np.finfo(np.float64).tiny
    return np.array([values / max(limit, tiny) for values, limit in pairs if limit is not None])


def draw_outlier_chart(figure: Figure, multiples: Array, at: NDArray[np.intp]) -> None:
    """`at` says where each row stood in its table."""
    panels = figure.subplots(len(multiples), sharex=True, squeeze=False)[:, 0]
    size = 5 if len(at) < 300 else 2.5
    for axes, name, values in zip(panels, ("T²", "Q"), np.minimum(multiples, _HIGHEST), strict=False):
        for part, colour, group in ((values <= 1, BLUE, "within"), (values > 1, ORANGE, "beyond")):
            style = {"color": colour, "ms": size, "mew": 0, "alpha": 0.8, "gid": f"{name[0]}-{group}"}
            axes.plot(at[part], values[part], "o", clip_on=False, **style)
        axes.axhline(1, color=INK, lw=0.9, ls="--")
        top = max(values.max(), 1) * 1.1
        if top > 10:
            axes.set_yscale("symlog", linthresh=1)
        axes.set(ylabel=f"{name} ÷ its limit", ylim=(0, top))
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}" if value < 1e4 else f"{value / 1e3:g}k")
    panels[-1].set_xlabel("Row")
    panels[-1].locator_params("x", integer=True, min_n_ticks=1, nbins=6)
    panels[-1].xaxis.set_major_formatter("{x:,.0f}")
    figure.align_ylabels()
