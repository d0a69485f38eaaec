"""A store in one folder, which any number of workers and replicas may share."""

import contextlib
import errno
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pca_service.registry.store import Publish, Version, Write, conflict


class FileStore:
    is_remote = False

    def __init__(self, folder: Path) -> None:
        self._folder, self._drafts = folder, folder / ".drafts"
        self._prefix = f"{folder}/"
        for path in (folder, self._drafts):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._sweep()

    @contextlib.contextmanager
    def draft(self, write: Write) -> Iterator[Publish]:
        with self._locked_file() as (descriptor, path):

            def publish(name: str, *, expected: Version | None = None) -> Version:
                with self._lock(".writes.lock"):
                    if self.version(name) != expected:
                        raise conflict()
                    if not (folder := (self._folder / name).parent).exists():
                        folder.mkdir(mode=0o700)
                        _sync(self._folder)
                    (os.link if expected is None else os.replace)(path, self._folder / name)
                _sync(folder)
                return _version(os.fstat(descriptor))

            with os.fdopen(descriptor, "wb", closefd=False) as file:
                write(file)
            # The kernel's own times are too coarse to tell apart two files that reuse one inode.
            os.utime(descriptor, ns=(time.time_ns(),) * 2)
            _flush(descriptor)
            yield publish

    def open(self, name: str) -> tuple[IO[bytes], Version]:
        file = (self._folder / name).open("rb")
        return file, _version(os.fstat(file.fileno()))

    def version(self, name: str) -> Version | None:
        try:
            return _version(os.stat(self._prefix + name))  # noqa: PTH116  (a Path costs more than the call)
        except FileNotFoundError:
            return None

    def delete(self, name: str, *, expected: Version | None = None) -> None:
        with self._lock(".writes.lock"):
            if expected is not None and self.version(name) not in (None, expected):
                raise conflict()
            (path := self._folder / name).unlink(missing_ok=True)
        if path.parent.exists():
            _sync(path.parent)

    def names(self, suffix: str, folder: str = "") -> list[str]:
        if folder and not (self._folder / folder).exists():
            return []
        files = os.listdir(self._folder / folder)  # noqa: PTH208  (likewise)
        return sorted(file.removesuffix(suffix) for file in files if file.endswith(suffix) and file[0] != ".")

    @contextlib.contextmanager
    def claim(self) -> Iterator[str]:
        with self._locked_file() as (_, path):
            yield path.name

    def is_claimed(self, token: str) -> bool:
        try:
            with _opened(self._drafts / token, os.O_RDONLY) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def exclusive(self) -> contextlib.AbstractContextManager[None]:
        return self._lock(".names.lock")

    @contextlib.contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with _opened(self._folder / name, os.O_RDWR | os.O_CREAT) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _locked_file(self) -> Iterator[tuple[int, Path]]:
        """It is locked from birth, which is how others tell a live process's from a dead one's."""
        with self._lock(".drafts.lock"):
            descriptor, name = tempfile.mkstemp(dir=self._drafts)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield descriptor, Path(name)
        finally:
            os.close(descriptor)
            Path(name).unlink(missing_ok=True)

    def _sweep(self) -> None:
        # Taking each lock makes its file now. A full disk might have no room for it by the time of a delete.
        with self.exclusive(), self._lock(".writes.lock"), self._lock(".drafts.lock"):
            for path in self._drafts.iterdir():
                if not self.is_claimed(path.name):
                    path.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    with _opened(folder, os.O_RDONLY) as descriptor:
        _flush(descriptor)


def _version(status: os.stat_result) -> Version:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _flush(descriptor: int) -> None:
    """On macOS, fsync stops at the drive's own cache. Network drives there offer nothing better."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


@contextlib.contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
