"""A delimited file as lines, rows and stretches of rows."""

import csv
import io
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pca_service.errors import LimitExceeded, UnreadableBody
from pca_service.suggestions import suggest
from pca_service.tables.body import LONGEST_LINE, Body, line_at

_SKIPPING_BYTES = 1 << 16
_FINISHING_BYTES = 1 << 16  # longer than most lines
# A quote opens a quoted cell only at the cell's start. Elsewhere, as in 5" pipe, it is just a character.
_WHOLE_ROWS = rb'(?:(?:(?: *+"(?:[^"]++|"")*+"|(?! *+"))[^%b]*+[%b])+?(?<=\n))*+'
_CELL_ENDS = b"\n,;\t|"
# A row whose quotes all stand around whole cells. Within a cell a quote is doubled or, by R's write.table, escaped.
_QUOTED_ROW = rb'(?:[^"\n]++|(?<![^%b])"(?:%b)*+"(?![^%b]))*+(?:\n|\Z)'
_DOUBLING, _ESCAPING = rb'[^"]++|""', rb'[^"\\]++|\\"?+'
_TRAILING_SPACES = re.compile(r"(?<! ) ++(?=\r?$)", re.MULTILINE)


def stretches(body: Body, start: int, end: int, size: int, delimiter: str = "") -> Iterator[tuple[int, int, bytes]]:
    """Cut into about `size` bytes of whole rows. Yields start, stop, and bytes from start to stop or beyond."""
    reach = size
    while start < end:
        stop = min(end, start + reach)
        if stop < end and reach > _FINISHING_BYTES:  # bytes that end with their last row need no trimming, which copies
            stop = body.line_end(stop - _FINISHING_BYTES, stop)
        data = _with_doubled_quotes(body.read(start, stop), delimiter)
        length = len(data) if stop == end else last_row_end(data, delimiter)
        if length:
            yield start, start + length, data
            start, reach = start + length, size
        elif reach < LONGEST_LINE and data:
            reach *= 4
        else:
            raise LimitExceeded(f"Line {line_at(body, start)} is longer than {LONGEST_LINE >> 20} MB.")


def _with_doubled_quotes(data: bytes, delimiter: str) -> bytes:
    """Double the escaped quotes of each row that can be read in no other way. No byte changes its place."""
    if b"\\" not in data or b'\\"' not in data:
        return data
    edges = re.escape(_CELL_ENDS + b" \r" + delimiter.encode())
    doubling, escaping = (_QUOTED_ROW % (edges, cell, edges) for cell in (_DOUBLING, _ESCAPING))
    pattern = rb"(?:%b)++|(%b)|.+\n?" % (doubling, escaping)
    return re.sub(pattern, lambda row: row[1].replace(b'\\"', b'""') if row[1] else row[0], data)


def last_row_end(data: bytes, delimiter: str) -> int:
    last, cell_ends = data.rfind(b"\n") + 1, _CELL_ENDS + delimiter.encode()
    if b'"' not in data:
        return last
    codes = np.frombuffer(data, np.uint8, last)
    if quotes_open_cells(codes, np.flatnonzero(codes == ord('"')), cell_ends):
        return last
    whole = re.match(_WHOLE_ROWS % (re.escape(cell_ends), re.escape(cell_ends)), data)
    # A quote that never closes is for the reader to explain.
    return (whole.end() if whole else 0) or (last if len(data) > 2 * csv.field_size_limit() else 0)


def quotes_open_cells(codes: NDArray[np.uint8], quotes: NDArray[np.intp], cell_ends: bytes) -> bool:
    """The usual case, which is quicker to confirm than to parse: quotes pair up, and each pair opens a cell."""
    return len(quotes) % 2 == 0 and set(codes[quotes[::2] - 1].tobytes()) <= set(cell_ends + b'"')


def rows(
    body: Body, start: int, data: bytes, delimiter: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row of `data`, blank ones too, with the number of lines before it. `data` is at `start` in `body`."""
    try:
        text = _with_doubled_quotes(data, delimiter).decode()
    except UnicodeDecodeError as error:
        raise UnreadableBody(
            f"Line {line_at(body, start + error.start)} is not UTF-8. Give encoding=windows-1252, or whichever "
            "charset the file was saved in.",
            suggestions=suggest("encoding", "windows-1252"),
        ) from None
    if delimiter == " ":
        text = _TRAILING_SPACES.sub("", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, skipinitialspace=True, strict=strict)
    before = 0
    try:
        for row in reader:
            yield before, row
            before = reader.line_num
    except csv.Error as error:
        raise UnreadableBody(
            f"The row on line {line_at(body, start) + before} cannot be read ({str(error).partition(' - ')[0]}). "
            "The file may be truncated, or a quote left open."
        ) from None


def is_blank(row: list[str]) -> bool:
    return not any(map(str.strip, row))


def padding(delimiter: str) -> bytes:
    """What a blank line is made of."""
    return b" \t\r\n" + delimiter.encode()


def single_spaced(data: bytes) -> bytes:
    """Lines of cells that are lined up with spaces and tabs, with one space between each two."""
    return b"\n".join(map(b" ".join, map(bytes.split, data.split(b"\n"))))


def after_lines(body: Body, start: int, count: int) -> int:
    for begin, stop, data in stretches(body, start, body.size, _SKIPPING_BYTES) if count else ():
        parts = data[: stop - begin].split(b"\n", count)
        count -= len(parts) - 1
        if not count:
            return stop - len(parts[-1])
    return body.size if count else start
