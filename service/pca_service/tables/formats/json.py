"""JSON requests. Unlike the other formats they carry options too, so they are read before anything else.

A large `data` is cut into runs of rows. That is faster than one parse, lets other threads in between runs, and
confines the cost of a null or a string to the run that holds it.
"""

import mmap
import re
from codecs import BOM_UTF8
from typing import Any, NamedTuple

import jiter

from pca_core.sparse import Rows
from pca_service.errors import InvalidTable, LimitExceeded, UnreadableBody, quote, shorten
from pca_service.limits import Limits
from pca_service.suggestions import suggest
from pca_service.tables.body import Body, count_byte
from pca_service.tables.formats.json_rows import JsonRows, parse_run
from pca_service.tables.formats.json_sparse import plain_rows
from pca_service.tables.formats.plain_matrix import RUN_BYTES, plain_matrix
from pca_service.tables.table import Table

_LONGEST_RUN = 1 << 24
_DATA_OPENS = re.compile(rb'"data"\s*+:\s*+\[\s*+(?=[\[{])')
_LIST_OPENS = re.compile(rb"\s*+\[\s*+(?=[\[{])")
_SPARSE_OPENS = b'[{"indices"', b'[{"values"'
_PANDAS_ADVICE = 'From pandas, send to_json(orient="split").'
_BETWEEN = {b"[": re.compile(rb"\]\s*+,\s*+(?=\[)"), b"{": re.compile(rb"\}\s*+,\s*+(?=\{)")}


