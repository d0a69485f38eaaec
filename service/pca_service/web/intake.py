"""Reading a large body from the socket straight into its place. Through the HTTP parser it is copied four times."""

import asyncio
from collections.abc import Callable

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# A client that moves less than this within the timeout has stalled, so that a trickle holds nothing for ever.
PROGRESS_BYTES = 1 << 16
_DISCARDED_BYTES = 1 << 18


class Intake(asyncio.BufferedProtocol):
    """Stands in for a connection's HTTP protocol until the `left` bytes of a body have come, and then hands it back."""

    def __init__(self, http: HttpToolsProtocol, left: int, on_end: Callable[[], None]) -> None:
        self._http, self.left, self._on_end = http, left, on_end
        self._room: memoryview | None = None
        self._milestone = 0
        self._woken = asyncio.Event()
        http.flow.pause_reading()
        http.transport.set_protocol(self)

    async def fill(self, room: memoryview, seconds: float) -> None:
        """Raises TimeoutError if the client stalls for this long, and ConnectionError if it leaves."""
        self._room = room
        self._http.flow.resume_reading()
        while self._room:
            if self._http.transport.is_closing():
                raise ConnectionError
            self._milestone = self.left - PROGRESS_BYTES
            self._woken.clear()
            async with asyncio.timeout(seconds):
                await self._woken.wait()

    def close(self) -> None:
        """What is left is thrown away, so that a client that is still sending gets to read why it was refused."""
        self._room = None
        self._http.flow.resume_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room or memoryview(bytearray(min(self.left, _DISCARDED_BYTES)))

    def buffer_updated(self, nbytes: int) -> None:
        self.left -= nbytes
        if self._room:
            self._room = self._room[nbytes:] or None
            if not self._room:
                self._http.flow.pause_reading()
            if not self._room or self.left <= self._milestone:
                self._woken.set()
        if not self.left:
            self._http.flow.pause_reading()  # uvloop looks at the kind of protocol only when it resumes
            self._http.transport.set_protocol(self._http)
            self._on_end()
            self._http.flow.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        self._woken.set()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()
