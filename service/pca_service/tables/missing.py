"""Cells that stand for a missing value: those that `na_values` names, and numbers that look as if they should."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_service.tables.cells import MINUS_SIGNS
from pca_service.tables.grid import CellGrid
from pca_service.tables.table import CellKind, Column, Piece

_TO_PYTHON = str.maketrans("," + MINUS_SIGNS, ".--")
# From this many columns, searching a whole grid at once is quicker than going through their cells.
_MANY_COLUMNS = 32
# The mildest code in common use. -1 and -9 are too often real.
_MILDEST_SENTINEL = -99
# A sentinel is at least this many times as far below zero as any real value of its column.
_ISOLATION = 3
_RELEVANT_BELOW = _MILDEST_SENTINEL / _ISOLATION
# -99, -9999, -999.9, and the -999.25 of well logs.
_is_nines = re.compile(r"-9{2,}(\.9+|\.25)?").fullmatch


def mark_missing(piece: Piece, na_values: Sequence[str], positions: Iterable[int]) -> Piece:
    """A copy in which the markers are missing: as numbers however written, or as text in the columns given."""
    is_marker = np.isin(piece.numbers, as_numbers(na_values))
    numbers, words = np.where(is_marker, np.nan, piece.numbers), set(na_values)
    if not (wanted := [position for position in positions if position in piece.columns]):
        return replace(piece, numbers=numbers)
    if isinstance(grid := piece.columns, CellGrid) and len(wanted) >= _MANY_COLUMNS:
        is_marker |= grid.find(words) & (grid.kinds >= CellKind.MISSPELT.value)
        kinds = np.where(is_marker, np.uint8(CellKind.MISSING), grid.kinds)
        return replace(piece, numbers=numbers, columns=replace(grid, kinds=kinds))
    columns = dict(piece.columns)
    for position in wanted:
        cells, kinds = list(columns[position].cells), columns[position].kinds.copy()
        odd = np.flatnonzero(kinds >= CellKind.MISSPELT).tolist()
        marked = [row for row in odd if str(cells[row]).strip() in words]
        for row in [*marked, *np.flatnonzero(is_marker[:, position]).tolist()]:
            cells[row], kinds[row] = None, CellKind.MISSING
        columns[position] = Column(cells, kinds)
    return replace(piece, numbers=numbers, columns=columns)


@np.errstate(over="ignore")
def as_numbers(markers: Sequence[str]) -> list[float]:
    numbers = []
    for marker in markers:
        with contextlib.suppress(ValueError):
            number = float(marker.translate(_TO_PYTHON))
            numbers += [number, float(np.float32(number))]  # -999.9 is another number in a float32 column
    return numbers


def are_gaps(values: NDArray[np.floating[Any]], na_values: Sequence[str]) -> NDArray[np.bool]:
    found: NDArray[np.bool] = np.isnan(values) | np.isin(values, as_numbers(na_values))
    return found


def lowest_two(matrix: Array, least: float) -> Array | None:
    """(2, width): each column's two lowest values, as far as they matter to `find_sentinels`, or else 0.

    `least` is the matrix's minimum, which may be NaN.
    """
    if least >= _RELEVANT_BELOW:
        return None
    lowest = np.fmin.reduce(matrix, axis=0, initial=0)
    second = np.zeros_like(lowest)
    # Only a value of few digits can be a code, and only then does the next one matter.
    if (round_ones := np.flatnonzero((lowest <= _MILDEST_SENTINEL) & _has_two_decimals(lowest))).size:
        columns = matrix[:, round_ones]
        second[round_ones] = np.min(columns, axis=0, where=columns > lowest[round_ones], initial=0)
    return np.array([lowest, second])


def merge_lowest(one: Array | None, other: Array | None) -> Array | None:
    if one is None or other is None:
        return other if one is None else one
    both = np.concatenate([one, other])
    lowest = both.min(axis=0)
    return np.array([lowest, np.min(both, axis=0, where=both > lowest, initial=0)])


def find_sentinels(lowest: Array | None, positions: Sequence[int]) -> dict[int, str]:
    """The columns whose lowest value looks like a code for missing, each with that value as na_values takes it."""
    if lowest is None:
        return {}
    low, second = lowest[:, positions]
    isolated = (low <= _MILDEST_SENTINEL) & (second > low / _ISOLATION) & _has_two_decimals(low) & np.isfinite(low)
    # Any whole number is suspect if it is the one deeply negative value of several columns.
    alone = isolated & (second >= _RELEVANT_BELOW) & (low == np.round(low))
    values, counts = np.unique(low[alone], return_counts=True)
    shared = np.isin(low, values[counts > 1])
    written = {i: f"{low[i]:.2f}".rstrip("0").rstrip(".") for i in np.flatnonzero(isolated).tolist()}
    return {positions[i]: text for i, text in written.items() if shared[i] or _is_nines(text)}


@np.errstate(all="ignore")
def _has_two_decimals(values: Array) -> NDArray[np.bool]:
    """At most two, to the precision of float32."""
    matches: NDArray[np.bool] = np.round(values, 2).astype(np.float32) == values.astype(np.float32)
    return matches
