"""A real S3 server on loopback: SeaweedFS. Every client is given its endpoint and keys, so none looks elsewhere."""

import contextlib
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from obstore.exceptions import GenericError, PermissionDeniedError
from obstore.store import S3Store

from tests.server import free_port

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
        self._ports = {name: free_port() for name in _PORTS}
        self.port = self._ports["s3.port"]
        self.variables = variables_for(self.port)
        self._processes = {}

    def start(self):
        """Again after `kill`, it has the same port and objects."""
        self.launch()
        deadline, bucket = time.monotonic() + 60, self.open(f"s3://{BUCKET}")
        # The first write makes the bucket, and may slip in before the wait that `launch` tells of.
        while not (_takes_writes(bucket) and _takes_writes(bucket)):
            if any(each.poll() is not None for each in self._processes.values()) or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start:\n{(self._folder / 'log').read_text()[-2000:]}")
            time.sleep(0.05)

    def launch(self):
        """A new master holds writes back for 15 seconds, which can be spent on other things before `start`."""
        flags = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 30_000,
            "volume.max": 50,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        master = f"127.0.0.1:{self._ports['master.port']}.{self._ports['master.port.grpc']}"
        roles = {
            "master": ["-volume=false", "-master.peers=none"],
            "storage": ["-s3", "-master=false", f"-master.peers={master}"],
        }
        variables = {"HOME": str(self._folder), "PATH": os.defpath} | _ONE_VOLUME | _KEYS
        for role in sorted(roles.keys() - self._processes.keys()):
            command = [WEED, "server", *roles[role], *(f"-{name}={value}" for name, value in flags.items())]
            with (self._folder / "log").open("ab") as log:
                self._processes[role] = subprocess.Popen(
                    command, cwd=self._folder, env=variables, stdout=log, stderr=log
                )

    def kill_storage(self):
        """All that holds objects or answers for them. The master is spared, so that `start` is quick."""
        self._kill("storage")

    def kill(self):
        self._kill("storage")
        self._kill("master")
        for name, port in self._ports.items():  # it puts these in /tmp, whatever it is told
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def new_url(self):
        """A prefix that nothing has used."""
        return f"s3://{BUCKET}/{secrets.token_hex(6)}"

    def open(self, url):
        """For a test's own reading and writing."""
        return open_store(self.port, url)

    def _kill(self, role):
        if process := self._processes.pop(role, None):
            process.kill()
            process.wait()


def _takes_writes(bucket):
    with contextlib.suppress(GenericError, PermissionDeniedError, FileNotFoundError):
        return bucket.put("started", b"yes")
