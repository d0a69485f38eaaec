"""Taking off a body's wrappings (gzip, a form, a charset), and telling what format is inside."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from python_multipart.multipart import parse_options_header

from pca_core import InvalidOption
from pca_service.errors import EmptyTable, UnreadableBody, UnsupportedMediaType, quote
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import LONGEST_LINE, STEP_BYTES, Body, Spool
from pca_service.tables.form import Form
from pca_service.tables.formats import (
    DELIMITED,
    FORMATS,
    INPUT_BY_MEDIA_TYPE,
    JSON,
    JSON_LINES,
    NPZ,
    SPARSE_FORMATS,
    Format,
    json,
)
from pca_service.tables.sparse import widened
from pca_service.tables.table import Table
from pca_service.tables.transposition import transposed

MULTIPART = "multipart/form-data"
_CURL_DEFAULT = "application/x-www-form-urlencoded"
# What curl, browsers and libraries send when nobody chose a type.
_UNSPECIFIC = ("", _CURL_DEFAULT, "application/octet-stream", "text/plain")
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_is_of_arrays = re.compile(rb"PK\x03\x04.{26}\w+\.npy", re.DOTALL).match
GZIP = b"\x1f\x8b"
_PEEK_BYTES = 256
# A CSV header may start with a bracket too, as in [mg/l].
_opens_json = re.compile(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*([-\[\]{"0-9]|null|NaN|$))').match
_has_line_break = re.compile(rb"[\r\n]").search


@dataclass(slots=True)
class Upload:
    fields: dict[str, Any] = field(default_factory=dict)
    """Options from a JSON object."""
    content: Table | tuple[Format, Body] | None = None
    parts: Sequence[tuple[str, str]] = ()
    """Options from a form, as text."""

    def table(self, options: TableOptions, limits: Limits) -> Table:
        if self.content is None:
            raise EmptyTable('There are no rows. Send JSON with "data", or a file with its Content-Type.')
        is_delimited = isinstance(self.content, tuple) and self.content[0] is DELIMITED
        if (options.skip_rows or options.skip_after_header or options.skip_footer) and not is_delimited:
            raise InvalidOption(
                "skip_rows, skip_after_header and skip_footer apply only to CSV. Leave those rows out of the table."
            )
        if isinstance(self.content, Table):
            table = self.content
        else:
            format, body = self.content
            table = format.codec.read(body, options, limits)
        table = with_width(table, options, limits)
        return transposed(table, options, limits) if options.transpose and table.set_aside is None else table


def with_width(table: Table, options: TableOptions, limits: Limits) -> Table:
    return table if options.n_features is None else widened(table, options.n_features, "n_features gives", limits)


def unwrap(body: Body, content_type: str, limits: Limits, encoding: str | None = None) -> Upload:
    """`encoding` is the one option that is needed before the others, which JSON carries within it."""
    if not body.size:
        return Upload()
    if body.read(0, 1) == b"{" and content_type == JSON and not encoding:  # the commonest case needs no more thought
        return Upload(*json.parse(body, limits))
    raw_type, parameters = parse_options_header(content_type)
    media_type = raw_type.decode("latin-1").lower()
    if media_type != MULTIPART:
        return _identify(body, media_type, encoding or _charset(parameters), limits)
    form = Form(body, parameters.get(b"boundary", b""), limits)
    if form.file is None:
        return Upload(parts=form.parts)
    raw_type, parameters = parse_options_header(form.file_type)
    # A browser guesses a part's type from its name, and on Windows calls a CSV file an Excel one.
    media_type = raw_type.decode("latin-1").lower()
    encoding = encoding or dict(form.parts).get("encoding") or _charset(parameters)
    upload = _identify(form.file, media_type if media_type in INPUT_BY_MEDIA_TYPE else "", encoding, limits)
    upload.parts = form.parts
    return upload


def gunzip(body: Body, limits: Limits) -> Body:
    spool = Spool()
    try:
        with body.open() as compressed, gzip.open(compressed) as stream:
            while block := stream.read(STEP_BYTES):
                for setting in ("max_decompressed_mb", "max_body_mb"):
                    limits.check(setting, spool.size + len(block), "Once decompressed, the body")
                spool.write(block)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise UnreadableBody("The body is not gzip, or is truncated.") from None
    return spool.finish()


def _charset(parameters: dict[bytes, bytes]) -> str:
    return parameters.get(b"charset", b"").decode("latin-1")


def _identify(body: Body, media_type: str, encoding: str, limits: Limits) -> Upload:
    start = body.read(0, _PEEK_BYTES)
    if start.startswith(GZIP):
        body = gunzip(body, limits)
        start = body.read(0, _PEEK_BYTES)
    if start.startswith(_OLD_WORKBOOK) or (start.startswith(NPZ.magic) and not _is_of_arrays(start)):
        raise UnsupportedMediaType("This is a spreadsheet workbook or another archive. Save the sheet as CSV.")
    # These have no registered type, so they come under all sorts.
    media_type = next((known.media_types[0] for known in SPARSE_FORMATS if start.startswith(known.magic)), media_type)
    is_json = media_type == JSON or media_type.endswith("+json")
    format = INPUT_BY_MEDIA_TYPE.get(media_type)
    if media_type in _UNSPECIFIC:
        format = next((format for format in FORMATS if start.startswith(format.magic)), DELIMITED)
    if is_json or format in (DELIMITED, JSON_LINES):
        body = _as_utf8(body, encoding or "utf-8", limits)
    if media_type in _UNSPECIFIC and _opens_json(body.read(0, _PEEK_BYTES)):
        format, is_json = JSON_LINES, not _is_json_lines(body)
    if is_json:
        return Upload(*json.parse(body, limits))
    if format is None:
        types = ", ".join([JSON, *INPUT_BY_MEDIA_TYPE, MULTIPART])
        raise UnsupportedMediaType(f"Content-Type {quote(media_type)} is not one of {types}. Save a workbook as CSV.")
    if format is DELIMITED and media_type == _CURL_DEFAULT and not _has_line_break(body.read(0, STEP_BYTES)):
        raise UnreadableBody(
            "The body is neither JSON nor a file with lines. "
            "curl -d drops a file's line breaks: use --data-binary @file, or -F file=@file."
        )
    return Upload(content=(format, body))


def _is_json_lines(body: Body) -> bool:
    """Within one JSON document, a comma would have to come between the first line's bracket and the second's."""
    end = body.line_end(1, min(body.size, LONGEST_LINE))
    before, after = body.read(max(0, end - _PEEK_BYTES), end), body.read(end, end + _PEEK_BYTES)
    return before.rstrip().endswith((b"}", b"]")) and after.lstrip().startswith((b"{", b"["))


def _as_utf8(body: Body, encoding: str, limits: Limits) -> Body:
    """With lines that end in \\n, which those of old Macs do not."""
    sample = body.read(0, STEP_BYTES)
    if encoding.lower() == "utf-8" and (b"\n" in sample or b"\r" not in sample):
        return body
    spool = Spool()
    try:
        with io.TextIOWrapper(body.open(), encoding) as text:
            while block := text.read(STEP_BYTES):
                spool.write(block.encode())
    except UnicodeError:
        raise UnreadableBody(
            f"The file is not in the charset {quote(encoding)}. Give encoding as the one it was saved in, "
            "such as windows-1252."
        ) from None
    except (LookupError, ValueError):
        raise UnsupportedMediaType(
            f"The charset {quote(encoding)} is unknown. Give encoding as one such as windows-1252 or utf-16."
        ) from None
    return spool.finish()
