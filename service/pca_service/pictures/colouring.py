"""A colour for each row, from a column of categories or of numbers."""

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from pca_service.pictures.canvas import BLUE, GREY

_PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5e3c99", "#7a5c2e")
_OTHER = "#7b8794"
_SHADES = 32


@dataclass(frozen=True)
class Colouring:
    colours: list[str]
    """One for each row."""
    legend: list[tuple[str, str, int]]
    """Each entry's name, colour and number of rows."""
    bar: tuple[float, float, list[str]] | None = None
    """The lowest number, the highest, and the shades from one to the other."""


def colour_rows(values: list[object]) -> Colouring:
    present = [value for value in values if not _is_missing(value)]
    numbers = [value for value in present if isinstance(value, int | float)]
    if len(numbers) == len(present) and len(set(map(float, numbers))) > len(_PALETTE):
        colouring = _by_size(numbers)
    else:
        colouring = _by_category([str(value) for value in present])
    if len(present) == len(values):
        return colouring
    colours = iter(colouring.colours)
    return Colouring(
        [GREY if _is_missing(value) else next(colours) for value in values],
        [*colouring.legend, ("missing", GREY, len(values) - len(present))],
        colouring.bar,
    )


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and not abs(value) <= sys.float_info.max)


def _by_size(numbers: list[int | float]) -> Colouring:
    shades = [to_hex(shade) for shade in colormaps["viridis"](np.linspace(0, 0.92, _SHADES))]
    sizes = np.array(numbers, dtype=np.float64)
    bounded = sizes / np.abs(sizes).max()  # or the range of huge numbers would overflow
    steps = np.rint((bounded - bounded.min()) / np.ptp(bounded) * (_SHADES - 1)).astype(int)
    return Colouring([shades[step] for step in steps.tolist()], [], (min(numbers), max(numbers), shades))


def _by_category(names: list[str]) -> Colouring:
    counts = Counter(names)
    palette = dict(zip(sorted(name for name, _ in counts.most_common(len(_PALETTE))), _PALETTE, strict=False))
    legend = [(name, colour, counts[name]) for name, colour in palette.items()]
    if rest := len(names) - sum(counts[name] for name in palette):
        legend.append(("other", _OTHER, rest))
    return Colouring([palette.get(name, _OTHER) for name in names], legend)
