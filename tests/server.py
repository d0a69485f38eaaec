"""A real `pca-service serve`, and a client that holds every reply to the contract."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from pca_service.schemas.replies import Problem
from pca_service.web.routers import ROUTES

BIN = Path(sys.executable).parent


def free_port():
    """It is left in TIME_WAIT. So for a minute the kernel gives it to nobody else, but a server may ask for it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PCA_")}
    return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables


def eventually(probe, seconds=60):
    """The first true value of `probe`. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def check_contract(response):
    response.read()
    request = response.request
    assert response.headers["x-request-id"]
    if response.is_error:
        assert response.headers["content-type"] == "application/problem+json"
        problem = Problem.model_validate_json(response.content, strict=True)
        assert (problem.status, problem.request_id) == (response.status_code, response.headers["x-request-id"])
        assert problem.type != "/problems/internal-error"
        assert len(response.content) < 1200
    elif response.content and response.headers.get("content-type") == "application/json":
        for route in ROUTES:
            if request.method in route.methods and route.path_regex.match(request.url.path):
                assert response.status_code == (route.status_code or 200)
                route.response_model.model_validate_json(response.content, strict=True)


class Client(httpx.Client):
    def __init__(self, url, **settings):
        super().__init__(
            base_url=url, timeout=60, trust_env=False, event_hooks={"response": [check_contract]}, **settings
        )

    def send_table(self, path, table, media_type="text/csv", headers=None, **options):
        """A file's bytes or text go as they are; rows, or a dict with `data`, go as JSON."""
        if isinstance(table, str | bytes):
            return self.post(
                path, content=table, params=options, headers={"content-type": media_type, **(headers or {})}
            )
        fields = table if isinstance(table, dict) else {"data": table.tolist() if hasattr(table, "tolist") else table}
        return self.post(path, json=fields | options, headers=headers)

    def call(self, path, *table, **options):
        return ok(self.send_table(path, *table, **options))

    def fit(self, *table, **options):
        return self.call("/fit", *table, **options)

    def read(self, path, **options):
        return ok(self.get(path, params=options))


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, status, *phrases):
    assert response.status_code == status, response.text[:500]
    for phrase in phrases:
        assert phrase in response.json()["detail"]
    return response.json()


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    client: Client
    log_path: Path
    registry: Path | str

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextlib.contextmanager
def serving(registry, *flags, preexec_fn=None, **variables):
    port = free_port()
    command = [BIN / "pca-service", "serve", "--port", port, "--registry", registry, *flags]
    with tempfile.NamedTemporaryFile() as log, Client(f"http://127.0.0.1:{port}") as client:
        process = subprocess.Popen(
            list(map(str, command)),
            env=environment(**variables),
            stderr=log,
            start_new_session=True,
            preexec_fn=preexec_fn,
        )

        def is_up():
            assert process.poll() is None, Path(log.name).read_text()
            with contextlib.suppress(httpx.TransportError):
                return client.get("/health").is_success

        try:
            eventually(is_up)
            yield Server(process, port, client, Path(log.name), registry)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
