"""What a pass over a table learns of each column. Tallies of pieces add up."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.sparse import SparseRows
from pca_service.tables.cells import hides_number
from pca_service.tables.grid import CellGrid, by_rows
from pca_service.tables.missing import are_gaps, lowest_two, mark_missing, merge_lowest
from pca_service.tables.table import CellKind, CellKinds, Column, Piece, Table
from pca_service.tables.vectors import StrayCell, vector_lengths

# A column of numbers may have this many different words for a gap, such as ND and <LOD. Prose has more.
_MOST_MARKERS = 3
_SAMPLED_WORDS = 32

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Tally:
    counts: Counts
    """(kinds, width): how many cells of each kind."""
    words: dict[int, frozenset[str]] = field(default_factory=dict)
    """A sample of each column's text, just large enough to tell a marker from prose."""
    lowest: Array | None = None
    """For finding sentinels."""
    vectors: dict[int, int] = field(default_factory=dict)
    """The length of the first vector in each column that has one, but has not been spread."""

    @classmethod
    def none(cls, width: int) -> "Tally":
        return cls(np.zeros((len(CellKind), width), np.int64))

    @classmethod
    def of(cls, piece: Piece, na_values: Sequence[str] = ()) -> "Tally":
        if na_values:
            piece = mark_missing(piece, na_values, piece.columns)
        if grid := by_rows(piece):
            return cls._of_grid(grid, piece.numbers)
        rows, width = piece.numbers.shape
        counts, words, least = cls.none(width).counts, {}, piece.numbers.min()
        if np.isnan(least):
            counts[CellKind.MISSING] = np.count_nonzero(np.isnan(piece.numbers), axis=0)
            least = np.fmin.reduce(piece.numbers, axis=None)
        counts[CellKind.NUMBER] = rows - counts[CellKind.MISSING]
        for position, column in piece.columns.items():
            counts[:, position] = _count(column)
        for position in np.flatnonzero(counts[CellKind.TEXT]).tolist():
            words[position] = _sample_words(piece.columns[position], is_mixed=counts[CellKind.NUMBER, position] > 0)
        return cls(counts, words, lowest_two(piece.numbers, least), _vectors(piece.columns, counts))

    @classmethod
    def _of_grid(cls, grid: CellGrid, numbers: Array) -> "Tally":
        """The same, with next to no work for each column of words."""
        counts = _count_all(grid.kinds)
        is_plain = (grid.kinds[0] == CellKind.TEXT) & (counts[CellKind.NUMBER] == 0)
        top = list(compress(grid.row(0), is_plain.tolist()))
        samples = {word: frozenset([str(word)]) for word in set(top)}
        words = dict(zip(np.flatnonzero(is_plain).tolist(), map(samples.__getitem__, top), strict=True))
        for position in np.flatnonzero((counts[CellKind.TEXT] > 0) & ~is_plain).tolist():
            words[position] = _sample_words(grid[position], is_mixed=counts[CellKind.NUMBER, position] > 0)
        return cls(counts, words, lowest_two(numbers, np.fmin.reduce(numbers, axis=None)), _vectors(grid, counts))

    @classmethod
    def of_matrix(cls, table: Table, na_values: Sequence[str] = ()) -> "Tally":
        """For a table whose `matrix` is sparse, or else has no gaps among its features."""
        counts, words = cls.none(table.width).counts, {}
        if isinstance(rows := table.matrix, SparseRows) and (na_values or rows.has_gaps):
            is_gap = are_gaps(rows.values, na_values)
            counts[CellKind.MISSING] = np.bincount(rows.columns[is_gap], minlength=table.width)
        counts[CellKind.NUMBER] = (table.n_rows or 0) - counts[CellKind.MISSING]
        for position, column in (table.beside or {}).items():
            counts[:, position] = _count(column)
            if counts[CellKind.TEXT, position]:
                words[position] = _sample_words(column, is_mixed=False)
        return cls(counts, words)

    def __add__(self, other: "Tally") -> "Tally":
        words = other.words | self.words
        words |= {j: _few(seen | words[j]) for j, seen in other.words.items() if not seen <= words[j]}
        lowest = merge_lowest(self.lowest, other.lowest)
        return Tally(self.counts + other.counts, words, lowest, other.vectors | self.vectors)

    def rearranged(self, sources: Sequence[int | None]) -> "Tally":
        """The counts and words, as `Piece.rearranged` would have them."""
        counts = self.counts[:, [source or 0 for source in sources]]
        is_absent = [source is None for source in sources]
        counts[:, is_absent] = 0
        counts[CellKind.MISSING, is_absent] = self.counts[:, 0].sum()
        return Tally(counts, {j: self.words[s] for j, s in enumerate(sources) if s is not None and s in self.words})

    def late_vectors(self) -> dict[int, int]:
        """The columns that turn out to hold vectors, though the first rows did not show it, each with their length."""
        is_taken = (self.counts[CellKind.NUMBER] > 0) | _is_text(self.counts)
        return {position: length for position, length in self.vectors.items() if not is_taken[position]}

    def empty(self) -> list[int]:
        return np.flatnonzero(self.counts.sum(axis=0) == self.counts[CellKind.MISSING]).tolist()

    def text(self) -> list[int]:
        """Numbers among one or two repeated words are measurements, not text. So are those among `<0.01` and such."""
        is_text = _is_text(self.counts)
        for position in np.flatnonzero(is_text & (self.counts[CellKind.NUMBER] > 1)).tolist():
            is_text[position] = not (self._has_markers(position) or all(map(hides_number, self.words[position])))
        return np.flatnonzero(is_text).tolist()

    def prose(self) -> list[int]:
        """The text that is not a sample with gaps, which may have as few as one number."""
        return [j for j in self.text() if not self.counts[CellKind.NUMBER, j] or len(self.words[j]) > _MOST_MARKERS]

    def _has_markers(self, position: int) -> bool:
        different = len(self.words[position])
        return bool(different <= _MOST_MARKERS and self.counts[CellKind.TEXT, position] > different)


