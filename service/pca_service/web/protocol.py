"""uvicorn's HTTP protocol, with what ASGI gives no way to do."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pca_service.web.intake import Intake

_WORTH_SPARING = 1 << 16  # past this uvicorn stops reading, so little is ever appended to such a chunk


class Protocol(HttpToolsProtocol):
    """Hangs up on a client that stops reading, and serves a request that offers an upgrade as if it did not."""

    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.set_write_buffer_limits(0)  # so that even a few unsent bytes cannot hold up a shutdown
        self.app_state = self.app_state | {"take_over": self._take_over}
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        del self.app_state["take_over"]  # which would keep all this until a garbage collection
        super().connection_lost(exc)

    def _take_over(self, left: int) -> Intake:
        """For a request that has received all of its body that the parser has seen, and has this much to come."""

        def end_request() -> None:
            self._reset_parser()
            self.on_message_complete()

        return Intake(self, left, end_request)

    def _reset_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def pause_writing(self) -> None:
        self._patience = self.loop.call_later(self.app_state["client_timeout"], self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._patience:
            self._patience.cancel()
        super().resume_writing()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        rest: bytes | None = data
        while rest:
            rest = self._parse(rest)

    def _parse(self, data: bytes) -> bytes | None:
        """The parser takes whatever follows an Upgrade header for another protocol, the body included.

        So return that, after the same head without the offer, for a new parser.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if (method := self.parser.get_method()) != b"CONNECT":
                lines = [b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                self._reset_parser()
                return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
            self.send_400_response("This is not a proxy.")
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        return None

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            # A reply to HEAD and a 100 Continue have no body to wait for.
            if self.scope["method"] == "POST" and not self.expect_100_continue:
                self.cycle.transport = _HeadWithBody(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        """uvicorn copies each chunk into a buffer and out again. One that finds the buffer empty can take its place."""
        if len(body) < _WORTH_SPARING or self.cycle.body or self.cycle.response_complete:
            super().on_body(body)
        else:
            self.cycle.body = body  # type: ignore[assignment]
            super().on_body(b"")

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self.scope["state"]["body_arrived"] = True  # so receiving it needs no timer
            super().on_message_complete()


class _HeadWithBody:
    """uvicorn writes a reply's head and its body apart, and on one row each write costs as much as the mathematics."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close = transport, transport.close
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""
