"""A store under one prefix of an S3 bucket. A version is an ETag."""

import contextlib
import functools
import io
import mmap
import secrets
import tempfile
import time
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from pca_service.bucket import ObjectFile, open_bucket, reaching
from pca_service.errors import Conflict, LimitExceeded, StoreDown, StoreRefused
from pca_service.limits import MEGABYTE
from pca_service.registry.health import Health
from pca_service.registry.leases import Leases
from pca_service.registry.store import Publish, Version, Write, conflict

if TYPE_CHECKING:
    from obstore import PutMode

# For small requests. Writes get longer, because SeaweedFS holds back those that collide for up to 12 seconds.
_READ_SECONDS, _WRITE_SECONDS = 4, 30
_RETRY_SECONDS = 2
_SLOWEST_BYTES_A_SECOND = MEGABYTE
# obstore cannot put a condition on an upload in parts. The default limits admit no model of even half this.
LARGEST_PUT = 5 * 10**9
# A small object is held in memory and read in one request. Others are read in the ranges that AWS advises.
_SMALL_BYTES, _RANGE_BYTES = MEGABYTE, 8 * MEGABYTE
_PUT_ATTEMPTS, _PAUSE_SECONDS = 5, 0.05
_MARK = "pca-write"  # the metadata in which each write leaves a random mark
_WHAT = "The registry's store"
_NO_SUCH_TAG = f'"{"0" * 32}"'


class _Head(NamedTuple):
    e_tag: str | None = None
    size: int = 0
    mark: str | None = None

    @property
    def version(self) -> str | None:
        """An empty object is what a conditional delete leaves, and counts as none."""
        return self.e_tag if self.size else None


