"""Results as responses. A reply is encoded whole before it is sent, so that a slow reader holds up no work."""

import asyncio
import weakref
from collections.abc import Iterable, Iterator

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from pca_core.interruption import checkpoint
from pca_service.operations.rows import RowResults
from pca_service.schemas.replies import Schema
from pca_service.tables.body import STEP_BYTES, Body, Spool
from pca_service.tables.formats import JSON, Frame, carries_labels, write_frame
from pca_service.web.backlog import SMALL_BYTES, Holding
from pca_service.web.encoding import encode_json
from pca_service.web.exchange import Exchange

Chunk = bytes | memoryview

_EXTENSIONS = {
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
    "application/x-ndjson": "jsonl",
    "application/x-npy": "npy",
    "application/vnd.apache.arrow.stream": "arrows",
    "application/vnd.apache.arrow.file": "arrow",
    "application/vnd.apache.parquet": "parquet",
}
_TABLE_NAMES = {"/inverse-transform": "rows", "/predict": "predictions", "/outliers": "outliers"}


class Reply(Response):
    """Its chunks stay in memory while the backlog has room for them, and the rest go to a temporary file."""

    def __init__(self, exchange: Exchange, chunks: Iterable[Chunk], media_type: str) -> None:
        self.status_code, self.background = 200, None
        self._exchange, self._size = exchange, 0
        self._chunks: list[Chunk] = []
        self._on_disk: Body | None = None
        chunks = iter(chunks)
        for chunk in chunks:
            self._size += len(chunk)
            self._chunks.append(chunk)
            if self._size > SMALL_BYTES:
                self._hold(chunks)
        charset = b"; charset=utf-8" if media_type.startswith("text/") else b""
        self.raw_headers = [(b"content-type", media_type.encode() + charset), (b"content-length", b"%d" % self._size)]

    def _hold(self, rest: Iterator[Chunk]) -> None:
        backlog, holding = self._exchange.services.backlog, Holding(is_body=False)
        backlog.holdings.add(holding)
        weakref.finalize(self, backlog.holdings.discard, holding)
        spool = None
        first, self._chunks = self._chunks, []
        for chunks in (first, rest):
            for chunk in chunks:
                checkpoint()
                holding.size += len(chunk)
                if spool is None and backlog.keep_in_memory(holding, len(chunk)):
                    self._chunks.append(chunk)
                else:
                    spool = spool or Spool()
                    spool.write(chunk)
        self._size, self._on_disk = holding.size, spool.finish() if spool else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        if self._size <= SMALL_BYTES:
            await send({"type": "http.response.body", "body": b"".join(self._chunks)})
            return
        for part in self._parts():
            await send({"type": "http.response.body", "body": part, "more_body": True})
            await asyncio.sleep(0)  # a fast reader never blocks the socket, and others need a turn
        await send({"type": "http.response.body"})

    def _parts(self) -> Iterator[Chunk]:
        for chunk in self._chunks:
            yield from (memoryview(chunk)[start : start + STEP_BYTES] for start in range(0, len(chunk), STEP_BYTES))
        if file := self._on_disk:
            yield from (file.read(start, start + STEP_BYTES) for start in range(0, file.size, STEP_BYTES))


def as_response(exchange: Exchange, result: RowResults[Schema] | BaseModel | Response | None) -> Response:
    """Whatever a path operation returns."""
    if isinstance(result, RowResults):
        return _per_row(exchange, result)
    if isinstance(result, BaseModel):
        return Reply(exchange, encode_json(result), JSON)
    return result or Response(status_code=204)


def table_reply(exchange: Exchange, frame: Frame, imputed_rows: int = 0) -> Reply:
    media_type = exchange.media_type
    reply = Reply(exchange, write_frame(frame, media_type, exchange.limits), media_type)
    name = f"{_TABLE_NAMES.get(exchange.path, 'scores')}.{_EXTENSIONS[media_type]}"
    reply.raw_headers += [(b"pca-imputed-rows", b"%d" % imputed_rows), file_name(exchange.model_id, name)]
    return reply


def file_name(*parts: str | None, disposition: str = "attachment") -> tuple[bytes, bytes]:
    """The header that names a download. An id is the only part that a caller chose, and none needs escaping."""
    name = "-".join(filter(None, parts))
    return b"content-disposition", f'{disposition}; filename="{name}"'.encode()


def _per_row(exchange: Exchange, results: RowResults[Schema]) -> Reply:
    if exchange.media_type == JSON:
        reply = Reply(exchange, encode_json(results.as_reply(exchange.limits)), JSON)
    else:
        results.rows.labels.wanted = carries_labels(exchange.media_type)
        reply = table_reply(exchange, results.as_frame(exchange.limits), len(results.rows.incomplete))
    exchange.rows = results.rows.count
    return reply
