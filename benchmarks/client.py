"""Requests that are encoded before the clock starts and decoded after it stops."""

import socket
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httptools
import orjson

from benchmarks.report import Failure
from benchmarks.tables import JSON

HOST = "127.0.0.1"


class Refused(Failure):
    def __init__(self, request: "Request", status: int, reply: bytes) -> None:
        super().__init__(f"{request.method} {request.path} gave {status}: {reply[:300]!r}")
        self.status = status


@dataclass(frozen=True)
class Request:
    port: int
    method: str
    path: str
    body: bytes = field(default=b"", repr=False)
    content_type: str = JSON
    accept: str = "*/*"

    @cached_property
    def head(self) -> bytes:
        return (
            f"{self.method} {self.path} HTTP/1.1\r\nHost: {HOST}:{self.port}\r\nAccept: {self.accept}\r\n"
            f"Content-Type: {self.content_type}\r\nContent-Length: {len(self.body)}\r\n\r\n"
        ).encode()

    def connect(self) -> socket.socket:
        connection = socket.create_connection((HOST, self.port), timeout=300)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return connection

    def exchange(self, connection: socket.socket) -> bytes:
        with suppress(BrokenPipeError, ConnectionResetError):  # an early refusal can still be read
            connection.sendall(self.head, socket.MSG_MORE if self.body else 0)
            connection.sendall(self.body)
        reply = _Reply()
        parser = httptools.HttpResponseParser(reply)
        while not reply.complete:
            if not (received := connection.recv(1 << 16)):
                raise ConnectionError(f"{self.method} {self.path} was not answered")
            parser.feed_data(received)
        body = b"".join(reply.pieces)
        if parser.get_status_code() >= 300:
            raise Refused(self, parser.get_status_code(), body)
        return body

    def send(self) -> bytes:
        with self.connect() as connection:
            return self.exchange(connection)

    def json(self) -> Any:
        return orjson.loads(self.send())


class _Reply:
    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.complete = False

    def on_message_complete(self) -> None:
        self.complete = True
