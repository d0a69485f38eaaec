"""A real S3 server on loopback: SeaweedFS. Every client is given its endpoint and keys, so none looks elsewhere."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

from obstore.exceptions import GenericError, PermissionDeniedError
from obstore.store import S3Store

BUCKET = "models"
WEED = shutil.which("weed")
_KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret"}
# One volume is enough, and each further one takes seconds to add.
_ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
_PORTS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]


def variables_for(port):
    """The environment of a process that is to use the store at this port."""
    return _KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}


def open_store(port, url):
    settings = {name.lower(): value for name, value in variables_for(port).items()}
    return S3Store.from_url(url, config=settings, client_options={"allow_http": True}, retry_config={"max_retries": 0})


class SeaweedFS:
    def __init__(self, folder):
        self._folder = folder
        with contextlib.ExitStack() as probes:  # held together, so that no two are the same
            sockets = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))) for name in _PORTS}
            self._ports = {name: probe.getsockname()[1] for name, probe in sockets.items()}
        self.port = self._ports["s3.port"]
        self.variables = variables_for(self.port)
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        """Again after `kill`, it has the same port and objects."""
        if not self.process:
            self.launch()
        deadline = time.monotonic() + 60
        # The first write makes the bucket, and may slip in before the wait that `launch` tells of.
        while not (self._takes_writes() and self._takes_writes()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start:\n{(self._folder / 'log').read_text()[-2000:]}")
            time.sleep(0.05)

    def launch(self):
        """It holds writes back for its first 15 seconds, which can be spent on other things before `start`."""
        flags = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 30_000,
            "volume.max": 50,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [WEED, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        with (self._folder / "log").open("ab") as output:
            variables = {"HOME": str(self._folder), "PATH": os.defpath} | _ONE_VOLUME | _KEYS
            self.process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=output, stderr=output)

    def kill(self):
        if process := self.process:
            process.kill()
            process.wait()
        self.process = None
        for name, port in self._ports.items():  # it puts these in /tmp, whatever it is told
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def new_url(self):
        """A prefix that nothing has used."""
        return f"s3://{BUCKET}/{secrets.token_hex(6)}"

    def open(self, url):
        """For a test's own reading and writing."""
        return open_store(self.port, url)

    def _takes_writes(self):
        with contextlib.suppress(GenericError, PermissionDeniedError, FileNotFoundError):
            return self.open(f"s3://{BUCKET}").put("started", b"yes")
