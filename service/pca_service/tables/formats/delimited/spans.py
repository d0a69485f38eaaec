"""Spans of a large file's rows, which can be found and read apart from each other."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pca_service.errors import LimitExceeded, UnreadableBody
from pca_service.limits import Limits
from pca_service.tables.body import STEP_BYTES, Body
from pca_service.tables.formats.delimited import lines
from pca_service.tables.formats.delimited.layout import Layout
from pca_service.tables.formats.delimited.reader import Pass, as_table
from pca_service.tables.formats.delimited.totals import Sums, refuse_totals
from pca_service.tables.table import Piece, Table

_QUOTE, _NEWLINE = b'"\n'


@dataclass(frozen=True)
class Count:
    lines: int = 0
    rows: int = 0
    bare: int = 0
    """How many of the rows are nothing but separators."""

    def __add__(self, other: "Count") -> "Count":
        return Count(self.lines + other.lines, self.rows + other.rows, self.bare + other.bare)


@dataclass(frozen=True)
class Span:
    start: int
    stop: int
    within: Count | None = None
    """None if it has not been surveyed."""
    before: Count = Count()


def survey(body: Body, layout: Layout, start: int, goal: int) -> Span | None:
    """The whole rows from `start` up to `goal`, if a row does start there. None if they cannot be made out."""
    count, stop = Count(), start
    try:
        for begin, stop, data in lines.stretches(body, start, goal, STEP_BYTES, layout.delimiter):
            if stop == goal < layout.end:
                stop = begin + lines.last_row_end(data, layout.delimiter)
            count += _count(body, layout, begin, data[: stop - begin])
    except (UnreadableBody, LimitExceeded):
        return None
    return Span(start, stop, count)


def read(body: Body, layout: Layout, span: Span, limits: Limits, sums: Sums) -> Table:
    """A pass leaves its rows' `sums`. Only with those of the whole file can a totals row be told."""

    def pieces(keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        sums.clear()
        for piece in _pieces(body, layout, span, keep, unused):
            sums.add(piece)
            yield piece

    return as_table(layout, pieces, limits, body.size)


def check_ending(body: Body, layout: Layout, last: Span, sums: Sums, *, is_fit: bool) -> None:
    """Refuse a totals row among the file's `last` rows, given the sums of all of them."""
    pieces = _pieces(body, layout, last, frozenset())
    for _ in refuse_totals(pieces, layout.skipped_footer, even_unlabelled=is_fit, known=sums):
        pass


def _pieces(
    body: Body, layout: Layout, span: Span, keep: frozenset[int], unused: Set[int] = frozenset()
) -> Iterator[Piece]:
    body.known_line = span.start, span.before.lines + 1
    return Pass(body, replace(layout, start=span.start, end=span.stop), keep, None, span.before.rows).pieces(unused)


def _count(body: Body, layout: Layout, start: int, data: bytes) -> Count:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE)
    if data.endswith(b"\n") and _has_a_row_on_each_line(data, ends, layout.delimiter):
        return Count(len(ends), len(ends))
    found = (cells for _, cells in lines.rows(body, start, data, layout.delimiter, strict=False))
    bare = [lines.is_blank(cells) for cells in found if layout.is_row(cells)]
    return Count(len(ends), len(bare), sum(bare))


def _has_a_row_on_each_line(data: bytes, ends: NDArray[np.intp], delimiter: str) -> bool:
    """The usual case, which is far quicker to confirm than to parse."""
    codes, mark = np.frombuffer(data, np.uint8), delimiter.encode()
    if b'"' in data:
        quotes = np.flatnonzero(codes == _QUOTE)
        if (np.searchsorted(quotes, ends) % 2).any() or not lines.quotes_open_cells(codes, quotes, mark + b"\n"):
            return False
    fills = (np.arange(256) > ord(" ")) & (np.arange(256) <= ord("~"))
    fills[[_QUOTE, *mark]] = False
    starts = np.append(0, ends[:-1] + 1)
    doubtful = ~(fills[codes[starts]] | fills[codes[np.minimum(starts + 1, ends)]])
    has_filling = re.compile(b"[%b]" % re.escape(bytes(np.flatnonzero(fills).tolist()))).search
    return all(
        has_filling(data, *line) for line in zip(starts[doubtful].tolist(), ends[doubtful].tolist(), strict=True)
    )
