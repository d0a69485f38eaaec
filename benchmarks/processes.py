"""Child processes, their memory, and the peers' environments."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.client import HOST
from benchmarks.report import Failure

ROOT = Path(__file__).parent.parent
OUR_BIN = Path(sys.executable).parent


class NotInstalled(Failure):
    pass


@cache
def environment(peer: str) -> Path:
    """Bring a peer's environment into line with its pins, and return its `bin` folder."""
    folder, pins = ROOT / f".venv-{peer}", ROOT / f"benchmarks/peers/requirements/{peer}.txt"
    create = ["venv", "--allow-existing", "--python", sys.executable, folder]
    for step in (create, ["pip", "sync", "--compile-bytecode", "--python", folder, pins]):
        result = subprocess.run([OUR_BIN / "uv", "--quiet", *step], capture_output=True, text=True)
        if result.returncode:
            print(result.stderr, file=sys.stderr)
            raise NotInstalled(f"{peer} could not be installed")
    return folder / "bin"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Process:
    """A process with all its descendants, and a folder that takes their log and temporary files."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="pca-bench-", ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self._log = self.folder / "log"
        self._peaks: dict[int, float] = {}
        self._root: psutil.Popen | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._scratch.cleanup()

    def launch(self, *command: object, **variables: object) -> Self:
        # The user's own PCA_ settings must not reach the server under test.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PCA_")}
        added = {name: str(value) for name, value in {"TMPDIR": self.folder, **variables}.items()}
        with self._log.open("w") as log:
            self._root = psutil.Popen(list(map(str, command)), cwd=ROOT, env=inherited | added, stdout=log, stderr=log)
        return self

    def kill(self) -> None:
        for process in self._tree():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self._root:
            self._root.wait()

    def wait_until(self, done: Callable[[], object], seconds: float = 60, pause: float = 0.01) -> None:
        deadline = time.monotonic() + seconds
        while True:
            ended = self._root.poll() is not None
            if done():
                return
            if ended or time.monotonic() > deadline:
                raise Failure(f"{self._root.args[0]} ended or timed out: {self.output()[-1500:]}")
            time.sleep(pause)

    def result(self) -> Any:
        """Wait for a script, watching its memory, and return the JSON that it printed last."""

        def succeeded() -> bool:
            self.peak_mb()
            return self._root.poll() == 0

        self.wait_until(succeeded, seconds=3600, pause=0.1)
        return json.loads(self.output().splitlines()[-1])

    def output(self) -> str:
        return self._log.read_text()

    def resident_mb(self) -> float:
        return sum(self._megabytes("VmRSS").values())

    def peak_mb(self) -> float:
        """The sum of each process's own peak. One that has ended counts as it was when last asked."""
        self._peaks |= self._megabytes("VmHWM")
        return sum(self._peaks.values())

    def processor_seconds(self) -> dict[int, float]:
        return {process.pid: sum(process.cpu_times()[:2]) for process in self._tree()}

    def reset_peak(self) -> None:
        self._peaks.clear()
        for process in self._tree():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")

    def _megabytes(self, field: str) -> dict[int, float]:
        sizes = {}
        for process in self._tree():
            with suppress(OSError):
                if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    sizes[process.pid] = int(found[1]) * 1024 / 1e6
        return sizes

    def _tree(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self._root, *self._root.children(recursive=True)] if self._root else []
        return []


def run_script(peer: str, script: str, *arguments: object) -> dict[str, Any]:
    """Run `peers/<script>.py` in a peer's environment. Returns what it printed, and its `peak_mb`."""
    with Process() as process:
        process.launch(environment(peer) / "python", "-m", f"benchmarks.peers.{script}", *arguments)
        return process.result() | {"peak_mb": process.peak_mb()}
