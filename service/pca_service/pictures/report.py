"""A model, and optionally some rows, as one HTML page that fetches nothing."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import jinja2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.limits import ControlLimits
from pca_core.loadings import describe
from pca_core.model import Model
from pca_core.outliers import Outliers
from pca_core.rules import quick_answers, recommend
from pca_core.spectrum import DEFAULT_VARIANCE
from pca_service.pictures.biplot import MOST_ARROWS, Points, draw_biplot
from pca_service.pictures.canvas import BLUE, render
from pca_service.pictures.colouring import colour_rows
from pca_service.pictures.outlier_chart import draw_outlier_chart, multiples_of_limits
from pca_service.pictures.profiles import draw_profiles
from pca_service.pictures.scree import draw_scree
from pca_service.pictures.text import counted, percent, short, short_names
from pca_service.tables.values import Value

_MOST_COMPONENTS = 6
_MOST_FEATURES = 30
_STRONGEST_FEATURES = 18  # are listed in place of more, shared out among the components
_MOST_POINTS = 1500
_MOST_LISTED, _LISTED_AT_FIRST = 100, 10


@dataclass(frozen=True, eq=False)
class ReportRows:
    at: NDArray[np.intp]
    """Where the n rows to be shown stood in their table."""
    scores: Array
    """(n, 2), or (n, 1) at rank 1"""
    outliers: Outliers
    is_filled: NDArray[np.bool]
    left_out: int
    """How many of the table's rows are not among them, for their gaps."""
    missing: str
    labels: Sequence[object] | None
    """Of every row of the table, as `colors` are."""
    color_by: str | None
    colors: Sequence[Value]
    limits: ControlLimits
    outlier_k: int
    confidence: float


@dataclass(frozen=True)
class Preparation:
    """What the fit did to its table first. It explains why the model's rows may be fewer than the table's."""

    preprocess: Sequence[str] = ()
    dropped_rows: int = 0
    set_aside_rows: int = 0
    filled_cells: int = 0
    fills: str | None = None


def render_report(
    name: str,
    model: Model,
    features: list[str],
    k: int,
    variance: float | None,
    warnings: list[str],
    rows: ReportRows | None = None,
    preparation: Preparation | None = None,
) -> str:
    """`variance` is the threshold that chose k, if one did."""
    threshold = variance or DEFAULT_VARIANCE
    return _template().render(
        name=name,
        model=model,
        rows=rows,
        k=k,
        warnings=warnings,
        preparation=preparation or Preparation(),
        threshold=threshold,
        recommended=recommend(model.spectrum),
        answers=quick_answers(model.spectrum, threshold),
        scree=_image(lambda figure: draw_scree(figure, model.spectrum, k, variance)),
        **_loadings_section(model, features, k),
        **(_rows_section(model, features, rows) if rows and len(rows.at) else {}),
    )


def _loadings_section(model: Model, features: list[str], k: int) -> dict[str, object]:
    loadings = describe(model, min(k, _MOST_COMPONENTS)).loadings
    sizes = np.abs(loadings)
    section: dict[str, object] = {"loadings": loadings, "largest": sizes.max()}
    listed: Sequence[int] = range(len(features))
    if len(features) > _MOST_FEATURES:
        strongest = np.argsort(-sizes, kind="stable")[:, : _STRONGEST_FEATURES // len(loadings)]
        listed = list(dict.fromkeys(strongest.ravel().tolist()))
        section["profiles"] = _image(lambda figure: draw_profiles(figure, loadings, features))
    return section | {"listed": zip(listed, short_names(features, listed), strict=True)}


def _rows_section(model: Model, features: list[str], rows: ReportRows) -> dict[str, object]:
    count = len(rows.at)
    multiples = multiples_of_limits(rows.outliers, rows.limits)
    flagged = np.flatnonzero(rows.outliers.is_outlier)
    worst_first = np.argsort(-multiples.max(axis=0)[flagged], kind="stable")
    listed = worst_first[:_MOST_LISTED]
    plotted = _thin(count, flagged[listed[:_LISTED_AT_FIRST]])
    charted = _thin(count, flagged[worst_first[:_MOST_POINTS]])
    colouring = colour_rows(rows.colors[row] for row in rows.at.tolist()) if rows.colors else None
    colours = [colouring.of(rows.colors[row]) if colouring else BLUE for row in rows.at[plotted]]
    points = Points(rows.scores[plotted], rows.at[plotted], colours, rows.is_filled[plotted])
    causes = [[feature for feature in row if feature >= 0] for row in rows.outliers.blamed[listed].tolist()]
    blamed = sorted(set().union(*causes))
    return {
        "colouring": colouring,
        "most_arrows": MOST_ARROWS,
        "plotted": len(plotted),
        "charted": len(charted),
        "flagged": len(flagged),
        "worst": list(zip(flagged[listed].tolist(), causes, strict=True)),
        "at_first": _LISTED_AT_FIRST,
        "blamed_names": dict(zip(blamed, short_names(features, blamed, 24), strict=True)),
        "biplot": _image(lambda figure: draw_biplot(figure, model, features, points)),
        "chart": _image(lambda figure: draw_outlier_chart(figure, multiples[:, charted], rows.at[charted])),
    }


def _thin(count: int, keep: NDArray[np.intp]) -> NDArray[np.intp]:
    """Positions of the rows to draw. Seeded but random: every nth row could fall in step with a cycle."""
    return np.union1d(keep, np.random.default_rng(0).choice(count, min(count, _MOST_POINTS), replace=False))


def _image(draw: Callable[[Figure], None]) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(render(draw)).decode()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pca_service.pictures", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(short=short, short_names=short_names, percent=percent, counted=counted)
    return environment.get_template("report.html")
