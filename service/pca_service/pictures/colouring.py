"""A colour for each row, from a column of categories or of numbers."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from pca_service.pictures.canvas import BLUE, GREY
from pca_service.tables.values import Value

_PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5e3c99", "#7a5c2e")
_OTHER = "#7b8794"
_SHADES = 32


@dataclass(frozen=True)
class Colouring:
    of: Callable[[Value], str]
    legend: list[tuple[str, str, int]]
    """Each entry's name, colour and number of rows."""
    bar: tuple[float, float, list[str]] | None = None
    """The lowest number, the highest, and the shades from one to the other."""


def colour_rows(values: Iterable[Value]) -> Colouring:
    """A scale if most values are numbers and they outnumber the palette, and otherwise categories."""
    counts = Counter(values)
    gaps = [("missing", GREY, counts.pop(None))] if None in counts else []
    numbers = [value for value in counts if isinstance(value, float)]
    words = sum(count for value, count in counts.items() if isinstance(value, str))
    if len(numbers) > len(_PALETTE) and words < counts.total() / 2:
        return _by_size(min(numbers), max(numbers), [("not a number", _OTHER, words)] * bool(words) + gaps)
    commonest = sorted((value for value, _ in counts.most_common(len(_PALETTE))), key=lambda v: (type(v) is str, v))
    palette = dict(zip(commonest, _PALETTE, strict=False))
    legend = [(f"{v:.15g}" if isinstance(v, float) else str(v), colour, counts[v]) for v, colour in palette.items()]
    if rest := counts.total() - sum(counts[value] for value in palette):
        legend.append(("other", _OTHER, rest))
    return Colouring(lambda value: GREY if value is None else palette.get(value, _OTHER), legend + gaps)


def _by_size(low: float, high: float, legend: list[tuple[str, str, int]]) -> Colouring:
    shades = [to_hex(shade) for shade in colormaps["viridis"](np.linspace(0, 0.92, _SHADES))]
    unit = max(-low, high)  # or the range of huge numbers would overflow

    def shade(value: Value) -> str:
        if not isinstance(value, float):
            return GREY if value is None else _OTHER
        return shades[round((value / unit - low / unit) / (high / unit - low / unit) * (_SHADES - 1))]

    return Colouring(shade, legend, (low, high, shades))
