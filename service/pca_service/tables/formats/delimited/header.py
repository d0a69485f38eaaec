"""The rules for a file's top: which rows are a title, which is the header, and which are not yet data."""

import re
from collections.abc import Callable, Collection
from itertools import takewhile

from pca_service.errors import AmbiguousFile, quote_some
from pca_service.suggestions import suggest
from pca_service.tables.cells import looks_like_date
from pca_service.tables.formats.delimited.sample import (
    SAMPLE_COLUMNS,
    Row,
    column,
    counts_up,
    filled_width,
    holds_numbers,
    is_boolean,
    is_number,
    is_text,
    is_unlike,
    numeric,
    values,
)

# Survey exports and economic databases put up to this many rows of notes under the header.
_MOST_NOTE_ROWS = 3
# With fewer rows and columns than these, whole numbers above fractions are chance.
_ROWS_FOR_CODES, _COLUMNS_FOR_CODES = 10, 4
# A title and its notes, such as a unit at the far right, fill at most one cell in this many.
_SPARSE_TITLE = 3
_GCT_VERSION = "#1.2"  # a gene table's first line. Its second gives the table's size.
_names_labels = re.compile(r"|id|index|name|sample|label|gene|country|date|time", re.IGNORECASE).fullmatch


def count_title_rows(rows: list[Row], gaps: list[bool]) -> int:
    """`gaps` says which rows a blank line follows."""
    filled = [[cell for cell in row if cell] for row in rows]
    if filled[0] == [_GCT_VERSION] and len(rows) > 2 and len(filled[1]) == 2 and all(map(str.isdigit, filled[1])):
        return 2
    data_rows = (i for i, gap in enumerate(gaps) if _is_data(filled[i], filled[i - 1] if i else [], gap))
    first_data = next(data_rows, len(rows))
    for notes in range(_MOST_NOTE_ROWS + 1):  # the numbers may start some rows under the header
        for count in range(1, min(first_data + 1, len(rows) - 1 - notes)):
            top, below = filled[count], filled[count + 1 + notes]
            is_table = len(top) >= max(2, len(below) - 1) and any(map(is_number, below))
            if is_table and _is_title(rows[count - 1], top, below, gaps[count - 1], gaps[count]):
                return count
    return 0


def _is_data(row: Row, above: Row, has_gap: bool) -> bool:
    """Mostly numbers, unless it is a lone year set apart; or some numbers, in a row as wide as the one above."""
    numbers = len(numeric(row))
    return (2 * numbers > len(row) and (len(row) > 1 or not has_gap)) or (numbers > 0 and len(row) == len(above) > 1)


def _is_title(row: Row, top: Row, below: Row, has_gap: bool, top_has_gap: bool) -> bool:
    """A comment, a lone cell, a few notes over a wide table, or a row that a blank line sets apart from the names."""
    title = [cell for cell in row if cell]
    is_sparse = _SPARSE_TITLE * len(title) <= len(top)
    if not (has_gap or is_sparse or len(title) == 1 or title[0].startswith("#")):
        return False
    if title[0][0] == top[0][0] == "#" and len(title) == len(top) == len(below):
        return False  # names above their units, as in NOAA's and QIIME's files
    has_names = all(map(is_text, top)) or (is_text(top[0]) and counts_up(top, [below]))
    if title[0].startswith("#") and (has_names or len(title) != len(top)):
        return True
    if len(title) == 1 and row[0]:
        return has_names or has_gap
    if is_sparse and row[0] and all(map(is_text, top)):
        return True
    # A row as wide as the table is its header, unless it reads as prose and only it is followed by a gap.
    is_header = len(title) == len(top) and (top_has_gap or not any(" " in cell for cell in title))
    return has_gap and has_names and not is_header


def is_header(first: Row, below: list[Row], line: int, markers: Collection[str]) -> bool:
    """Text above numbers makes a header, and numbers like those below make data. In between, ask."""
    numbers = numeric(first)
    text = [j for j, cell in enumerate(first) if is_text(cell) and cell not in markers]
    if text and not numbers and not any(map(is_boolean, first)):
        return True
    above_numbers = [j for j in text if holds_numbers(below, j)]
    if not numbers:
        return bool(above_numbers)
    if len(above_numbers) > len(numbers) or _has_corner(first, below):
        return True
    if not above_numbers and any(first[j] in column(below, j) for j in text):
        return False
    # Two of these signs make a header, and none makes data.
    signs = counts_up(first, below), bool(text) and is_unlike(first, below), bool(above_numbers)
    if sum(signs) == 1:
        raise AmbiguousFile(
            f"Line {line} ({quote_some(first, 4)}) could be column names or data. Give header=true or header=false.",
            suggestions=suggest("header", True, False),
        )
    return any(signs)


def _has_corner(first: Row, below: list[Row]) -> bool:
    """The first cell is empty or a word such as `sample`, and labels run down from it."""
    if not (below and _names_labels(first[0]) and all(column(below, 0))):
        return False
    return bool(first[0]) or _are_labels(column(below, 0)) or counts_up(first, below)


