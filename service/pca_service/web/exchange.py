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
        goal, milestone = self.received + least, self.received + _PROGRESS_BYTES
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                while not self.finished_receiving and self.received < goal:
                    if self.received >= milestone:
                        deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
                        milestone = self.received + _PROGRESS_BYTES
                    message = await self.receive()
                    if message["type"] == "http.disconnect":
                        raise ClientGone("The client went away.")
                    chunks.append(message.get("body", b""))
                    self.received += len(chunks[-1])
                    self.finished_receiving = not message.get("more_body")
        except TimeoutError:
            raise ClientStalled(f"The body stalled for {self._timeout:g} seconds (PCA_CLIENT_TIMEOUT).") from None
        return chunks

    async def read_rest(self, chunks: list[bytes], spool: Spool, check_size: Callable[[int], None]) -> Body:
        while True:
            check_size(self.received)
            if spool.on_disk:
                await asyncio.to_thread(spool.write, *chunks)
            else:
                spool.write(*chunks)
            if self.finished_receiving:
                return spool.finish()
            chunks = await self.read(4 * STEP_BYTES if spool.on_disk else STEP_BYTES // 4)

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.request_id.encode())]
        await self._send(message)

    async def reply(self, reply: Reply, status: int) -> None:
        size = sum(map(len, reply.chunks))
        headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
        if reply.media_type:
            headers += (b"content-type", reply.media_type.encode()), (b"content-length", b"%d" % size)
        if self.model_id:
            headers.append((b"pca-model-id", self.model_id.encode()))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        if size <= STEP_BYTES:
            await self._send({"type": "http.response.body", "body": b"".join(reply.chunks)})
            return
        try:
            for chunk in reply.chunks:
                for start in range(0, len(chunk), STEP_BYTES):
                    async with asyncio.timeout(self._timeout):
                        part = memoryview(chunk)[start : start + STEP_BYTES]
                        await self._send({"type": "http.response.body", "body": part, "more_body": True})
                    await asyncio.sleep(0)  # a fast reader never blocks the socket, and others need a turn
            async with asyncio.timeout(self._timeout):
                await self._send({"type": "http.response.body"})
        except TimeoutError:
            raise ClientStalled("The client stopped reading the reply.") from None
