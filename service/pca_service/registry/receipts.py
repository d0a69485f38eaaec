"""What each idempotency key stands for, kept in the registry's store so that every worker and replica agrees.

A receipt is written before the work, and gives the result a mark. Every try of the request makes its result under
that mark, and the store lets only one create it. So no try waits for another, or needs to know whether it is alive.
"""

import contextlib
import hashlib
import threading
import time
from dataclasses import dataclass
from datetime import timedelta

from pydantic import BaseModel, ValidationError

from pca_service.errors import Conflict, KeyReused, ServiceError, quote
from pca_service.registry.store import Store, Version, get, put

KEPT_FOR = timedelta(hours=24)
# A sweep reads every receipt, so it is rare.
_SWEEP_SECONDS = KEPT_FOR.total_seconds() / 4
_FOLDER, _SUFFIX = ".receipts/", ".receipt"


class _Record(BaseModel):
    fingerprint: str
    mark: str
    expires: float
    is_done: bool = False


@dataclass(frozen=True)
class Receipt:
    _store: Store
    _name: str
    _record: _Record
    _version: Version

    @property
    def mark(self) -> str:
        return self._record.mark

    def is_done(self) -> bool:
        """Whether a try has made the result, which may since have been deleted."""
        return self._store.version(self._name) != self._version or self._record.is_done

    def finish(self) -> None:
        """The result exists, so the request has succeeded even if this cannot be noted."""
        if not self._record.is_done:
            done = self._record.model_copy(update={"is_done": True})
            with contextlib.suppress(ServiceError, OSError):
                put(self._store, self._name, done.model_dump_json().encode(), expected=self._version)


class Receipts:
    def __init__(self, store: Store) -> None:
        self._store, self._next_sweep = store, 0.0

    def take(self, key: str, fingerprint: str, new_mark: str) -> Receipt:
        """The receipt of this key's first request, which must have been the same one."""
        self._sweep_if_due()
        name = _FOLDER + hashlib.sha256(key.encode()).hexdigest() + _SUFFIX
        record, version = self._read(name)
        if record is None:
            record = _Record(fingerprint=fingerprint, mark=new_mark, expires=time.time() + KEPT_FOR.total_seconds())
            try:
                version = put(self._store, name, record.model_dump_json().encode(), expected=version)
            except Conflict:
                record, version = self._read(name)
                if record is None:
                    raise
        if record.fingerprint != fingerprint:
            raise KeyReused(
                f"The Idempotency-Key {quote(key)} was first sent with another path, other options or another body. "
                "Give each new request a new key."
            )
        return Receipt(self._store, name, record, version)

    def sweep(self) -> None:
        for name in (_FOLDER + stem + _SUFFIX for stem in self._store.names(_SUFFIX, _FOLDER)):
            record, version = self._read(name)
            if record is None and version is not None:
                with contextlib.suppress(Conflict):
                    self._store.delete(name, expected=version)

    def _sweep_if_due(self) -> None:
        def sweep() -> None:
            with contextlib.suppress(ServiceError, OSError):  # the next one will do
                self.sweep()

        if time.time() >= self._next_sweep:
            self._next_sweep = time.time() + _SWEEP_SECONDS
            threading.Thread(target=sweep, name="receipts", daemon=True).start()

    def _read(self, name: str) -> tuple[_Record | None, Version | None]:
        """One that has expired or is damaged has a version, but no record."""
        if (entry := get(self._store, name)) is None:
            return None, None
        with contextlib.suppress(ValidationError):
            if (record := _Record.model_validate_json(entry.content)).expires > time.time():
                return record, entry.version
        return None, entry.version