class BucketStore:
    is_remote = True

    def __init__(self, url: str, health: Health) -> None:
        self.health = health
        # obstore fixes the time limit and any extra header for a whole client, so a few clients are kept.
        self._open = functools.lru_cache(16)(functools.partial(_open_for, url))
        self._bucket = self._open(_READ_SECONDS)
        self._deletes_conditionally = False
        self.leases = Leases(self._bucket, self._calling, health)
        self.claim, self.is_claimed = self.leases.claim, self.leases.is_claimed

    def verify(self) -> None:
        """Raises StoreRefused unless the store keeps to the conditions of a write, on which every promise rests."""
        name = f".probes/{secrets.token_hex(8)}"
        with self._calling():
            self._bucket.put(name, b"first")
            try:
                modes: list[PutMode] = ["create", {"e_tag": _NO_SUCH_TAG}]
                if any(self._put_if(name, b"second", mode) for mode in modes):
                    raise StoreRefused(
                        f"{_WHAT} ignores conditional writes (If-None-Match and If-Match), so replicas would overwrite "
                        "each other's models. Use a store, or a version of it, that has them."
                    )
                try:
                    self._open(_READ_SECONDS, _NO_SUCH_TAG).delete(name)
                except BaseError as error:
                    self._deletes_conditionally = isinstance(error, PreconditionError)
            finally:
                self._remove(name)

    @contextlib.contextmanager
    def draft(self, write: Write) -> Iterator[Publish]:
        with tempfile.SpooledTemporaryFile(_SMALL_BYTES) as file:
            write(file)
            if (size := file.seek(0, io.SEEK_END)) > LARGEST_PUT:
                raise LimitExceeded(f"The model takes {size:,} bytes, and a bucket takes {LARGEST_PUT:,} at most.")
            file.seek(0)
            content = file.read() if size <= _SMALL_BYTES else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        yield functools.partial(self._publish, memoryview(content))

    def open(self, name: str) -> tuple[IO[bytes], Version]:
        with self._calling(may_be_missing=True):
            reply = self._bucket.get(name)
            size, e_tag = reply.meta["size"], reply.meta["e_tag"]
            if not size:
                raise FileNotFoundError(name)
            if size <= _SMALL_BYTES:
                return io.BytesIO(reply.bytes().to_bytes()), e_tag
        ranges = _Ranges(self.health, self._open(_time_for(_RANGE_BYTES, _READ_SECONDS)), name, size, e_tag)
        return io.BufferedReader(ranges, _SMALL_BYTES // 4), e_tag

    def version(self, name: str) -> str | None:
        return self._head(name).version

    def delete(self, name: str, *, expected: Version | None = None) -> None:
        """Many stores ignore a condition on DELETE, where a late one could take a newer object with it.

        So the object is emptied by a conditional write, and removed only if the store can be trusted to.
        """
        if expected is None:
            with self._calling():
                self._remove(name)
            return
        try:
            emptied = self._publish(memoryview(b""), name, expected=expected)
        except Conflict:
            if self.version(name) is not None:
                raise
            return
        if self._deletes_conditionally:
            with self._calling(), contextlib.suppress(FileNotFoundError, PreconditionError, AlreadyExistsError):
                self._open(_WRITE_SECONDS, emptied).delete(name)

    def names(self, suffix: str, folder: str = "") -> list[str]:
        return sorted(self.versions(suffix, folder))

    def versions(self, suffix: str, folder: str = "") -> dict[str, str]:
        with self._calling():
            objects = self._bucket.list_with_delimiter(folder or None)["objects"]
        tags = {each["path"].removeprefix(folder): str(each["e_tag"]) for each in objects if each["size"]}
        return {name.removesuffix(suffix): tags[name] for name in tags if name.endswith(suffix) and name[0] != "."}

    def _publish(self, content: memoryview, name: str, *, expected: Version | None = None) -> str:
        """A failed write may have taken effect, if its reply was lost. Its mark tells it from a rival's."""
        mark, over = secrets.token_hex(16), expected
        for attempt in range(_PUT_ATTEMPTS):
            time.sleep(attempt * _PAUSE_SECONDS)
            failure = None
            try:
                with self._calling():
                    if e_tag := self._put_if(name, content, {"e_tag": str(over)} if over else "create", mark):
                        return e_tag
            except StoreDown as error:
                failure = error
            if (found := self._head(name)).mark == mark:
                return str(found.e_tag)
            if found.version != expected:  # also after a failure: a store may refuse a long upload by hanging up
                break
            if failure:
                raise failure
            over = found.e_tag  # it met an emptied object, or a 409, with which S3 asks for another try
        raise conflict()

    def _put_if(self, name: str, content: bytes | memoryview, mode: "PutMode", mark: str = "none") -> str | None:
        bucket = self._open(_time_for(len(content), _WRITE_SECONDS))
        with contextlib.suppress(AlreadyExistsError, PreconditionError):
            return bucket.put(name, content, mode=mode, attributes={_MARK: mark})["e_tag"]
        return None

    def _head(self, name: str) -> _Head:
        with contextlib.suppress(FileNotFoundError), self._calling(may_be_missing=True):
            reply = self._bucket.get(name, options={"head": True})
            return _Head(reply.meta["e_tag"], reply.meta["size"], reply.attributes.get(_MARK))
        return _Head()

    def _remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._bucket.delete(name)

    @contextlib.contextmanager
    def _calling(self, *, may_be_missing: bool = False) -> Iterator[None]:
        """A 404 to a write or a listing is not the store's. A proxy may give one while the store is away."""
        with self.health.calling():
            try:
                with reaching(_WHAT):
                    yield
            except FileNotFoundError:
                if may_be_missing:
                    raise
                raise StoreDown(f"{_WHAT} is down (404). Try again shortly.") from None


class _Ranges(ObjectFile):
    """Reads are kept short enough for one time limit."""

    def __init__(self, health: Health, bucket: S3Store, name: str, size: int, e_tag: str | None) -> None:
        super().__init__(bucket, name, size, e_tag, _WHAT)
        self._health = health

    def readinto(self, buffer: Any) -> int:
        with self._health.calling():
            return super().readinto(memoryview(buffer)[:_RANGE_BYTES])


def check_bucket(url: str) -> bool:
    """Whether it answers. Raises StoreRefused for what waiting would not mend."""
    try:
        store = BucketStore(url, Health())
    except (BaseError, ValueError) as error:
        raise StoreRefused(f"its name or an AWS_* variable is wrong. {str(error).splitlines()[0]}") from None
    with contextlib.suppress(StoreDown):
        store.verify()
        return True
    return False


def _time_for(size: int, least: int) -> int:
    """The time for the bytes is rounded up to a power of two, so that requests of many sizes share a client."""
    seconds = size // _SLOWEST_BYTES_A_SECOND
    return least + (1 << seconds.bit_length() if seconds else 0)


def _open_for(url: str, timeout: float, if_match: str | None = None) -> S3Store:
    headers = {"if-match": if_match} if if_match else None
    return open_bucket(url, timeout=timeout, retry_for=_RETRY_SECONDS, headers=headers)
