"""Loaded models, bounded by bytes. An entry counts only while its version is the store's."""

import threading
import time
from collections.abc import Callable

from cachetools import LRUCache

from pca_service.registry.store import Version
from pca_service.registry.stored import StoredModel

_SWEEP_SECONDS = 1
# What Python's own objects add to a model, and to each of its names.
_MODEL_BYTES, _NAME_BYTES = 8192, 100


class Cache:
    def __init__(self, capacity: float, version: Callable[[str], Version | None]) -> None:
        self.models: LRUCache[tuple[str, Version], StoredModel] = LRUCache(capacity, _size)
        self._version, self._lock, self._next_sweep = version, threading.Lock(), 0.0

    def get(self, name: str, version: Version) -> StoredModel | None:
        with self._lock:
            return self.models.get((name, version))

    def put(self, name: str, version: Version, stored: StoredModel) -> None:
        if time.monotonic() >= self._next_sweep:
            self.sweep()
        if _size(stored) <= self.models.maxsize:
            with self._lock:
                self.models[name, version] = stored

    def sweep(self, only: str | None = None) -> None:
        """Let go of models that have been deleted, here or by other workers."""
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        with self._lock:
            keys = list(self.models)
        for name, version in keys:
            if only in (None, name) and self._version(name) != version:
                with self._lock:
                    self.models.pop((name, version), None)


def _size(stored: StoredModel) -> int:
    names = [*stored.columns.features, *stored.history.batches, *(column.name for column in stored.columns.ignored)]
    return stored.model.nbytes + _MODEL_BYTES + sum(len(name) + _NAME_BYTES for name in names)
