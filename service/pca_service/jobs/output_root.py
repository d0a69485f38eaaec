"""The only way that a job leaves results: what any output root offers, and one that is a folder.

Tasks write drafts, which no reader takes for Parquet. Only the service turns drafts into a result, so a task that
is run twice, or that outlives its job, can do no harm.
"""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol

from pca_core import InvalidOption
from pca_service.errors import DestinationTaken, StorageFull, quote
from pca_service.jobs.data_root import open_within
from pca_service.jobs.executors import in_threads
from pca_service.problems import NO_ROOM

SUCCESS = "_SUCCESS"
DRAFTS = "_drafts-"
"""With a job's id, the name of its folder of drafts."""
_RESULT = "result"
_FLUSHES_AT_ONCE = 16  # a disk settles them together

Finish = Callable[[], None]


class OutputRoot(Protocol):
    """It travels to a cluster's workers, so it holds no key. A call that raises StoreDown is safe to repeat."""

    def require_free(self, destination: str) -> None:
        """Refuse one that holds anything, or that is inside another result."""

    def begin(self, job_id: str) -> None: ...

    def draft(self, job_id: str, name: str) -> AbstractContextManager[IO[bytes]]: ...

    def prepare(self, job_id: str, destination: str, drafts: Mapping[str, str], marker: str) -> Finish:
        """Do the slow work of giving `drafts` their names. Nothing passes for a result until that is finished."""

    def discard(self, job_id: str, destination: str | None) -> None:
        """Remove all that the job has left, but for a finished result."""

    def with_drafts(self) -> list[str]:
        """The ids of jobs."""


@dataclass(frozen=True)
class OutputFolder:
    """A result is put together among the drafts, and appears whole in one rename."""

    root: Path

    def require_free(self, destination: str) -> None:
        names = destination.split("/")
        with _explaining(destination), contextlib.suppress(FileNotFoundError):
            for depth in range(1, len(names) + 1):
                with self._opened(names[:depth]) as folder:
                    held = os.listdir(folder)  # noqa: PTH208  (a Path would follow links)
                if SUCCESS in held or (held and depth == len(names)):
                    raise taken(destination)

    def begin(self, job_id: str) -> None:
        with _explaining(DRAFTS + job_id):
            (self.root / (DRAFTS + job_id) / _RESULT).mkdir(parents=True)

    @contextlib.contextmanager
    def draft(self, job_id: str, name: str) -> Iterator[IO[bytes]]:
        with _explaining(DRAFTS + job_id), self._opened([DRAFTS + job_id]) as drafts:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=drafts)
        with _if_full(), os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if sys.platform == "linux":  # the disk starts on it now, so `prepare` seldom has to wait
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def prepare(self, job_id: str, destination: str, drafts: Mapping[str, str], marker: str) -> Finish:
        def flush(draft: str) -> None:
            with _if_full(), self._opened([DRAFTS + job_id, draft]) as file:
                os.fsync(file)

        list(in_threads(flush, drafts, _FLUSHES_AT_ONCE))
        with self._opened([DRAFTS + job_id]) as folder, self._opened([DRAFTS + job_id, _RESULT]) as result:
            for draft, name in drafts.items():
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=result)
            for name in (marker, SUCCESS):
                os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=result))
            os.fsync(result)
        return partial(self._finish, job_id, destination)

    def discard(self, job_id: str, destination: str | None) -> None:
        with contextlib.suppress(OSError), self._opened([DRAFTS + job_id]) as drafts:
            # In one step, so that a job that was taken for dead cannot publish what is half removed.
            os.rename(_RESULT, _RESULT + "-void", src_dir_fd=drafts, dst_dir_fd=drafts)
        shutil.rmtree(self.root / (DRAFTS + job_id), ignore_errors=True)

    def with_drafts(self) -> list[str]:
        return [path.name.removeprefix(DRAFTS) for path in self.root.glob(DRAFTS + "*")]

    def _finish(self, job_id: str, destination: str) -> None:
        self.require_free(destination)
        *parents, name = destination.split("/")
        with _explaining(destination):
            for depth, parent in enumerate(parents):
                with self._opened(parents[:depth]) as above, contextlib.suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=above)
                    os.fsync(above)
            with self._opened([DRAFTS + job_id]) as drafts, self._opened(parents) as above:
                os.rename(_RESULT, name, src_dir_fd=drafts, dst_dir_fd=above)  # fails on a folder that holds anything
                os.fsync(above)

    @contextlib.contextmanager
    def _opened(self, names: Sequence[str]) -> Iterator[int]:
        descriptor = open_within(self.root, names)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


def taken(destination: str) -> DestinationTaken:
    return DestinationTaken(
        f"destination {quote(destination)} holds something already, is inside another result, or is another job's. "
        "A job never overwrites: choose a new one, or remove what is there."
    )


@contextlib.contextmanager
def _if_full() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise StorageFull("The output root is full. Free some space, and submit the job again.") from None


@contextlib.contextmanager
def _explaining(path: str) -> Iterator[None]:
    try:
        with _if_full():
            yield
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            raise taken(path) from None
        if error.errno == errno.ELOOP:
            raise InvalidOption(f"{quote(path)} has a link in it, which might lead outside the output root.") from None
        raise InvalidOption(f"{quote(path)} cannot be written under the output root: {error.strerror}.") from None
