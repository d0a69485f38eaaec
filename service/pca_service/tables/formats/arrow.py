"""Arrow's stream and file formats, read in place."""

import struct
from typing import Any

import pyarrow as pa

from pca_service.budget import Budget
from pca_service.schemas.options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.formats import Chunks, Frame, columnar
from pca_service.tables.table import Table

_FILE_MAGIC = b"ARROW1"
_MESSAGE_START = b"\xff\xff\xff\xff"
_END_OF_STREAM = _MESSAGE_START + bytes(4)


def read(body: Body, options: TableOptions, budget: Budget) -> Table:
    budget.expect(body.size / 4)
    with columnar.reading("Arrow"):
        stream = pa.py_buffer(body.data)
        if body.read(0, len(_FILE_MAGIC)) == _FILE_MAGIC:
            # A file is a stream between padding and a footer. Reading only that stream leaves one path to check.
            pa.ipc.open_file(stream)
            stream = stream.slice(body.read(0, 128).index(_MESSAGE_START))
        elif body.read(body.size - 8, body.size) != _END_OF_STREAM:
            raise ValueError("the stream lacks its end marker. Close the writer before sending it.")
        count = decoded = 0
        try:
            for message in pa.ipc.MessageReader.open_stream(stream):
                if message.type != "schema":
                    rows, size = _measure(message)
                    count, decoded = count + rows, decoded + size
        except struct.error:
            raise ValueError("a batch's header is malformed") from None
        budget.check_expansion(decoded, body.size)
        schema = pa.ipc.open_stream(stream).schema
        return columnar.as_table("Arrow", schema, count, lambda _: pa.ipc.open_stream(stream), body, budget)


def write(frame: Frame, media_type: str) -> Chunks:
    table, sink = columnar.from_frame(frame), pa.BufferOutputStream()
    with (pa.ipc.new_file if media_type.endswith("file") else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table)
    return [memoryview(sink.getvalue()).cast("B")]


def _measure(message: Any) -> tuple[int, int]:
    """A batch's rows and its size once decompressed. pyarrow tells neither until it has allocated it all.

    Field numbers are those of Message.fbs in the Arrow format.
    """
    header = memoryview(message.metadata)

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from("<" + code, header, at)[0])

    def field(table: int, index: int) -> int:
        vtable, slot = table - number("i", table), 4 + 2 * index
        offset = number("H", vtable + slot) if slot < number("H", vtable) else 0
        return offset and table + offset

    def follow(at: int) -> int:
        return at + number("I", at)

    batch = follow(field(follow(0), 2))
    if message.type == "dictionary":
        batch = follow(field(batch, 1))
    rows = number("q", field(batch, 0)) if field(batch, 0) and message.type != "dictionary" else 0
    if not field(batch, 3):
        return rows, 0
    buffers = follow(field(batch, 2))
    spans = struct.iter_unpack("<qq", header[buffers + 4 : buffers + 4 + 16 * number("I", buffers)])
    # Each compressed buffer begins with its full length.
    return rows, sum(max(0, struct.unpack_from("<q", message.body, at)[0]) for at, length in spans if length)
