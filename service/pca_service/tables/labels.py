"""Row labels: which column holds them, and gathering them as the rows go by."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from operator import length_hint
from typing import Any

from pca_service.errors import AmbiguousFile
from pca_service.limits import Limits
from pca_service.tables.grid import by_rows
from pca_service.tables.names import Names
from pca_service.tables.role_rules import recognise, suggestive_names
from pca_service.tables.table import CellKind, LazyCells, Piece, Table
from pca_service.tables.tally import text_columns

_is_index = re.compile(r"|index(_level_\d+)?|rownames|\.\.\.1|Unnamed: \d+(\.\d+)?").fullmatch
_is_later_level = re.compile(r"|index_level_\d+|Unnamed: [1-9]\d*").fullmatch
# Columns that may serve are held until the last row shows whose values all differ, so their number is bounded.
_MOST_CANDIDATES = 8
_SAMPLED_ROWS = 8, 1000
_ORDER_OF_PREFERENCE = {"identifier": 0, "text": 1, "date": 1, "row counter": 2}


def label_columns(table: Table, index_column: str | None) -> list[int]:
    """The columns that hold labels whatever their cells are, the one to use first."""
    chosen = []
    if index_column is not None and table.set_aside is None:  # if transposed, that column gave the names
        chosen = Names(table.all_names()).require([index_column], "index_column names")
    if table.names is None:
        return chosen
    names, among = table.names, table.open_to_doubt(range(table.width))
    # A table that has been through pandas twice has two indexes.
    indexes = [j for j in takewhile(lambda j: _is_index(names[j].strip()), range(table.width)) if j in among]
    ids = [j for j in among if names[j].strip() in ("id", "ID", "Id", "iD", "Unnamed: 0")]
    return [*chosen, *table.index_columns, *indexes, *ids]


def candidates(first: Piece, reasons: dict[int, str]) -> Iterator[int]:
    """Which of the columns left out for these reasons may serve as labels, the best first."""
    ranked = sorted((_ORDER_OF_PREFERENCE[why], j) for j, why in reasons.items() if why in _ORDER_OF_PREFERENCE)
    if grid := by_rows(first):
        tops = list(zip(*map(grid.row, range(min(_SAMPLED_ROWS[0], len(first.numbers)))), strict=True))
        ranked = [(rank, j) for rank, j in ranked if _all_differ(tops[j])]
    return (j for _, j in ranked if _start_apart(first.cells(j)))


class Labels:
    """Call `start`, then `add` for each piece, then `all`. If they are not `wanted`, that costs nothing."""

    def __init__(
        self, table: Table, index_column: str | None, limits: Limits, first: Piece | None = None, *, wanted: bool = True
    ) -> None:
        """With the `first` piece of an earlier pass, this one need not read the columns that cannot serve."""
        self._table, self._limits, self._first, self.wanted = table, limits, first, wanted
        self._is_named = index_column is not None and table.set_aside is None
        self.columns = label_columns(table, index_column)
        self._index = None if self._is_named else table.index
        self._levels: Sequence[int] = ()
        """The columns that are the labels whatever they hold: one, or one for each level of a MultiIndex."""
        self._spare: Sequence[int] = ()
        """Failing those, the columns among which to look for one whose values all differ."""
        self._found: dict[int, list[Sequence[object]]] | None = None
        """The cells so far of each column that may serve, the best first. None until the first rows are seen."""
        self._characters: dict[int, int] = {}
        self._count = 0
        self._needed = 0
        """How many labels it would have taken to hold on to a candidate that was given up."""
        self._skipped_line: int | None = None

    def start(self, features: Sequence[int]) -> frozenset[int]:
        """The columns whose cells must be kept as sent, since they may become the labels."""
        if not self.wanted or self._index is not None or not (self.columns or len(features) < self._table.width):
            self._found = {}
            return frozenset()
        self._spare = sorted(set(range(self._table.width)).difference(features, self.columns))
        self._levels = self.columns[:1] if self._is_named else _index_levels(self._table) or self.columns[:1]
        suggestive = suggestive_names(self._table, self._spare)
        if self._first is not None and self._first.bare is None and not self._levels:
            self._spare = sorted({*suggestive, *self._choose(self._first)})
        return frozenset([*self._levels, *suggestive])

    def consulted(self) -> Sequence[int]:
        """The columns that `add` may look at."""
        if self._found is not None:
            return list(self._found)
        is_settled = self._levels and (self._is_named or self._table.name(self._levels[0]))
        return self._levels if is_settled else [*self._levels, *self._spare]

    def add(self, piece: Piece) -> Piece:
        """The piece as results count it: a row of bare separators is a row only if no labels line results up."""
        filled = piece if piece.bare is None else piece.without(piece.bare)
        if self._found is None and len(filled.numbers):
            self._found = {position: [] for position in self._choose(filled)}
        if self._found is not None and not self._found:
            return piece
        if piece.bare is not None and piece.line and self._skipped_line is None:
            self._skipped_line = piece.line(int(piece.bare.argmax()))
        self._count += len(filled.numbers)
        if self._found:
            self._make_room(self._found, self._table.n_rows or self._count)
        for position, parts in (self._found or {}).items():
            cells, size = _for_holding(filled.cells(position))
            parts.append(cells)
            self._characters[position] = self._characters.get(position, 0) + size
        sizes = self._characters.values()
        self._limits.check_text(sum(sizes) if self._levels else min(sizes, default=0))
        return filled

    def choice(self) -> Sequence[int]:
        """The columns that hold the labels, as far as the rows so far can tell."""
        return list(self._found or ())[: len(self._levels) or 1]

    def all(self) -> list[object] | None:
        """A label for each row. That of a MultiIndex is a tuple."""
        if self.wanted and self._index is not None:
            return _from_index(self._index)
        if self._found and len(self._levels) > 1:
            return list(zip(*map(_joined, self._found.values()), strict=True))
        for position, parts in (self._found or {}).items():
            self._limits.check_text(self._characters[position])
            labels = _joined(parts)
            if self._levels or _all_differ(labels):
                return labels
        self._limits.check_labels(self._needed)
        if self._skipped_line is not None:
            raise AmbiguousFile(
                f"Line {self._skipped_line} is nothing but separators, and no column labels the rows. Delete the "
                "line, write NA in its cells if it is a row, or name the labels with index_column."
            )
        return None

    def _make_room(self, found: dict[int, list[Sequence[object]]], rows: int) -> None:
        """The worst candidates give way to the limit, which matters only if all the better ones repeat themselves."""
        while not self._levels and len(found) > 1 and rows * len(found) > self._limits.max_labels:
            self._needed = rows * len(found)
            self._characters.pop(found.popitem()[0], None)
        self._limits.check_labels(rows * len(found))

    def _choose(self, first: Piece) -> Sequence[int]:
        if not self._is_named:  # a sheet whose table starts in column B has an empty column with no name
            self._levels = [j for j in self._levels if self._table.name(j) or not _is_empty(first, j)]
        if self._levels:
            return self._levels
        reasons = dict.fromkeys(text_columns(first, self._spare), "text") | recognise(self._table, first, self._spare)
        return list(islice(candidates(first, reasons), _MOST_CANDIDATES))


def _index_levels(table: Table) -> Sequence[int]:
    """The columns of the index that pandas or R wrote: several, for a MultiIndex."""
    if table.index_columns or not table.names or not _is_index(table.names[0].strip()):
        return table.index_columns
    return range(1 + len(list(takewhile(_is_later_level, table.names[1:]))))


def _for_holding(cells: Sequence[object]) -> tuple[Sequence[object], int]:
    """The cells in their most compact form, and their number of characters."""
    if isinstance(cells, LazyCells) and cells.characters:
        return cells, cells.characters()
    return (listed := list(cells)), sum(map(length_hint, listed))


def _is_empty(piece: Piece, position: int) -> bool:
    return position in piece.columns and bool((piece.columns[position].kinds == CellKind.MISSING).all())


def _start_apart(cells: Sequence[object]) -> bool:
    """Most columns that repeat themselves do so early."""
    return all(_all_differ(cells[:rows]) for rows in _SAMPLED_ROWS)


def _all_differ(cells: Sequence[object]) -> bool:
    return len(set(map(str, cells))) == len(cells)


def _joined(parts: list[Sequence[object]]) -> list[object]:
    return _as_scalars(list(chain.from_iterable(parts)))


def _from_index(index: Sequence[Any]) -> list[object]:
    """In JSON, pandas writes a MultiIndex as equally long lists."""
    if type(index[0]) is list and index[0] and all(type(key) is list and len(key) == len(index[0]) for key in index):
        return list(zip(*map(_as_scalars, zip(*index, strict=True)), strict=True))
    return _as_scalars(index)


def _as_scalars(cells: Sequence[object]) -> list[object]:
    """Whatever a reply cannot carry as it is, such as a list or a 30-digit number, becomes text."""
    if set(map(type, cells)) == {str}:
        return list(cells)
    return [
        cell
        if cell is None or isinstance(cell, str | float) or (isinstance(cell, int) and -(2**63) <= cell < 2**64)
        else str(cell)
        for cell in cells
    ]
