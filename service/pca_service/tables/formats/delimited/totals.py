"""A spreadsheet's totals row would pass for data, and take over the first component."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pca_core.arrays import Array
from pca_service.errors import AmbiguousFile
from pca_service.suggestions import suggest
from pca_service.tables.grid import odd_cells
from pca_service.tables.table import Piece

_LAST_ROWS = 5
# A labelled total may have been rounded for show. One with no label must add up closely.
_LABELLED_TOLERANCE, _UNLABELLED_TOLERANCE = 0.05, 1e-3
# With fewer rows, small numbers add up by chance: only the last row is suspected, and it takes two columns.
_MANY_ROWS = 20
_COMPARED_ROWS = 100
ROWS_CONSULTED = _LAST_ROWS + _COMPARED_ROWS
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totaal|totale|somme)(:?|\b(?P<more>.{1,20}))", re.I)
_MEAN = re.compile(r"(mean|average|avg|mittelwert|moyenne):?", re.I)
# One of these may be a name, as Max is, but two in the last rows are a summary.
_STATISTIC = re.compile(r"(min(imum)?|max(imum)?|median|mean|average|count|sd|std|std?\.? ?dev|variance):?", re.I)


@dataclass
class Sums:
    """Of each column, over the rows that are more than separators."""

    values: Array = field(default_factory=lambda: np.zeros(1))
    count: int = 0

    def add(self, piece: Piece) -> Piece:
        """Returns the rows that counted."""
        filled = piece if piece.bare is None else piece.without(piece.bare)
        self.values, self.count = _add(self.values, filled.numbers), self.count + len(filled.numbers)
        return filled

    def clear(self) -> None:
        self.values, self.count = np.zeros(1), 0

    @np.errstate(all="ignore")
    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.values + other.values, self.count + other.count)


def refuse_totals(
    pieces: Iterator[Piece], skipped_footer: int, *, even_unlabelled: bool, known: Sums | None = None
) -> Iterator[Piece]:
    """Pass the pieces on, and raise at the end if one of the last rows sums up those above it.

    If the sums of all the rows are `known`, the pieces need hold only the last ROWS_CONSULTED.
    """
    seen = Sums()
    tail: list[tuple[Piece, int]] = []
    for piece in pieces:
        rows = len((filled := seen.add(piece)).numbers)
        tail = [*tail, *((filled, row) for row in range(max(0, rows - _LAST_ROWS), rows))][-_LAST_ROWS:]
        yield piece
    whole = known or seen
    sums, count = whole.values, whole.count
    statistics = 0
    found = None  # the highest such row, so that one skip_footer is enough
    for footer, (piece, row) in enumerate(reversed(tail), 1):
        if not (piece.columns or even_unlabelled) or count - footer < 2:
            break
        sums = _less(sums, piece.numbers[row])
        by_sums_alone = even_unlabelled and (footer == 1 or count > _MANY_ROWS)
        labels = _labels(piece, row)
        is_statistic = _is_statistic(piece, row, labels)
        statistics += is_statistic
        is_summary = is_statistic and statistics > 1
        if piece.line and (is_summary or _sums_up(piece, row, labels, sums, count - footer, by_sums_alone)):
            skip = skipped_footer + footer
            or_keep = "" if skipped_footer else ", or skip_footer=0 if they are data"
            found = AmbiguousFile(
                f"Line {piece.line(row)} looks like a totals row, not an observation. Give skip_footer={skip} "
                f"to leave out the rows from there on{or_keep}.",
                row=count - footer,
                suggestions=suggest("skip_footer", skip) if skipped_footer else suggest("skip_footer", skip, 0),
            )
    if found:
        raise found


def _labels(piece: Piece, row: int) -> set[str]:
    return set(map(str, odd_cells(piece, row)))


def _is_statistic(piece: Piece, row: int, labels: set[str]) -> bool:
    """By a label that the rows above do not have too, as those of daily minima and maxima would."""
    names = set(filter(_STATISTIC.fullmatch, labels))
    above = range(max(0, row - _COMPARED_ROWS), row)
    return bool(names) and all(names.isdisjoint(_labels(piece, each)) for each in above)


@np.errstate(all="ignore")
def _add(sums: Array, numbers: Array) -> Array:
    ones = np.ones(len(numbers))
    added: Array = ones @ numbers
    if (gaps := np.isnan(added)).any():
        added[gaps] = 0
        gaps &= ~np.isnan(np.fmin.reduce(numbers, axis=0))  # a column of text has nothing to add
        with_gaps = numbers if gaps.all() else numbers[:, gaps]
        added[gaps] = ones @ np.where(np.isnan(with_gaps), 0, with_gaps)  # several times quicker than nansum
    return sums + added


@np.errstate(all="ignore")
def _less(sums: Array, row: Array) -> Array:
    return np.where(np.isnan(row), sums, sums - row)


@np.errstate(all="ignore")
def _sums_up(piece: Piece, row: int, labels: set[str], sums: Array, count: int, by_sums_alone: bool) -> bool:
    """`sums` are of the `count` rows above this one."""
    values = piece.numbers[row]

    def most_match(expected: Array, tolerance: float, least: int = 1) -> bool:
        matches = np.abs(values - expected) < tolerance * np.abs(expected)
        # A sum that is also one of its terms, as in a column of zeros and a one, shows nothing.
        above = piece.numbers[max(0, row - _COMPARED_ROWS) : row]
        found = np.count_nonzero(matches.any() and matches & (above != values).all(0))
        return bool(found >= least and 2 * found > np.count_nonzero(np.abs(values) + np.abs(sums) > 0))

    for label in labels:
        if (total := _TOTAL.fullmatch(label)) and (not total["more"] or most_match(sums, _LABELLED_TOLERANCE)):
            return True
        if _MEAN.fullmatch(label) and most_match(sums / count, _LABELLED_TOLERANCE):
            return True
    return by_sums_alone and count > 2 and most_match(sums, _UNLABELLED_TOLERANCE, 2 if count < _MANY_ROWS else 1)
