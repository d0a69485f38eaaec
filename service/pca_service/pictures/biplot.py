"""The biplot: rows as points on the first two components, and features as arrows."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.loadings import describe
from pca_core.model import Model
from pca_service.pictures.canvas import GREY, INK, SLATE
from pca_service.pictures.placement import nearest_in_box, place_labels
from pca_service.pictures.text import percent, short_names

MOST_ARROWS = 12
_LONGEST_NAME = 20
_FONT_SIZE, _LINE_HEIGHT, _LABEL_MARGIN = 9, 11, 4  # in points
_ARROW_REACH = 0.85  # of the way to the edge, which leaves room for an arrow's head
_ZOOM_STEP = 1.12


@dataclass(frozen=True, eq=False)
class Points:
    scores: Array
    """(n, 2), or (n, 1) at rank 1"""
    at: NDArray[np.intp]
    """Where each row stood in its table: at rank 1 there is no other second axis."""
    colours: list[str]
    hollow: NDArray[np.bool]


def draw_biplot(figure: Figure, model: Model, features: list[str], points: Points) -> None:
    axes, scores = figure.subplots(), points.scores
    names = [f"PC{i + 1} ({percent(share)} of the variance)" for i, share in enumerate(model.spectrum.ratios[:2])]
    x, y = (points.at, scores[:, 0]) if model.rank == 1 else scores.T
    area = float(np.clip(6000 / len(scores), 7, 30))
    faces = np.where(points.hollow, "white", points.colours).tolist()
    rims = (0.8 * points.hollow).tolist()
    axes.scatter(x, y, area, faces, edgecolors=points.colours, linewidths=rims, alpha=0.8, gid="rows")
    axes.ticklabel_format(scilimits=(-2, 4))  # longer ticks would push the axis's name off the figure
    if model.rank == 1:
        axes.set(xlabel="Row", ylabel=names[0])
        axes.locator_params("x", integer=True, min_n_ticks=1, nbins=6)
        return
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.locator_params(nbins=6)
    axes.grid(visible=False)
    for line in (axes.axhline, axes.axvline):
        line(0, color=GREY, lw=0.6, zorder=0)
    # Both axes get the same scale, in units for each point of the figure, so that distances and angles can be trusted.
    plot = np.array(axes.bbox.size) * 72 / figure.dpi
    scale = 2 * max(1.08 * (np.abs(scores) / plot).max(), np.sqrt(model.eigenvalues[0]) / plot[0])
    loadings = describe(model, 2).loadings.T
    chosen = _telling(loadings)
    tips = loadings[chosen] * (_ARROW_REACH * scale / 2 / (np.abs(loadings[chosen]) / plot).max())
    labels = short_names(features, chosen, _LONGEST_NAME)
    sizes = np.array([[_width(label) + _LABEL_MARGIN, _LINE_HEIGHT] for label in labels])
    radius = np.sqrt(area) / 2
    while (centres := place_labels(plot, scores / scale + plot / 2, radius, tips / scale + plot / 2, sizes)) is None:
        scale *= _ZOOM_STEP
    right, top = plot / 2 * scale
    axes.set(xlim=(-right, right), ylim=(-top, top))
    for label, tip, centre, size in zip(labels, tips, (centres - plot / 2) * scale, sizes * scale, strict=True):
        _draw_arrow(axes, label, tip, centre, size)


def _telling(loadings: Array) -> NDArray[np.intp]:
    """The features that get an arrow, longest first."""
    lengths = np.hypot(*loadings.T)
    chosen = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    if len(chosen) <= MOST_ARROWS:
        return chosen
    # The longest in each direction, as a spectrum's longest all point one way.
    turns = np.arctan2(*loadings[chosen].T) / (2 * np.pi) % 1
    return np.asarray(chosen[np.sort(np.unique((turns * MOST_ARROWS).astype(int) % MOST_ARROWS, return_index=True)[1])])


def _width(label: str) -> float:
    return text_to_path.get_text_width_height_descent(label, FontProperties(size=_FONT_SIZE), ismath=False)[0]


def _draw_arrow(axes: Axes, label: str, tip: Array, centre: Array, size: Array) -> None:
    stroke = {"arrowstyle": "-|>", "color": INK, "lw": 0.9, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tuple(tip), (0, 0), arrowprops=stroke)
    axes.plot(*zip(tip, nearest_in_box(tip, centre, size), strict=True), color=SLATE, lw=0.8, ls=(0, (1.5, 1.2)))
    axes.annotate(label, tuple(centre), size=_FONT_SIZE, ha="center", va="center")
