"""Finding room for arrows' labels where they cover nothing. Lengths are in points, from a plot's lower left corner."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array

_CELL = 2.0  # the side of a square of the grid on which room is kept track of
_CLEARANCE = 6.0  # around a tip, so that a line shows which of several close tips a label belongs to
_STEPS = np.linspace(0, 1, 100)[:, None]  # along a line, and close enough to miss no square of an arrow
_MOST_TRIED = 200  # places for a label: all the best, and ever fewer of the worse
_MOST_ORDERS = 4
_GOOD_ENOUGH = 80  # the cost of a label some three lines of text from its tip
_MISLEADING = 200  # the cost of a line through another label, or of lying far closer to another arrow's tip

Grid = NDArray[np.bool]


class _Layout(NamedTuple):
    centres: Array
    costs: Array
    """How badly each label is placed, as a length of line."""


def place_labels(plot: Array, dots: Array, radius: float, tips: Array, sizes: Array) -> Array | None:
    """The centre of a box of each of these (width, height) `sizes`, near its tip, or None if one finds no room.

    No box covers a dot, another box, or an arrow from the plot's centre to a tip.
    """
    taken = np.zeros((plot // _CELL).astype(int), bool)
    for dot in dots:
        taken[_squares(dot - radius, dot + radius)] = True
    for tip in tips:
        taken[_squares(tip - _CLEARANCE, tip + _CLEARANCE)] = taken[_along(plot / 2, tip, taken.shape)] = True
    order, layouts = list(range(len(tips))), []
    for _ in range(_MOST_ORDERS):
        if (layout := _place_in_order(order, taken.copy(), plot / 2, tips, sizes)) is None:
            break
        layouts.append(layout)
        worst = int(layout.costs.argmax())
        if layout.costs[worst] < _GOOD_ENOUGH or worst == order[0]:
            break
        order.sort(key=lambda label: label != worst)  # it chooses first next time
    return min(layouts, key=lambda layout: layout.costs.sum()).centres if layouts else None


def _place_in_order(order: list[int], taken: Grid, origin: Array, tips: Array, sizes: Array) -> _Layout | None:
    layout, labelled = _Layout(np.zeros_like(tips), np.zeros(len(tips))), np.zeros_like(taken)
    for label in order:
        tip, size = tips[label], sizes[label]
        if not len(free := _free_centres(taken, size)):
            return None
        ends = nearest_in_box(tip, free, size)
        heading = (tip - origin) / max(np.hypot(*(tip - origin)), _CELL)  # an arrow may be too short to have one
        # A line that turns back would run along the arrows, so one that goes on ahead may be three times as long.
        costs = 2 * np.hypot(*(ends - tip).T) - (ends - tip) @ heading
        costs += np.hypot(*(free - tip - heading * size / 2).T) / 4  # among equals, the box straight ahead
        tried = np.argsort(costs)[np.geomspace(1, len(costs), _MOST_TRIED).astype(int) - 1]
        crosses = labelled[_along(tip, ends[tried, None], taken.shape)].any(axis=1)
        to_tips = np.linalg.norm(nearest_in_box(tips, free[tried, None], size) - tips, axis=2)
        costs[tried] += _MISLEADING * (crosses | (to_tips[:, label] > 2 * to_tips.min(axis=1)))
        best = tried[costs[tried].argmin()]
        box = _squares(free[best] - size / 2, free[best] + size / 2)
        taken[box] = labelled[box] = taken[_along(tip, ends[best], taken.shape)] = True
        layout.centres[label], layout.costs[label] = free[best], costs[best]
    return layout


def nearest_in_box(point: Array, centre: Array, size: Array) -> Array:
    nearest: Array = np.clip(point, centre - size / 2, centre + size / 2)
    return nearest


def _free_centres(taken: Grid, size: Array) -> Array:
    """Every place for a box that holds no taken square, from a summed-area table."""
    wide, high = span = np.ceil(size / _CELL).astype(int)
    sums = np.pad(taken, (1, 0)).cumsum(axis=0).cumsum(axis=1)
    within = sums[wide:, high:] - sums[:-wide, high:] - sums[wide:, :-high] + sums[:-wide, :-high]
    centres: Array = (np.argwhere(within == 0) + span / 2) * _CELL
    return centres


def _squares(low: Array, high: Array) -> tuple[slice, ...]:
    return tuple(slice(max(0, int(a // _CELL)), int(b // _CELL) + 1) for a, b in zip(low, high, strict=True))


def _along(start: Array, end: Array, shape: tuple[int, ...]) -> tuple[NDArray[np.intp], ...]:
    squares = ((start + _STEPS * (end - start)) // _CELL).astype(np.intp)
    return tuple(np.moveaxis(np.minimum(squares, np.subtract(shape, 1)), -1, 0))
