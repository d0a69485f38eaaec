"""The look that all plots share, and the one safe way to draw them."""

import io
import threading
from collections.abc import Callable
from typing import Any, Literal

import matplotlib.style
from matplotlib.figure import Figure

from pca_core.interruption import checkpoint

ImageFormat = Literal["svg", "png"]

INK, SLATE, BLUE, ORANGE, GREY = "#1f2933", "#52606d", "#2b6cb0", "#c8501e", "#b4bdc7"

_STYLE: dict[str, Any] = {
    # Naming the last-resort font stops the warning for each glyph that DejaVu lacks.
    "font.family": ["DejaVu Sans", "sans-serif", "Last Resort High-Efficiency"],
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "text.parse_math": False,  # a column may be named $\bad{$
    "text.color": INK,
    "svg.fonttype": "none",  # text stays text, so the reader's browser supplies every script
    "svg.hashsalt": "pca",  # the same picture gives the same bytes
    "figure.subplot.left": 0.14,
    "figure.subplot.right": 0.97,
    "figure.subplot.bottom": 0.115,
    "figure.subplot.top": 0.95,
    "figure.subplot.hspace": 0.14,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e9edf1",
    "legend.frameon": False,
    **{f"{axis}tick.color": GREY for axis in "xy"},
    **{f"{axis}tick.labelcolor": SLATE for axis in "xy"},
}
# Matplotlib's settings and font caches belong to the whole process.
_DRAWING = threading.Lock()


def render(draw: Callable[[Figure], None], kind: ImageFormat = "svg", width: float = 5.6) -> bytes:
    """The file of what `draw` puts on a figure. The default `width`, in inches, still reads on a phone."""
    file = io.BytesIO()
    with _DRAWING, matplotlib.style.context(["default", _STYLE]):
        checkpoint()  # the wait may have been long; pictures start in the heavy lane, so this never pauses
        figure = Figure(figsize=(width, 4.4))
        draw(figure)
        figure.savefig(file, format=kind, dpi=180, metadata={"Date": None})
    return file.getvalue()
