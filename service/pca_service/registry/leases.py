"""Signs of life in a bucket. While a process has claims, it keeps rewriting one object that lists them.

A lease's age is the difference of two times that the store gave, so no replica's clock matters.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from math import inf

from obstore.store import S3Store
from pydantic import BaseModel, Field

from pca_service.errors import Unavailable
from pca_service.registry.health import Health

# Several renewals in a row must fail before a worker is taken for dead.
LEASE_SECONDS, RENEWAL_SECONDS = 15.0, 2.0
_ABANDONED_SECONDS = 24 * 3600  # far longer than any stall, since a lease that is missing counts as dead at once
_CLOCK_SECONDS = 60  # how long a reading of the store's clock is carried forward
_FOLDER = ".leases"


class _Lease(BaseModel):
    holder: str = Field(default_factory=lambda: secrets.token_hex(8))
    issued: int = 0
    held: set[int] = set()

    def covers(self, serial: int) -> bool:
        """A claim newer than this copy is covered too, so making one needs no write."""
        return serial in self.held or serial >= self.issued


class Leases:
    def __init__(
        self, bucket: S3Store, calling: Callable[..., contextlib.AbstractContextManager[None]], health: Health
    ) -> None:
        self._bucket, self._calling, self._health = bucket, calling, health
        self._own: _Lease | None = None
        self._lock = threading.Lock()
        self._clock_read_at, self._clock = -inf, 0.0

    @contextlib.contextmanager
    def claim(self) -> Iterator[str]:
        while True:
            with self._lock:
                if lease := self._own:
                    lease.held.add(serial := lease.issued)
                    lease.issued += 1
                    break
            self._begin()
        try:
            yield f"{lease.holder}-{serial}"
        finally:
            with self._lock:
                lease.held.remove(serial)

    def is_claimed(self, token: str) -> bool:
        holder, _, serial = token.partition("-")
        if not (holder.isalnum() and serial.isdecimal()):  # it came in a copy of a folder
            return False
        if (own := self._own) and own.holder == holder:
            return int(serial) in own.held
        now = self._now()
        try:
            with self._calling(may_be_missing=True):
                reply = self._bucket.get(f"{_FOLDER}/{holder}")
                renewed, lease = reply.meta["last_modified"], _Lease.model_validate_json(reply.bytes().to_bytes())
        except FileNotFoundError:
            return False
        # Nobody can renew during an outage, so silence counts only from its end.
        silence = min(now - renewed.timestamp(), self._health.seconds_well)
        return lease.covers(int(serial)) and silence < LEASE_SECONDS

    def sweep(self) -> None:
        """Remove the leases that killed processes left."""
        oldest = self._now() - _ABANDONED_SECONDS
        with self._calling(), contextlib.suppress(FileNotFoundError):
            for lease in self._bucket.list(_FOLDER).collect():
                if lease["last_modified"].timestamp() < oldest:
                    self._bucket.delete(lease["path"])

    def _begin(self) -> None:
        self._write(lease := _Lease())
        with self._lock:
            self._own = self._own or lease
        threading.Thread(target=self._renew, args=[lease], name="lease", daemon=True).start()

    def _renew(self, lease: _Lease) -> None:
        while True:
            time.sleep(RENEWAL_SECONDS)
            with self._lock:
                if not lease.held:
                    self._own = None if self._own is lease else self._own
                    break
                copy = lease.model_copy(deep=True)
            with contextlib.suppress(Unavailable):
                self._write(copy)
        with contextlib.suppress(Unavailable), self._calling():
            self._bucket.delete(f"{_FOLDER}/{lease.holder}")

    def _write(self, lease: _Lease) -> None:
        with self._calling():
            self._bucket.put(f"{_FOLDER}/{lease.holder}", lease.model_dump_json().encode())

    def _now(self) -> float:
        """By the store's clock, and never ahead of it."""
        if time.monotonic() - self._clock_read_at > _CLOCK_SECONDS:
            with self._calling():
                self._bucket.put(name := f"{_FOLDER}/clock-{secrets.token_hex(8)}", b"now")
                written = self._bucket.head(name)["last_modified"].timestamp()
                self._bucket.delete(name)
            self._clock, self._clock_read_at = written - time.monotonic(), time.monotonic()
        return self._clock + time.monotonic()
