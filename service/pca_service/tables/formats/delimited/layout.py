"""Reading a file's first lines as a person would: separator, decimal mark, title and header."""

import csv
import re
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from pca_service.budget import Budget
from pca_service.errors import AmbiguousFile, InvalidTable, quote, quote_some
from pca_service.schemas.options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.cells import MISSING, Written, looks_numeric
from pca_service.tables.formats.delimited import lines
from pca_service.tables.table import Kind

_BOM = b"\xef\xbb\xbf"
_SAMPLE_BYTES = 1 << 16
_SAMPLE_ROWS = 20
_SAMPLE_COLUMNS = 100
_MARKED = re.compile(r"^ *[-+]?([\d.,]*[.,]\d++(?:e[-+]?\d++)?) *$", re.MULTILINE | re.IGNORECASE)
_COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*").fullmatch


@dataclass(frozen=True)
class Layout:
    delimiter: str
    spelling: Written
    names: list[str] | None
    width: int
    cells_per_line: int
    """More than `width` if lines end in a separator."""
    start: int
    end: int


def detect(body: Body, options: TableOptions, budget: Budget) -> Layout:
    start = lines.after_lines(body, len(_BOM) if body.read(0, 3) == _BOM else 0, options.skip_rows)
    end = _before_footer(body, start, options.delimiter, options.skip_footer or 0)
    head = _head(body, start, end)
    delimiter = options.delimiter or _delimiter(head)
    budget.check_width(max(line.count(delimiter.encode()) for line in head.split(b"\n", _SAMPLE_ROWS)[:-1] or [head]))
    filled = ((line, row) for line, row in lines.rows(body, start, head, delimiter) if not lines.is_blank(row))
    may_have_decimal_commas = delimiter != "," or b'"' in head  # only they call for more evidence
    sample = list(islice(filled, None if may_have_decimal_commas else 2 * _SAMPLE_ROWS))
    del sample[: _title_rows(sample[:_SAMPLE_ROWS])]
    if not sample:
        raise InvalidTable("The file has no rows.")
    first, *rest = (row for _, row in sample)
    line = lines.line_at(body, start) + sample[0][0]
    has_header = _has_header(first, rest[:_SAMPLE_ROWS], line) if options.header is None else options.header
    if has_header and not rest:
        raise InvalidTable(
            "The file has a header but no rows. If you used curl -d @file, which drops line breaks, use --data-binary."
        )
    data = rest if has_header else [first, *rest]
    names = _names(first, rest[:_SAMPLE_ROWS]) if has_header else None
    width = len(names) if names else min(len(first), max(map(_filled_width, data)))
    budget.check_width(width)
    spelling = Written(options.decimal or _decimal(data, delimiter), grouped=options.decimal is not None)
    start = lines.after_lines(body, start, sample[has_header][0])
    return Layout(delimiter, spelling, names, width, max(width, len(data[0])), start, end)


def _head(body: Body, start: int, end: int) -> bytes:
    head = b""
    for begin, stop, data in lines.stretches(body, start, end, _SAMPLE_BYTES):
        head += data[: stop - begin]
        if len(head) > lines.LONGEST_LINE or len(head.split(b"\n", 4)) > 4:
            break
    if (nul := head.find(b"\0")) >= 0:
        raise InvalidTable(
            f"Line {lines.line_at(body, start + nul)} holds a NUL byte, so this is not UTF-8 text. "
            "If it is UTF-16, send Content-Type: text/csv; charset=utf-16."
        )
    return head


def _before_footer(body: Body, start: int, delimiter: str | None, count: int) -> int:
    if not count:
        return body.size
    start = max(start, body.size - lines.LONGEST_LINE)
    tail = body.read(start, body.size)
    end = len(tail)
    while count and end > 0:
        stop, end = end, max(0, tail.rfind(b"\n", 0, end))
        count -= bool(tail[end:stop].strip(b" \t\r\n,;|" + (delimiter or "").encode()))
    return start + end


def _delimiter(head: bytes) -> str:
    """The one that leaves most of the text in cells that are numbers."""
    sample = [line[:2000].decode(errors="replace") for line in head.split(b"\n", 2 * _SAMPLE_ROWS)[: 2 * _SAMPLE_ROWS]]
    present = [mark for mark in "\t;,|" if any(mark in line for line in sample)]
    if len(present) < 2:
        return present[0] if present else ","

    def numeric_text(delimiter: str) -> int:
        rows = csv.reader((line.replace("\r", "") for line in sample), delimiter=delimiter, skipinitialspace=True)
        return sum(len(cell) for row in rows if len(row) > 1 for cell in row if looks_numeric(cell.strip()))

    return max(present, key=numeric_text)


