"""A piece's odd columns when they may be thousands: one matrix of kinds, and no object for a column until asked."""

from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pca_service.tables.table import CellKind, CellKinds, Column, LazyCells, Piece

# Fetching from one column takes as long as this many cells of a row do.
_CELLS_PER_FETCH = 32


@dataclass(frozen=True, eq=False)
class CellGrid(Mapping[int, Column]):
    kinds: CellKinds
    """(rows, width), of every column."""
    row: Callable[[int], list[object]]
    """The cells as sent, of every column."""
    column: Callable[[int, slice], list[object]]
    find: Callable[[Set[str]], NDArray[np.bool]]
    """(rows, width): which cells are one of these words, spaces aside."""
    nbytes: int
    """The memory that those three hold."""
    positions: frozenset[int] = frozenset()
    """The columns that it offers."""

    def odd_positions(self) -> list[int]:
        return np.flatnonzero(self.kinds.max(axis=0) >= CellKind.BOOLEAN).tolist()

    def with_odd_columns(self) -> "CellGrid":
        return self.including(self.odd_positions())

    def including(self, positions: Collection[int]) -> "CellGrid":
        return replace(self, positions=self.positions.union(positions)) if positions else self

    def __getitem__(self, position: int) -> Column:
        if position not in self.positions:
            raise KeyError(position)
        return Column(LazyCells(len(self.kinds), partial(self.column, position)), self.kinds[:, position])

    def __contains__(self, position: object) -> bool:
        return position in self.positions

    def __iter__(self) -> Iterator[int]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


def by_rows(piece: Piece) -> CellGrid | None:
    """The piece's grid, if so many of its columns are odd that whole rows are the quicker way to their cells."""
    grid = piece.columns
    return grid if isinstance(grid, CellGrid) and _CELLS_PER_FETCH * len(grid) > grid.kinds.shape[1] else None


def odd_cells(piece: Piece, row: int) -> list[object]:
    """One row of the piece's odd columns."""
    if grid := by_rows(piece):
        return list(map(grid.row(row).__getitem__, grid))
    return [column.cells[row] for column in piece.columns.values()]
