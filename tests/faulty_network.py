"""A proxy on loopback between a client and the tests' S3 server, which misbehaves as a test tells it to."""

import contextlib
import http.client
import threading
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import obstore

from tests.object_store import open_store, variables_for

_WRITING = threading.Lock()  # SeaweedFS would hold back writes that collide, for seconds


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int

    def forward(self):
        """The server's status, headers and body."""
        turn = _WRITING if self.method in ("PUT", "DELETE") else contextlib.nullcontext()
        with turn, contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def ignoring(self, header):
        """The same request without this header. Its signature covered that, so a signed URL stands in for it."""
        if header not in self.headers:
            return self
        _, bucket, key = self.path.split("/", 2)
        url = urlsplit(obstore.sign(open_store(self.port, f"s3://{bucket}"), self.method, key, timedelta(minutes=1)))
        kept = {name: self.headers[name] for name in {"if-match", "if-none-match"} & self.headers.keys() - {header}}
        return Request(self.method, f"{url.path}?{url.query}", kept, self.body, self.port)


def error_reply(status, code):
    body = f"<Error><Code>{code}</Code></Error>".encode()
    return status, {"Content-Length": len(body)}, body


class FaultyNetwork(ThreadingHTTPServer):
    """`answer` takes a request, and returns its reply or None to drop the connection."""

    request_queue_size = 256

    def __init__(self, store_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store_port, self.variables = store_port, variables_for(self.server_port)
        self.requests = []
        self.mend()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def mend(self):
        self.answer = Request.forward

    def once(self, method, path_end, answer):
        """Answer the next such request in this way. The event tells that it has come."""
        has_come, otherwise = threading.Event(), self.answer

        def choose(request):
            if has_come.is_set() or request.method != method or not request.path.endswith(path_end):
                return otherwise(request)
            has_come.set()
            return answer(request)

        self.answer = choose
        return has_come

    def handle_error(self, request, client_address):
        """A client that has given up is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append((self.command, self.path))
        reply = self.server.answer(Request(self.command, self.path, headers, body, self.server.store_port))
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response_only(status)
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
