"""What worker processes need, beyond uvicorn's supervisor."""

import contextlib
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
from multiprocessing.reduction import DupFd
from typing import Any

from pca_service import machine

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS")
_OPEN_FILES = 8192  # each waiting request may hold a socket and a temporary file, and the usual limit is 1,024


def share_machine(workers: int) -> None:
    for variable in _THREAD_VARIABLES:
        os.environ.setdefault(variable, str(max(1, machine.cores() // workers)))
    # Between products OpenBLAS's threads spin for 2**this cycles, and would take the cores from the readers.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


class SharedFile:
    """A file that every worker inherits. It has no name for a cleaner to remove, and on Linux no disk to fill."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):
            self.descriptor = os.memfd_create("pca-service")
        else:
            with tempfile.TemporaryFile() as file:
                self.descriptor = os.dup(file.fileno())

    def __getstate__(self) -> object:
        return DupFd(self.descriptor)

    def __setstate__(self, duplicate: Any) -> None:
        self.descriptor = duplicate.detach()


def listener(bound: socket.socket) -> socket.socket:
    """What the workers listen on. From one shared socket, the first to wake would take every waiting connection."""
    return _OwnSocket(fileno=bound.detach()) if sys.platform == "linux" else bound


class _OwnSocket(socket.socket):
    """Each worker that is sent this gets a new socket on the same port, and Linux deals connections among them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _share_port, (self.family, self.getsockname())


def _share_port(family: socket.AddressFamily, address: Any) -> socket.socket:
    own = socket.socket(family)
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        own.setsockopt(socket.SOL_SOCKET, option, True)
    own.bind(address)
    return own


def stop_with_parent() -> None:
    """Workers that outlived a killed supervisor would keep the port from its successor."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()
