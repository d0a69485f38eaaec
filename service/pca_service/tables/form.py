"""multipart/form-data, as `curl -F` and browsers send it."""

import contextlib
from collections.abc import Iterator

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from pca_core import InvalidOption
from pca_service.errors import InvalidTable, LimitExceeded, UnreadableBody, quote
from pca_service.limits import Limits
from pca_service.tables.body import MEMORY_BYTES, STEP_BYTES, Body, MemorySpool, Spool

_LONGEST_OPTION = 1024


@contextlib.contextmanager
def expecting_utf8() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        text = quote(error.object.decode(errors="replace"))
        raise InvalidOption(f"Options must be in UTF-8, whatever the file's encoding, and {text} is not.") from None


class Form:
    """The part named `file`, and the other parts as options."""

    def __init__(self, body: Body, boundary: bytes, limits: Limits) -> None:
        self.file: Body | None = None
        self.file_type = b""
        self._options: list[tuple[bytes, bytearray]] = []
        self._most_parts = limits.max_features
        self._size = body.size
        self._header, self._value = bytearray(), bytearray()
        self._name = self._type = b""
        self._spool: Spool | MemorySpool | None = None
        ended: list[bool] = []
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._header.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_data": self._add_data,
                    "on_part_end": self._end_part,
                    "on_end": lambda: ended.append(True),
                },
            )
            for start in range(0, body.size, STEP_BYTES):
                parser.write(body.read(start, start + STEP_BYTES))
        except ValueError:
            ended.clear()
        if not ended:
            raise UnreadableBody("The multipart body is truncated or malformed. With curl, use -F file=@data.csv.")
        with expecting_utf8():
            self.parts = [(name.decode(), value.decode()) for name, value in self._options]

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            parameters = parse_options_header(bytes(self._value))[1]
            self._name = parameters.get(b"name", b"")
            if self._name == b"file" and not self.file:
                self._spool = MemorySpool(self._size) if self._size <= MEMORY_BYTES else Spool()
            elif self._name == b"file" or b"filename" in parameters:
                found = "a second file" if self.file else "a file"
                name = quote(self._name.decode(errors="replace"))
                raise InvalidTable(
                    f"The form has {found} in the part {name}. Send one table, in the part named 'file'."
                )
        elif self._header.lower() == b"content-type":
            self._type = bytes(self._value)
        self._header, self._value = bytearray(), bytearray()

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._spool:
            self._spool.write(memoryview(data)[start:end])
        else:
            self._value.extend(data[start:end])
        if len(self._value) > _LONGEST_OPTION or len(self._options) > self._most_parts:
            raise LimitExceeded("Parts other than 'file' are options: one for each column at most, of up to 1 KB.")

    def _end_part(self) -> None:
        if self._spool:
            self.file, self.file_type = self._spool.finish(), self._type
        elif self._value:  # a browser sends the fields that were left empty too
            self._options.append((self._name, self._value))
        self._spool, self._name, self._type, self._value = None, b"", b"", bytearray()
