"""Where a file's table starts and ends, and how it is written."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from itertools import islice, pairwise

from pca_core import InvalidOption
from pca_service.errors import EmptyTable, InvalidTable
from pca_service.limits import Limits
from pca_service.schemas.table_options import ColumnOptions, TableOptions
from pca_service.suggestions import suggest
from pca_service.tables.body import LONGEST_LINE, STEP_BYTES, Body, line_at
from pca_service.tables.cells import MISSING, TextCells
from pca_service.tables.formats.delimited import header, lines, marks
from pca_service.tables.formats.delimited.sample import SAMPLE_COLUMNS, Row, filled_width, is_text

_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 20
# However long the lines are, the sample has a header and a few rows to compare it with.
_FEWEST_SAMPLE_LINES = 4


@dataclass(frozen=True)
class Layout:
    delimiter: str
    """A space stands for any run of spaces and tabs."""
    cell_reader: TextCells
    names: list[str] | None
    width: int
    cells_per_line: int
    """More than `width` if lines end in a separator."""
    start: int
    end: int
    skipped_notes: int
    skipped_footer: int
    """What `skip_after_header` and `skip_footer` have left out already, which advice to give them must count too."""
    sample: list[Row]
    """The first rows of data."""
    keeps_bare_rows: bool
    """Whether a line of bare separators counts, as it may among new rows, whose results must line up."""
    gap_words: tuple[str, ...]
    """What this request takes for a missing cell, numbers aside."""

    def is_row(self, cells: list[str]) -> bool:
        if not lines.is_blank(cells):
            return True
        return self.keeps_bare_rows and len(cells) >= self.width


def detect(body: Body, options: TableOptions, limits: Limits) -> Layout:
    is_fit, notes = isinstance(options, ColumnOptions), options.skip_after_header or 0
    if notes and options.header is False:
        raise InvalidOption("skip_after_header needs a header. With header=false, give skip_rows.")
    start = lines.after_lines(body, len(BOM_UTF8) if body.read(0, 3) == BOM_UTF8 else 0, options.skip_rows)
    end = _before_footer(body, start, options.delimiter, options.skip_footer or 0)
    head = _head(body, start, end, _FEWEST_SAMPLE_LINES + notes)
    delimiter = options.delimiter or marks.find_delimiter(head)
    spans, rows, has_title = _sample(body, start, head, delimiter, _SAMPLE_ROWS + notes, limits)
    first_line, markers = line_at(body, start), options.na_values or ()
    header_line = first_line + spans[0].start

    has_header = True if notes else options.header
    if has_header is None:
        has_header = header.is_header(rows[0][:SAMPLE_COLUMNS], rows[1:], header_line, markers)
    skipped = has_header + notes
    if not (data := rows[skipped:]):
        advice = "Give a smaller skip_after_header." if notes else "Check that its line breaks were sent."
        raise EmptyTable(f"The file has a header but no rows. {advice}")
    if has_header and options.skip_after_header is None and not options.transpose:
        header.refuse_notes(data, first_line + spans[1].start, header_line, markers, is_fit=is_fit)
    if has_title and notes:
        header.refuse_skipped_data(rows[notes], data, first_line + spans[notes].start, header_line, notes)

    keeps_bare_rows = not (is_fit or options.transpose)
    data_start = lines.after_lines(body, start, spans[skipped].start)
    end = _before_bare_lines(body, data_start, end, delimiter)
    if has_header:
        is_quoted = body.read(data_start, data_start + 1) == b'"'
        may_be_split = not is_quoted and (delimiter == "," or 1 in (len(data), len(rows[0])))
        names = header.column_names(rows[0], rows[1:skipped], data, may_be_split=may_be_split)
    width = len(names) if has_header else _headerless_width(body, data_start, end, delimiter, data)
    limits.check_width(width)
    if has_header and keeps_bare_rows:  # those right under the header count too
        data_start = lines.after_lines(body, start, spans[skipped - 1].stop)
    decimal = options.decimal or marks.find_decimal(body, data_start, end, delimiter)
    return Layout(
        delimiter=delimiter,
        cell_reader=TextCells(decimal, grouped=options.decimal is not None),
        names=names if has_header else None,
        width=width,
        cells_per_line=max(width, len(data[0])),
        start=data_start,
        end=end,
        skipped_notes=notes,
        skipped_footer=options.skip_footer or 0,
        sample=data,
        keeps_bare_rows=keeps_bare_rows,
        gap_words=(*MISSING, *filter(is_text, markers)),
    )


def _head(body: Body, start: int, end: int, fewest_lines: int) -> bytes:
    head = b""
    for begin, stop, data in lines.stretches(body, start, end, _SAMPLE_BYTES):
        head += data[: stop - begin]
        if len(head) > LONGEST_LINE or len(head.split(b"\n", fewest_lines)) > fewest_lines:
            break
    if (nul := head.find(b"\0")) >= 0:
        raise InvalidTable(
            f"Line {line_at(body, start + nul)} holds a NUL byte, so the charset is not UTF-8. If it is UTF-16, as "
            "from Excel or PowerShell, give encoding=utf-16 (or utf-16-le, for a file with no byte-order mark).",
            suggestions=suggest("encoding", "utf-16", "utf-16-le"),
        )
    return head


def _sample(
    body: Body, start: int, head: bytes, delimiter: str, count: int, limits: Limits
) -> tuple[list[range], list[Row], bool]:
    """The lines, counted from `start`, of the first filled rows under any title; those rows; and if there was one."""
    top = head.split(b"\n", count)[:-1] or [head]
    limits.check_width(max(len(line.split()) if delimiter == " " else line.count(delimiter.encode()) for line in top))
    # A title may misuse quotes. The rows are held to the rules when they are read.
    found = (pair for pair in lines.rows(body, start, head, delimiter, strict=False) if not lines.is_blank(pair[1]))
    if not (sample := list(islice(found, count))):
        raise EmptyTable("The file has no rows.")
    spans = [range(before, before + 1 + "".join(row).count("\n")) for before, row in sample]
    rows = [list(map(str.strip, row)) for _, row in sample]
    gaps = [later.start > earlier.stop for earlier, later in pairwise(spans)]
    titles = header.count_title_rows([row[:SAMPLE_COLUMNS] for row in rows], gaps)
    return spans[titles:], rows[titles:], titles > 0


def _headerless_width(body: Body, start: int, end: int, delimiter: str, sample: list[Row]) -> int:
    """Empty cells at the end are trailing separators only if every line has them."""
    filled, width = max(map(filled_width, sample)), len(sample[0])
    if filled >= width:
        return width
    ending = delimiter.encode() * (width - filled)
    for begin, stop, data in lines.stretches(body, start, end, STEP_BYTES):
        found = data[: stop - begin].translate(None, b' \r"').split(b"\n")
        if not all(line.endswith(ending) for line in found if line):
            return width
    return filled


def _before_footer(body: Body, start: int, delimiter: str | None, count: int) -> int:
    if not count:
        return body.size
    start = max(start, body.size - LONGEST_LINE)
    tail = body.read(start, body.size)
    end = len(tail)
    while count and end > 0:
        stop, end = end, max(0, tail.rfind(b"\n", 0, end))
        count -= bool(tail[end:stop].strip(b" \t\r\n,;|" + (delimiter or "").encode()))
    return start + end


def _before_bare_lines(body: Body, start: int, end: int, delimiter: str) -> int:
    """A sheet often ends in rows of bare separators, which are never rows."""
    filled = end
    while filled > start:
        begin = max(start, filled - _SAMPLE_BYTES)
        block = body.read(begin, filled).rstrip(lines.padding(delimiter))
        filled = begin + len(block)
        if block:
            break
    return body.line_end(filled, end)
