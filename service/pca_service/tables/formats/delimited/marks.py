"""Which mark separates a file's cells, and which is its decimal mark."""

import csv
import re
from itertools import islice

from pca_service.errors import AmbiguousFile, quote
from pca_service.suggestions import suggest
from pca_service.tables.body import Body
from pca_service.tables.cells import looks_numeric
from pca_service.tables.formats.delimited import lines

_SAMPLE_LINES = 40
_SAMPLE_LINE_BYTES = 2000
_VOTES = 50
_SPACE_HANDICAP = 1.5
_STRETCH_BYTES = 1 << 18
_MARKED = rb"[-+]?(\d*+[.,]\d++(?:[eE][-+]?\d++)?|\d{1,3}(?:\.\d{3})+,\d++|\d{1,3}(?:,\d{3})+\.\d++)"
_QUOTED_CELL = re.compile(rb'(?<![^\n\t;,| ])"(?:[^"]++|"")*+"(?![^\r\n\t;,| ])')
_has_spaced_number = re.compile(r"[^\s,;|] +[-+]?\.?\d").search
_could_be_thousands = re.compile(r"[1-9]\d{0,2}[.,]\d{3}").fullmatch


def find_delimiter(head: bytes) -> str:
    """The one that splits the most lines, the header among them, and then leaves the most text in numbers."""
    sample = [line[:_SAMPLE_LINE_BYTES].decode(errors="replace").replace("\r", "") for line in _first_lines(head)]
    present = [mark for mark in "\t;,|" if any(mark in line for line in sample)] or [","]
    # Most files show at a glance that a mark splits their header, and leaves numbers in their rows.
    lines_split, in_numbers = _merit([sample[0], sample[len(sample) // 2]], present[0])
    may_be_spaced = not (lines_split == 2 and in_numbers) and any(map(_has_spaced_number, sample))
    if len(present) == 1 and not may_be_spaced:
        return present[0]
    # What stands above a blank line may be a title, whose punctuation means nothing.
    text = "\n".join(line if line.strip(" \t;,|") else "" for line in sample)
    table = text.strip("\n").rpartition("\n\n")[2].split("\n")
    best = max(present, key=lambda mark: _merit(table, mark))
    return " " if may_be_spaced and _is_spaced(table, best) else best


def _first_lines(head: bytes) -> list[bytes]:
    """A quoted cell of several lines becomes one word, or its own punctuation could outvote the file's."""
    top = head.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    if b'"' in head and any(line.count(b'"') % 2 for line in top):
        head = _QUOTED_CELL.sub(lambda cell: b"text" if b"\n" in cell[0] else cell[0], head)
        top = head.split(b"\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    return top


def _merit(table: list[str], delimiter: str) -> tuple[int, int]:
    rows = [row for row in csv.reader(table, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
    return len(rows), sum(len(cell) for row in rows for cell in row if looks_numeric(cell.strip()))


def _is_spaced(table: list[str], rival: str) -> bool:
    """Spaces are in titles, labels and padding too, so they must leave far more in numbers than any other mark."""
    lines_split, in_numbers = _merit(table, rival)
    if in_numbers and lines_split == len(table):
        return False
    # In "1, 2" the comma separates, though "1," would pass for a number.
    cells = [" ".join(word for word in line.split() if not word.endswith(rival)) for line in table]
    lines_spaced, spaced_numbers = _merit(cells, " ")
    # A header of one name may stand over numbers with spaces between their thousands.
    is_one_column = all(looks_numeric(line.strip()) for line in table[1:]) and len(table[0].split()) == 1
    return not is_one_column and lines_spaced >= lines_split and spaced_numbers > _SPACE_HANDICAP * in_numbers


def find_decimal(body: Body, start: int, end: int, delimiter: str) -> str:
    """By the first numbers that show it, however far down they are."""
    edge = rb" \t" if delimiter == " " else re.escape(delimiter.encode())
    if delimiter == ",":  # only a quoted cell can hold a decimal comma, and that is rare enough to look for once
        end = min(end, start + _STRETCH_BYTES)
        if b'"' not in body.read(start, end):
            return "."
        marked = re.compile(rb'[,\n] *(?:"%b"|[-+]?(\d*+\.\d++)(?=[,\r\n]))' % _MARKED)
    else:
        padding = rb'"?' if delimiter == " " else rb'[ "]*+'
        marked = re.compile(rb"[%b\n]%b%b%b(?=[%b\r\n])" % (edge, padding, _MARKED, padding, edge))
    doubtful = None
    for begin, stop, data in lines.stretches(body, start, end, _STRETCH_BYTES):
        votes = []
        matches = marked.finditer(b"\n%b\n" % data[: stop - begin]) if b"," in data or b"." in data else iter(())
        for match in islice(matches, None if doubtful else _VOTES):
            number = match[match.lastindex or 0].decode()
            # Only where semicolons separate cells is a point likely to separate thousands.
            if _could_be_thousands(number) and ("," in number or delimiter == ";"):
                doubtful = doubtful or number
            else:
                votes.append(max(".,", key=number.rfind))
        if votes:
            return max(".,", key=votes.count)
    if doubtful:
        raise AmbiguousFile(
            f"In {quote(doubtful)} the mark could be a decimal mark or a thousands separator. "
            "Say which mark is the decimal one, by giving decimal as '.' or ','.",
            suggestions=suggest("decimal", ".", ","),
        )
    return "."