def _are_labels(cells: list[str]) -> bool:
    counters = ([str(start + i) for i in range(len(cells))] for start in (0, 1))
    return all(map(is_text, cells)) or (len(cells) > 2 and cells in counters)


def _has_units(row: Row, below: list[Row]) -> bool:
    """Words, and no number, where the columns hold numbers. One word repeated is more likely a marker."""
    if any(map(is_number, row)):
        return False
    return len({cell for j, cell in enumerate(row) if is_text(cell) and holds_numbers(below, j)}) > 1


def _is_captioned(row: Row, below: list[Row]) -> bool:
    """A caption such as `Transform:`, where the other rows have a date or a plain label."""
    labels = column(below, 0)
    if row[0].endswith(":"):
        return not any(label.endswith(":") for label in labels)
    return is_text(row[0]) and not any(map(str.isdigit, row[0])) and all(map(looks_like_date, labels))


def _has_more_names(row: Row, below: list[Row]) -> bool:
    """Years or wavelengths, with no label beside them."""
    return not row[0] and all(column(below, 0)) and counts_up(row, below) and is_unlike(row, below)


def _has_codes(row: Row, below: list[Row]) -> bool:
    """Whole numbers above fractions, most of them further from their column than it is wide."""
    positions = numeric(row)
    if len(below) < _ROWS_FOR_CODES or len(positions) < _COLUMNS_FOR_CODES:
        return False
    if not all(row[j].isdigit() for j in positions) or not any(codes := values([row[j] for j in positions])):
        return False
    columns = [values(column(below, j)) for j in positions]
    outside = (
        any(x % 1 for x in others) and max(min(others) - code, code - max(others)) > 2 * (max(others) - min(others))
        for code, others in zip(codes, columns, strict=False)
    )
    return 2 * sum(outside) > len(positions)


_NOT_DATA: dict[Callable[[Row, list[Row]], bool], str] = {
    _has_units: "a units row or a second header row",
    _is_captioned: "a row of codes or notes",
    _has_more_names: "a second header row",
}
# Among new rows, one that is merely far from the rest is an outlier, and gets its result.
_NOT_DATA_TO_FIT = _NOT_DATA | {_has_codes: "a row of codes"}


def refuse_notes(rows: list[Row], line: int, header_line: int, markers: Collection[str], *, is_fit: bool) -> None:
    """Refuse rows under the header that are plainly not like the rest. `line` is that of the first."""
    rules = _NOT_DATA_TO_FIT if is_fit else _NOT_DATA
    count = min(_MOST_NOTE_ROWS, len(rows) - 1)
    top = (["" if cell in markers else cell for cell in row[:SAMPLE_COLUMNS]] for row in rows[:count])
    verdicts = (next((name for rule, name in rules.items() if rule(row, rows[count:])), None) for row in top)
    if notes := list(takewhile(bool, verdicts)):
        raise AmbiguousFile(
            f"Line {line} ({quote_some(rows[0], 4)}) looks like {notes[0]}. Give skip_after_header={len(notes)} to "
            f"leave out such rows, skip_rows={header_line} to take the names from that line, or skip_after_header=0 "
            "if it is data.",
            row=0,
            suggestions=suggest("skip_after_header", len(notes), 0) + suggest("skip_rows", header_line),
        )


def refuse_skipped_data(last: Row, below: list[Row], line: int, header_line: int, notes: int) -> None:
    """If what was taken for a title is the caller's header, the `last` row skipped under it is one too many."""
    last = last[:SAMPLE_COLUMNS]
    if numeric(last) and not any(rule(last, below) for rule in _NOT_DATA_TO_FIT):
        raise AmbiguousFile(
            f"Line {header_line} was taken for the header, under a title, so line {line} ({quote_some(last, 4)}) would "
            f"be skipped. Give skip_after_header={notes - 1} if it is data, or skip_rows={header_line - 1} if not.",
            suggestions=suggest("skip_after_header", notes - 1) + suggest("skip_rows", header_line - 1),
        )


def column_names(header: Row, notes: list[Row], below: list[Row], *, may_be_split: bool) -> list[str]:
    """`may_be_split` says that an extra cell in each row could be a number cut at its comma."""
    names = header[: max(map(filled_width, [header, *notes]))]
    while len(names) < len(header) and below and all(map(is_text, column(below, len(names)))):
        names.append("")  # labels at the right, with no name above them
    if _lacks_corner(header, below, may_be_split):
        names.insert(0, "")
    # Columns with no name at the left are the levels of an index.
    levels = next((j for j, name in enumerate(names) if name), 1)
    return [name or (f"x{j + 1}" if j >= levels else "") for j, name in enumerate(names)]


def _lacks_corner(header: Row, below: list[Row], may_be_split: bool) -> bool:
    """R's write.table leaves out the header's cell above the row names, which may be numbers."""
    width, labels = len(header) + 1, column(below, 0)
    if any(len(row) < width for row in below) or max(map(filled_width, below)) != width:
        return False
    if may_be_split:
        return len(below) > 1 and _are_labels(labels)
    return len(set(labels)) == len(labels) and all(is_text(label) or label.isdigit() for label in labels)
