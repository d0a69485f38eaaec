"""One request and its reply, over plain ASGI."""

import asyncio
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from starlette.types import Message, Receive, Scope, Send

from pca_service.errors import ClientGone, ClientStalled
from pca_service.tables.body import STEP_BYTES, Body, Spool

_is_request_id = re.compile(rb"[\w.-]{1,64}").fullmatch
# A client that moves less than this within the timeout has stalled, so that a trickle holds no place for ever.
_PROGRESS_BYTES = 1 << 16


@dataclass(slots=True)
class Reply:
    chunks: Sequence[bytes | memoryview] = ()
    media_type: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, timeout: float) -> None:
        self.scope, self.receive, self._send, self._timeout = scope, receive, send, timeout
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        offered = self.headers.get(b"x-request-id")
        self.request_id = offered.decode() if offered and _is_request_id(offered) else os.urandom(8).hex()
        self.route = "other"
        self.status = self.rows = self.received = 0
        self.model_id: str | None = None
        self.finished_receiving = False

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def read(self, least: int) -> list[bytes]:
        """The next `least` bytes or somewhat more, or all that remain."""
        chunks: list[bytes] = []
        goal = self.received + least
        while not self.finished_receiving and self.received < goal:
            milestone = self.received + _PROGRESS_BYTES
            with _Deadline(self._timeout):
                while not self.finished_receiving and self.received < milestone:
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise ClientGone("The client went away.")
                    chunks.append(message.get("body", b""))
                    self.received += len(chunks[-1])
                    self.finished_receiving = not message.get("more_body")
        return chunks

    async def read_rest(self, chunks: list[bytes], spool: Spool, check_size: Callable[[int], None]) -> Body:
        while chunks or not self.finished_receiving:
            check_size(self.received)
            if spool.on_disk:  # the next chunks arrive while these are written
                writing = asyncio.get_running_loop().run_in_executor(None, spool.write, *chunks)
                try:
                    chunks = await self.read(2 * STEP_BYTES)
                finally:
                    await writing
            else:
                spool.write(*chunks)
                chunks = await self.read(STEP_BYTES // 4)
        return spool.finish()

    async def send(self, message: Message) -> None:
        """For the framework's own replies."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.request_id.encode())]
        await self._send(message)

    async def reply(self, reply: Reply, status: int) -> None:
        size = sum(map(len, reply.chunks))
        headers = [(b"x-request-id", self.request_id.encode())]
        for name, value in reply.headers.items():
            headers.append((name.encode(), value.encode()))
        if reply.media_type:
            headers += (b"content-type", reply.media_type.encode()), (b"content-length", b"%d" % size)
        if self.model_id:
            headers.append((b"pca-model-id", self.model_id.encode()))
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if size <= STEP_BYTES:
            await self._send({"type": "http.response.body", "body": b"".join(reply.chunks)})
            return
        for chunk in reply.chunks:
            for start in range(0, len(chunk), STEP_BYTES):
                part = memoryview(chunk)[start : start + STEP_BYTES]
                await self._send({"type": "http.response.body", "body": part, "more_body": True})
                await asyncio.sleep(0)  # a fast reader never blocks the socket, and others need a turn
        await self._send({"type": "http.response.body"})


class _Deadline:
    """Like asyncio.timeout, which would add a tenth to the time of a one-row request."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._passed = seconds, False

    def __enter__(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(self._seconds, self._expire, asyncio.current_task(loop))

    def __exit__(self, *error: object) -> None:
        self._timer.cancel()
        if self._passed:
            raise ClientStalled(f"The client stalled for {self._seconds:g} seconds (PCA_CLIENT_TIMEOUT).") from None

    def _expire(self, task: asyncio.Task[object] | None) -> None:
        self._passed = task is not None and task.cancel()
