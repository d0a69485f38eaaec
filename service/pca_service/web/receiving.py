"""Receiving a body, within the limits and the backlog, and taking off its wrappings."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from urllib.parse import parse_qsl

import numpy as np

from pca_service.errors import ClientGone, ClientStalled, UnsupportedMediaType, quote
from pca_service.tables.body import MEMORY_BYTES, STEP_BYTES, Body, MemorySpool, Spool
from pca_service.tables.formats import JSON, SPARSE_FORMATS, json
from pca_service.tables.upload import GZIP, Upload, gunzip, unwrap
from pca_service.web.backlog import SMALL_BYTES, Holding
from pca_service.web.exchange import Exchange
from pca_service.web.intake import PROGRESS_BYTES, Intake

Chunks = Sequence[bytes | memoryview]

_UNWRITTEN_BYTES = 2 * STEP_BYTES  # shared out among the bodies on their way to disk
_NPY = b"\x93NUMPY"
# The table is copied whole out of gzip, a form or a sparse file, so memory would hold it twice.
_PACKAGES = (GZIP, b"--", *(magic for format in SPARSE_FORMATS for magic in format.magic))


async def receive_body(exchange: Exchange) -> None:
    """Sets `exchange.body`. A large one is in the backlog until `exchange.release`."""
    declared = int(exchange.headers.get(b"content-length", 0))
    _check_size(exchange, declared)
    if 0 < declared <= SMALL_BYTES and "body_arrived" in exchange.scope["state"]:  # the commonest case
        chunks = [await _next_chunk(exchange)]
    else:
        chunks = await _read(exchange, SMALL_BYTES + 1) if declared <= SMALL_BYTES else []
        _check_size(exchange, exchange.received)
    if exchange.finished_receiving and exchange.received <= SMALL_BYTES:
        exchange.body = Body(b"".join(chunks))
        return
    # Refused now, a client has not yet sent its body. Admitted, its slow upload keeps nobody from running.
    backlog = exchange.services.backlog
    exchange.services.scheduler.first_lane(declared).require_room()
    exchange.holding = holding = Holding(is_body=True)
    backlog.admit(holding, declared)
    chunks += await _read(exchange, 1)  # a client may wait to be asked
    if declared and (take_over := exchange.scope["state"].get("take_over")) and not exchange.finished_receiving:
        with contextlib.closing(take_over(declared - exchange.received)) as intake:
            exchange.body = await _receive_directly(exchange, holding, chunks, intake)
    else:
        exchange.body = await _to_disk(exchange, chunks, partial(_read_and_admit, exchange, holding))


def is_small_and_plain(exchange: Exchange) -> bool:
    """Whether the body's size bounds the work of reading it, which that of a compressed one does not."""
    if exchange.holding or b"content-encoding" in exchange.headers:
        return False
    start = exchange.body.read(0, 6)
    if start.startswith((b"{", _NPY)):
        return True
    return start.isascii() and exchange.header(b"content-type") == "text/csv"


def is_large_array(exchange: Exchange) -> bool:
    """Whether the body needs no parsing, and has rows enough to share among the cores."""
    return exchange.body.size > SMALL_BYTES and exchange.body.read(0, len(_NPY)) == _NPY


def decompressed(exchange: Exchange) -> Body:
    if (encoding := exchange.header(b"content-encoding").lower()) in ("gzip", "x-gzip"):
        return gunzip(exchange.body, exchange.limits)
    if encoding not in ("", "identity"):
        raise UnsupportedMediaType(f"Content-Encoding {quote(encoding)} is not supported. Use gzip, or none.")
    return exchange.body


def read_upload(exchange: Exchange) -> Upload:
    query = exchange.scope["query_string"]
    encoding = dict(parse_qsl(query.decode(errors="replace"))).get("encoding") if b"encoding=" in query else None
    return unwrap(decompressed(exchange), exchange.header(b"content-type"), exchange.limits, encoding)


async def _receive_directly(exchange: Exchange, holding: Holding, chunks: list[bytes], intake: Intake) -> Body:
    is_worth_holding = holding.size <= MEMORY_BYTES or not chunks[0].startswith(_PACKAGES)
    if not (is_worth_holding and exchange.services.backlog.keep_in_memory(holding, holding.size)):
        return await _to_disk(exchange, chunks, partial(_read_directly, exchange, intake))
    spool = MemorySpool(holding.size)
    spool.write(*chunks)
    with spool.rest() as room:
        await _fill(exchange, intake, room)
    return spool.finish()


async def _to_disk(exchange: Exchange, chunks: Chunks, read: Callable[[int], Awaitable[Chunks]]) -> Body:
    spool, holdings = Spool(), exchange.services.backlog.holdings
    while chunks:
        writing = asyncio.get_running_loop().run_in_executor(None, spool.write, *chunks)
        try:  # the next chunks arrive while these are written
            chunks = await read(max(PROGRESS_BYTES, _UNWRITTEN_BYTES // len(holdings)))
        finally:
            await writing
    return spool.finish()


async def _read_directly(exchange: Exchange, intake: Intake, most: int) -> Chunks:
    if not intake.left:
        return []
    room = np.empty(min(most, intake.left), np.uint8).data
    await _fill(exchange, intake, room)
    return [room]


async def _fill(exchange: Exchange, intake: Intake, room: memoryview) -> None:
    with _as_client_faults(exchange):
        await intake.fill(room, exchange.services.config.client_timeout)
    exchange.received += len(room)
    exchange.finished_receiving = not intake.left


async def _read_and_admit(exchange: Exchange, holding: Holding, least: int) -> Chunks:
    """For a body whose size shows only as it comes."""
    chunks = await _read(exchange, least)
    _check_size(exchange, exchange.received)
    exchange.services.backlog.admit(holding, max(holding.size, exchange.received))
    return chunks


async def _read(exchange: Exchange, least: int) -> list[bytes]:
    """The next `least` bytes or somewhat more, or all that remain."""
    chunks: list[bytes] = []
    goal = exchange.received + least
    while not exchange.finished_receiving and exchange.received < goal:
        milestone = exchange.received + PROGRESS_BYTES
        with _as_client_faults(exchange):
            async with asyncio.timeout(exchange.services.config.client_timeout):
                while not exchange.finished_receiving and exchange.received < milestone:
                    chunks.append(await _next_chunk(exchange))
    return chunks


@contextlib.contextmanager
def _as_client_faults(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        seconds = exchange.services.config.client_timeout
        raise ClientStalled(f"The client stalled for {seconds:g} seconds (PCA_CLIENT_TIMEOUT).") from None
    except ConnectionError:
        raise ClientGone("The client went away.") from None


async def _next_chunk(exchange: Exchange) -> bytes:
    message = await exchange.receive()
    if message["type"] == "http.disconnect":
        raise ClientGone("The client went away.")
    chunk: bytes = message.get("body", b"")
    exchange.received += len(chunk)
    exchange.finished_receiving = not message.get("more_body")
    return chunk


def _check_size(exchange: Exchange, size: int) -> None:
    exchange.limits.check("max_body_mb", size, "The body", "Send it in parts with base_model, or fit it as a job.")
    if size > SMALL_BYTES and _is_json(exchange):
        json.check_size(size, exchange.limits)


def _is_json(exchange: Exchange) -> bool:
    return exchange.header(b"content-type").startswith(JSON)