def text_columns(piece: Piece, among: Iterable[int]) -> Iterator[int]:
    if grid := by_rows(piece):
        return filter(_is_text(_count_all(grid.kinds)).item, among)
    return (j for j in among if j in piece.columns and _is_text(_count(piece.columns[j])))


def _is_text(counts: Counts) -> NDArray[np.bool]:
    """Over half the filled cells are."""
    is_text: NDArray[np.bool] = 2 * counts[CellKind.TEXT] > counts.sum(axis=0) - counts[CellKind.MISSING]
    return is_text


def _count(column: Column) -> Counts:
    return np.bincount(column.kinds, minlength=len(CellKind))


def _count_all(kinds: CellKinds) -> Counts:
    return np.array([(kinds == kind.value).sum(axis=0, dtype=np.int32) for kind in CellKind], np.int64)


def _vectors(columns: Mapping[int, Column], counts: Counts) -> dict[int, int]:
    if not columns:
        return {}
    suspects = np.flatnonzero((counts[CellKind.MISSPELT] > 0) & (counts[CellKind.NUMBER] == 0)).tolist()
    firsts = {j: columns[j].cells[int((columns[j].kinds == CellKind.MISSPELT).argmax())] for j in suspects}
    return vector_lengths({j: cell for j, cell in firsts.items() if not isinstance(cell, StrayCell)})


def _sample_words(column: Column, *, is_mixed: bool) -> frozenset[str]:
    """Where there are no numbers, one word from each piece will do."""
    is_text = column.kinds == CellKind.TEXT.value
    if not is_mixed:
        return frozenset([str(column.cells[int(is_text.argmax())])])
    rows = np.flatnonzero(is_text)
    return _few(frozenset(str(column.cells[row]) for row in rows[:: 1 + len(rows) // _SAMPLED_WORDS].tolist()))


def _few(words: frozenset[str]) -> frozenset[str]:
    return words if len(words) <= _MOST_MARKERS + 1 else frozenset(sorted(words)[: _MOST_MARKERS + 1])