def _title_rows(sample: list[tuple[int, list[str]]]) -> int:
    """How many rows stand above the table. Each is a lone cell or a comment, or a blank line sets them apart."""
    rows = [[cell.strip() for cell in row if cell.strip()] for _, row in sample]
    gaps = [later > earlier + 1 for (earlier, _), (later, _) in pairwise(sample)]
    for count in range(1, len(rows) - 1):
        title, top, below = rows[count - 1 : count + 2]
        if 2 * len(_numeric(title)) > len(title[:_SAMPLE_COLUMNS]) and (len(title) > 1 or not gaps[count - 1]):
            break  # the data has begun
        if count > 1 and _numeric(title) and len(title) == len(rows[count - 2]) > 1:
            break  # likewise, though most of it is text
        if len(top) < max(2, len(below) - 1) or not _numeric(below):
            continue
        has_names = all(map(_is_text, top)) or (_is_text(top[0]) and _reads_as_names(top, _numeric(top), [below]))
        is_lone = (len(title) == 1 and sample[count - 1][1][0].strip()) or (title[0][0] == "#" and has_names)
        # With a blank line after every row, one after a row as wide as the table means nothing.
        is_header = len(title) == len(top) and gaps[count]
        if (is_lone and has_names) or (gaps[count - 1] and (is_lone or (has_names and not is_header))):
            return count
    return 0


def _numeric(row: list[str]) -> list[int]:
    return [j for j, cell in enumerate(row[:_SAMPLE_COLUMNS]) if _is_number(cell)]


def _has_header(first: list[str], below: list[list[str]], line: int) -> bool:
    first = [cell.strip() for cell in first[:_SAMPLE_COLUMNS]]
    numeric = _numeric(first)
    text = [j for j, cell in enumerate(first) if _is_text(cell)]
    if not numeric:
        return bool(text)
    above_numbers = [j for j in text if 2 * sum(j < len(row) and _is_number(row[j]) for row in below) > len(below)]
    is_run = _reads_as_names(first, numeric, below)
    if is_run and (text or not first[0]):
        return True
    if not is_run and not above_numbers:
        return False
    if len(above_numbers) >= len(numeric):
        return True
    raise AmbiguousFile(
        f"Line {line} ({quote_some(first, 4)}) could be column names or data. Give header=true or header=false."
    )


def _reads_as_names(first: list[str], numeric: list[int], below: list[list[str]]) -> bool:
    """Whether the numbers in the first row count up like pandas' 0, 1, 2, years or wavelengths."""
    spellings = Written("."), Written(",")

    def values(row: list[str]) -> list[float]:
        cells = [row[j] for j in numeric if j < len(row)]
        return [number for cell in cells for kind, number in [spellings["," in cell].read(cell)] if kind == Kind.NUMBER]

    def is_run(numbers: list[float], unevenness: float) -> bool:
        steps = sorted(b - a for a, b in pairwise(numbers))
        return bool(steps) and steps[0] * steps[-1] > 0 and 1 / unevenness <= steps[0] / steps[-1] <= unevenness

    numbers = values(first)
    if len(numbers) < 2:
        return False
    if [first[j] for j in numeric] == list(map(str, range(len(numeric)))):
        return not (below and all(is_run(values(row), 1) for row in below))
    years = all(first[j].isdigit() for j in numeric) and min(numbers) >= 1800 and max(numbers) <= 2100
    large = min(numbers) >= 100
    unevenness = 20 if years or (large and len(numbers) >= 6) else 1.25
    if not (years or len(numbers) >= (3 if large else 8)) or not is_run(numbers, unevenness):
        return False
    # Rows of data that also rise, at the same magnitude, show that this is just the first of them.
    alike = [row for row in map(values, below) if is_run(row, 1e9) and 0.5 < row[0] / (numbers[0] or 1) < 2]
    return 2 * len(alike) <= len(below)


def _names(header: list[str], below: list[list[str]]) -> list[str]:
    names = [cell.strip() for cell in header[: _filled_width(header)]]
    while len(names) < len(header) and below and all(_is_text("".join(row[len(names) :][:1])) for row in below):
        names.append("")  # labels at the right, with no name above them
    # R's write.table leaves out the header's cell above the row names.
    if len(below) > 1 and all(_filled_width(row) == len(header) + 1 and _is_text(row[0]) for row in below):
        names.insert(0, "")
    return [name or (f"x{j + 1}" if j else "") for j, name in enumerate(names)]


def _decimal(rows: list[list[str]], delimiter: str) -> str:
    text = "\n".join(islice(chain.from_iterable(rows), 20_000))
    if "," not in text and delimiter != ";":
        return "."
    marked = _MARKED.findall(text)
    sure = [max(".,", key=number.rfind) for number in marked if not _COULD_BE_THOUSANDS(number)]
    if sure:
        return max(".,", key=sure.count)
    # Where commas separate cells, a point is the decimal mark; a quoted comma is then named as a bad cell.
    if marked and delimiter != "," and (delimiter == ";" or any("," in number for number in marked)):
        raise AmbiguousFile(
            f"In {quote(marked[0])} the mark could be a decimal mark or a thousands separator. "
            "Say which mark is the decimal one, by giving decimal as '.' or ','."
        )
    return "."


def _filled_width(row: list[str]) -> int:
    return next((j + 1 for j in reversed(range(len(row))) if row[j].strip()), 0)


def _is_number(cell: str) -> bool:
    return cell.strip() not in MISSING and bool(looks_numeric(cell.strip()))


def _is_text(cell: str) -> bool:
    return cell.strip() not in MISSING and not _is_number(cell) and cell.strip().lower() not in ("true", "false")
