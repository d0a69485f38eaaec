"""A floor: the least that a server could do, which is to receive the rows, call the quickest library and reply.

It serves one connection at a time, has no HTTP parser, checks nothing and reuses its buffer. A fit takes its products
before it centres them, and is neither calibrated nor stored.
"""

import io
import os
import re
import socket
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from simdjson import Parser

RUN_BYTES = 1 << 18  # simdjson is quicker on text that stays in the cache than on a whole large document
BATCH_ROWS = 8192
PARSER = Parser()


def matrices(form: str, body: bytes) -> Iterator[np.ndarray]:
    if form == "npy":
        kind, width = re.match(rb"(?s).*?'(<f.)'.*?(\d+)\)", body).groups()
        yield np.frombuffer(body, kind.decode(), offset=body.index(b"\n") + 1).reshape(-1, int(width))
    elif form == "json":
        start, end = body.index(b"[[") + 1, body.rindex(b"]")
        width = body.count(b",", start, body.index(b"]")) + 1
        while start < end:
            stop = body.index(b"]", min(start + RUN_BYTES, end - 1)) + 1
            run = b"".join((b"[", memoryview(body)[start:stop], b"]"))
            yield np.frombuffer(PARSER.parse(run).as_buffer(of_type="d")).reshape(-1, width)
            start = stop + 1
    elif form in ("csv", "gappy"):
        table = pl.read_csv(body, null_values="NA").select(pl.selectors.numeric())
        table = table.fill_null(strategy="mean") if form == "gappy" else table
        yield from (part.to_numpy() for part in table.iter_slices(BATCH_ROWS))
    else:
        table = pa.ipc.open_stream(body).read_all() if form == "arrow" else pq.read_table(pa.BufferReader(body))
        yield from (np.asarray(batch.to_tensor(row_major=False)) for batch in table.to_batches(BATCH_ROWS))


def fit(form: str, body: bytes) -> list[bytes]:
    batches = [np.concatenate(list(matrices(form, body)))] if form == "json" else matrices(form, body)
    parts = [(len(rows), np.ones(len(rows)) @ rows, rows.T @ rows) for rows in batches]
    count, sums, products = map(sum, zip(*parts, strict=True))
    products -= np.outer(sums, sums) / count
    scale = np.sqrt(products.diagonal())
    values = np.linalg.eigh(products / np.outer(scale, scale))[0][::-1]
    return [orjson.dumps({"explained_variance_ratio": (values / values.sum()).tolist()})]


def transform(form: str, body: bytes, weights: np.ndarray, offset: np.ndarray) -> list[bytes | memoryview]:
    parts = [rows @ weights for rows in matrices(form, body)]
    scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
    scores -= offset
    if form == "npy":
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), np.lib.format.header_data_from_array_1_0(scores))
        return [header.getvalue(), scores.data.cast("B")]
    if form not in ("arrow", "parquet"):
        return [orjson.dumps({"scores": scores}, option=orjson.OPT_SERIALIZE_NUMPY)]
    table, sink = pa.table({str(j): column for j, column in enumerate(scores.T.copy())}), pa.BufferOutputStream()
    if form == "parquet":
        pq.write_table(table, sink, compression="none", use_dictionary=False, write_statistics=False)
    else:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    return [memoryview(sink.getvalue())]


def serve(connection: socket.socket, buffers: dict[int, io.BytesIO]) -> None:
    while start := connection.recv(4096, socket.MSG_PEEK):
        head, reply = connection.recv(start.index(b"\r\n\r\n") + 4).decode(), []
        if request := re.match(r"POST /(\w+)/(\w+).*Content-Length: (\d+)", head, re.DOTALL):
            operation, form, size = request[1], request[2], int(request[3])
            if size not in buffers:
                buffers.clear()
                buffers[size] = io.BytesIO(bytes(size))
            with buffers[size].getbuffer() as room:
                connection.recv_into(room, 0, socket.MSG_WAITALL)
            body = buffers[size].getvalue()
            reply = fit(form, body) if operation == "fit" else transform(form, body, **model())
            del body  # or the buffer would be copied before it is next written to
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % sum(map(len, reply)))
        for part in reply:
            connection.sendall(part)


@cache
def model() -> dict[str, np.ndarray]:
    return dict(np.load(next(Path(os.environ["MODELS"]).iterdir())))


if __name__ == "__main__":
    bytes(24 << 20)  # as in the service, so that glibc recycles blocks of up to this size
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
        held: dict[int, io.BytesIO] = {}
        while True:
            with listener.accept()[0] as accepted:
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                serve(accepted, held)