def parse(body: Body, limits: Limits) -> tuple[dict[str, Any], Table | None]:
    """The options in a JSON object, and its table if it has `data`. A bare list stands for `data`."""
    check_size(body.size, limits)
    if body.size > 2 * limits.max_cells and (commas := _count_commas(body)) > 2 * limits.max_cells:
        limits.check("max_cells", commas, "The number of cells")
    rows = JsonRows(limits, body.size)
    envelope = _take_runs(body, rows)
    # What is left becomes Python objects, which take ten times the room of a number in an array.
    most = max(limits.max_cells // 10, RUN_BYTES)
    if len(envelope) > most and envelope.count(b",") + envelope.count(b"[") > most:
        raise LimitExceeded(f"Beside a list of rows in data, the JSON may hold {most:,} values (PCA_MAX_CELLS / 10).")
    try:
        fields = jiter.from_json(envelope, catch_duplicate_keys=True)
    except ValueError as error:
        raise _refusal(error, body, rows.count) from None
    if isinstance(fields, list):
        fields = {"data": fields}
    if not isinstance(fields, dict):
        raise InvalidTable(
            f'The JSON must be a list of rows, or an object such as {{"data": [[1, 2], [3, 5]]}}, not {quote(fields)}.'
        )
    if "data" not in fields:
        if fields and all(isinstance(value, dict) for value in fields.values()):
            raise InvalidTable(f"The JSON is an object of objects, which could be columns or rows. {_PANDAS_ADVICE}")
        return fields, None
    if isinstance(fields.get("schema"), dict):
        raise InvalidTable(f"The JSON has a schema, which is not read. {_PANDAS_ADVICE}")
    data, columns, index = fields.pop("data"), fields.pop("columns", None), fields.pop("index", None)
    if not isinstance(data, list):
        raise InvalidTable(f"data must be a list of rows or of records, not {quote(data)}. {_PANDAS_ADVICE}")
    rows.add(data)
    return fields, rows.table(columns, index)


class AroundData(NamedTuple):
    before: bytes
    data: bytes
    after: bytes

    @property
    def is_sparse(self) -> bool:
        return self.data.startswith(_SPARSE_OPENS)

    def rows(self, width: int, limits: Limits) -> Rows | None:
        """None unless `data` is rows of this width that hold nothing but ordinary numbers."""
        if not self.is_sparse:
            return matrix if (matrix := plain_matrix(self.data)) is not None and matrix.shape[1] == width else None
        try:
            return plain_rows(parse_run(self.data), width, limits)
        except (ValueError, InvalidTable, LimitExceeded):
            return None

    def is_sure(self, width: int, limits: Limits) -> bool:
        return _opens_data(self.before + b"[") and self.rows(width, limits) is not None


def around_data(body: Body) -> AroundData | None:
    """A small document, cut where `data` seems to start and end if it is all numbers, or sparse rows."""
    text = body.read(0, body.size)
    if not (opening := _DATA_OPENS.search(text)):
        return None
    start = text.rindex(b"[", 0, opening.end())
    end = text.find(b"}]", start) + 2 if text.startswith(_SPARSE_OPENS, start) else _end_of_numbers(text, start) + 1
    return AroundData(text[:start], text[start:end], text[end:])


def check_size(size: int, limits: Limits) -> None:
    limits.check("max_json_mb", size, "A JSON body is read into memory, and this one", "Send CSV, npy or Parquet.")


def _take_runs(body: Body, rows: JsonRows) -> bytes:
    """Move as much of `data` as possible into `rows`, and return the document without it."""
    text = body.data
    begin = len(BOM_UTF8) if text[:3] == BOM_UTF8 else 0
    opening = None if text[:1] == b"{" else _LIST_OPENS.match(text, begin)
    if not opening:
        opening = _DATA_OPENS.search(text, 0, _LONGEST_RUN * 4)
        if not opening or not _opens_data(text[begin : opening.end()]):
            return text[begin:]
    head, start = text[begin : opening.end()], opening.end()
    between = _BETWEEN[text[start : start + 1]]
    reach = RUN_BYTES
    while reach < _LONGEST_RUN and (cut := between.search(text, start + reach, start + _LONGEST_RUN)):
        # A run that parses by itself was cut between rows, not inside a string or a nested list.
        run = _bracketed(text, start, cut.start() + 1)
        try:
            if not rows.add_numeric(run):
                rows.add(parse_run(run))
        except ValueError as error:
            if str(error).startswith("trailing characters"):
                break
            if not str(error).startswith("EOF"):
                raise _refusal(error, body, rows.count) from None
            reach = 2 * len(run)
        else:
            start, reach = cut.end(), max(RUN_BYTES, rows.bytes_worth_a_run())
            body.release()
    end = _end_of_numbers(text, start)
    if 0 < end - start < _LONGEST_RUN and rows.add_numeric(_bracketed(text, start, end)):
        start = end
    return head + text[start:]


def _end_of_numbers(text: bytes | mmap.mmap, start: int) -> int:
    """If the rows from `start` on are all numbers, `data` ends at the last bracket before the next key."""
    next_key = text.find(b'"', start)
    return text.rfind(b"]", start, next_key if next_key > 0 else len(text))


def _bracketed(text: bytes | mmap.mmap, start: int, end: int) -> bytes:
    return b"".join((b"[", memoryview(text)[start:end], b"]"))


def _opens_data(head: bytes) -> bool:
    """Whether `head` ends inside the top-level `data`, and not in something that looks like it."""
    try:
        return head.count(b",") < _LONGEST_RUN // 2 and bool(next(reversed(jiter.from_json(head + b"]}"))) == "data")
    except ValueError:
        return False


def _count_commas(body: Body) -> int:
    return sum(count_byte(body.read(start, start + RUN_BYTES), b",") for start in range(0, body.size, RUN_BYTES))


def _refusal(error: ValueError, body: Body, rows_read: int) -> Exception:
    message = str(error)
    if rows_read and body.size > RUN_BYTES:  # the parser saw only part of the body, so its position would mislead
        message = f"{message.rpartition(' at line ')[0]}, after row {rows_read - 1} of data"
    elif rows_read:
        try:
            jiter.from_json(body.read(0, body.size).removeprefix(BOM_UTF8), catch_duplicate_keys=True)
        except ValueError as located:
            message = str(located)
    if message.startswith("Detected duplicate key"):
        return InvalidTable(f"{shorten(message, 150)}. Give each option or column once.")
    if message.startswith("recursion"):
        return InvalidTable("The JSON is nested more than 200 deep. data is a list of rows of plain numbers.")
    advice, suggestions = "For a file, set Content-Type, such as text/csv.", None
    if message.startswith("invalid unicode") or b"\0" in body.read(0, 4):
        advice = "If it is not in UTF-8, give encoding=windows-1252, encoding=utf-16 or the like in the query string."
        suggestions = suggest("encoding", "windows-1252", "utf-16")
    elif message.startswith("trailing characters"):
        advice = "Send JSON Lines as application/x-ndjson, with its line breaks: in curl, use --data-binary."
    return UnreadableBody(f"The body is not valid JSON: {message}. {advice}", suggestions=suggestions)
