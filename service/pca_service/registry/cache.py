"""Loaded models, bounded by bytes. An entry counts only while its stamp is the store's."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from pca_service.registry.stored import StoredModel

_SWEEP_SECONDS = 1


class Cache:
    def __init__(self, capacity: float, stamp: Callable[[str], Hashable | None]) -> None:
        self._capacity, self._stamp = capacity, stamp
        self._entries: OrderedDict[str, tuple[Hashable, StoredModel, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._next_sweep = 0.0
        self.size = 0

    def get(self, name: str, stamp: Hashable) -> StoredModel | None:
        with self._lock:
            entry = self._entries.get(name)
            if entry is None or entry[0] != stamp:
                return None
            self._entries.move_to_end(name)
            return entry[1]

    def put(self, name: str, stamp: Hashable, stored: StoredModel) -> None:
        self._sweep()
        names = [*stored.columns.features, *stored.history.batches, *(c.name for c in stored.columns.ignored)]
        size = stored.model.nbytes + sum(len(text) + 100 for text in names) + 8192
        with self._lock:
            self._remove(name)
            if size <= self._capacity:
                self._entries[name] = stamp, stored, size
                self.size += size
            while self.size > self._capacity:
                self._remove(next(iter(self._entries)))

    def discard(self, name: str) -> None:
        with self._lock:
            self._remove(name)

    def _remove(self, name: str) -> None:
        if entry := self._entries.pop(name, None):
            self.size -= entry[2]

    def _sweep(self) -> None:
        """Let go of models that other workers have deleted."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        with self._lock:
            entries = list(self._entries.items())
        for name, (stamp, _, _) in entries:
            if self._stamp(name) != stamp:
                self.discard(name)
