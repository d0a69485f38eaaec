"""uvicorn's HTTP protocol, made to hang up on a client that stops reading. ASGI gives no way to do that."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class Protocol(HttpToolsProtocol):
    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.set_write_buffer_limits(0)  # so that even a few unsent bytes cannot hold up a shutdown
        super().connection_made(transport)

    def pause_writing(self) -> None:
        self._patience = self.loop.call_later(self.app_state["client_timeout"], self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._patience:
            self._patience.cancel()
        super().resume_writing()
