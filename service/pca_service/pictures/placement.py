"""Finding room for arrows' labels where they cover nothing. Lengths are in points, from a plot's lower left corner."""

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array

_CELL = 2.0  # the side of a square of the grid on which room is kept track of
_STEPS = np.linspace(0, 1, 120)[:, None]  # along a line, and close enough to miss no square of an arrow
_MOST_TRIED = 400  # places for a label whose line might avoid the other labels

Grid = NDArray[np.bool]


def place_labels(plot: Array, dots: Array, radius: float, tips: Array, sizes: Array) -> Array | None:
    """The centre of a box of each of these (width, height) `sizes`, near its tip, or None if one finds no room.

    No box covers a dot, another box, or an arrow from the plot's centre to a tip.
    """
    shape = tuple((plot // _CELL).astype(int))
    taken, labelled = np.zeros(shape, bool), np.zeros(shape, bool)
    for dot in np.concatenate([dots, tips]):
        taken[_squares(dot - radius, dot + radius)] = True
    for tip in tips:
        taken[_along(plot / 2, tip, shape)] = True
    centres = []
    for tip, size in zip(tips, sizes, strict=True):
        if not len(free := _free_centres(taken, size)):
            return None
        ends = nearest_in_box(tip, free, size)
        # Of the places that touch the tip, the one straight ahead reads best.
        ahead = tip + (tip - plot / 2) / np.hypot(*(tip - plot / 2)) * size / 2
        nearest = np.argsort(np.hypot(*(ends - tip).T) + np.hypot(*(free - ahead).T) / 4, kind="stable")[:_MOST_TRIED]
        best = nearest[labelled[_along(tip, ends[nearest, None], shape)].any(axis=1).argmin()]
        box = _squares(free[best] - size / 2, free[best] + size / 2)
        taken[box] = labelled[box] = taken[_along(tip, ends[best], shape)] = True
        centres.append(free[best])
    return np.array(centres)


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
