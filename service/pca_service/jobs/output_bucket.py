"""An output root on S3, which cannot rename a folder.

While drafts are copied into a destination, it holds a guard: a file that is named like a part and is not Parquet, so
that every reader fails rather than see some of the rows. Only one job can create it, which settles a race too.
"""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import IO

from obstore.exceptions import AlreadyExistsError, PreconditionError
from obstore.store import S3Store

from pca_service.bucket import reaching
from pca_service.errors import JobInterrupted
from pca_service.jobs.data_bucket import bucket_at
from pca_service.jobs.executors import in_threads
from pca_service.jobs.output_root import SUCCESS, Finish, taken

GUARD = "incomplete.parquet"
_WHAT = "The output root's bucket"
_DRAFTS = "_drafts"
_TRACE = "begun"
"""Among a job's drafts, this is removed last, so that a clearing up that is cut short is done again."""
_REQUESTS_AT_ONCE = 8
_UPLOADS_AT_ONCE = 4


@dataclass(frozen=True)
class OutputBucket:
    url: str

    def require_free(self, destination: str) -> None:
        self._require_only(destination, set())

    def begin(self, job_id: str) -> None:
        with reaching(_WHAT):
            self._bucket.put(f"{_DRAFTS}/{job_id}/{_TRACE}", b"")

    @contextlib.contextmanager
    def draft(self, job_id: str, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with reaching(_WHAT):
                self._bucket.put(f"{_DRAFTS}/{job_id}/{name}", file, max_concurrency=_UPLOADS_AT_ONCE)

    def prepare(self, job_id: str, destination: str, drafts: Mapping[str, str], marker: str) -> Finish:
        def copy(draft: str) -> None:
            self._bucket.copy(f"{_DRAFTS}/{job_id}/{draft}", f"{destination}/{drafts[draft]}")

        results = {marker, *drafts.values()}  # an earlier try may have left some of these, and the guard
        self._require_only(destination, {GUARD, *results})  # first, so as not to put the guard in a finished result
        with reaching(_WHAT):
            if not self._guard(job_id, destination):
                raise taken(destination)
            self._require_only(destination, {GUARD, *results})
            list(in_threads(copy, drafts, _REQUESTS_AT_ONCE))
            self._bucket.put(f"{destination}/{marker}", b"")
        return partial(self._finish, destination, results)

    def discard(self, job_id: str, destination: str | None) -> None:
        folder = f"{_DRAFTS}/{job_id}"
        with reaching(_WHAT):
            self._delete(f"{folder}/{name}" for name in self._names(folder) if name != _TRACE)
            if destination:
                self._withdraw(job_id, destination)
            self._delete([f"{folder}/{_TRACE}"])

    def with_drafts(self) -> list[str]:
        with reaching(_WHAT):
            return [path.rpartition("/")[2] for path in self._bucket.list_with_delimiter(_DRAFTS)["common_prefixes"]]

    @property
    def _bucket(self) -> S3Store:
        return bucket_at(self.url)

    def _finish(self, destination: str, results: set[str]) -> None:
        with reaching(_WHAT):
            if not results <= set(self._names(destination)):
                raise JobInterrupted("Some of the job's results were removed before it ended. Submit it again.")
            with contextlib.suppress(FileNotFoundError):
                self._bucket.delete(f"{destination}/{GUARD}")
            self._bucket.put(f"{destination}/{SUCCESS}", b"")

    def _require_only(self, destination: str, own: set[str]) -> None:
        above = accumulate(destination.split("/")[:-1], lambda path, name: f"{path}/{name}")
        marks = [f"{folder}/{name}" for folder in above for name in (SUCCESS, GUARD)]
        with reaching(_WHAT):
            holds_more = self._size(destination) or any(name not in own for name in self._names(destination))
            if holds_more or any(self._size(path) is not None for path in marks):
                raise taken(destination)

    def _withdraw(self, job_id: str, destination: str) -> None:
        names = list(self._names(destination))
        if SUCCESS not in names and (own := [name for name in names if job_id in name]):
            self._guard(job_id, destination)
            self._delete(f"{destination}/{name}" for name in own)
        if self._is_guarded_by(job_id, destination):
            self._bucket.delete(f"{destination}/{GUARD}")

    def _guard(self, job_id: str, destination: str) -> bool:
        """Whether the guard is now this job's. A request that was retried may find its own first try there."""
        with contextlib.suppress(AlreadyExistsError, PreconditionError):
            self._bucket.put(f"{destination}/{GUARD}", _guard_text(job_id), mode="create")
        return self._is_guarded_by(job_id, destination)

    def _is_guarded_by(self, job_id: str, destination: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            guard = self._bucket.get(f"{destination}/{GUARD}")
            return guard.meta["size"] == len(_guard_text(job_id)) and guard.bytes() == _guard_text(job_id)
        return False

    def _names(self, folder: str) -> Iterator[str]:
        """Without the empty object by which a console marks the folder itself."""
        paths = (each["path"] for page in self._bucket.list(folder) for each in page)
        return (path.removeprefix(folder + "/") for path in paths if path != folder)

    def _size(self, path: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            return self._bucket.head(path)["size"]
        return None

    def _delete(self, paths: Iterable[str]) -> None:
        """To the end, even in a job that has been told to stop."""
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            list(pool.map(self._bucket.delete, paths))


def _guard_text(job_id: str) -> bytes:
    return f"The job {job_id} has not finished writing this folder.\n".encode()
