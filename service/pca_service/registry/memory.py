"""A store in one process's memory, lost when it stops."""

import contextlib
import io
import itertools
import threading
from collections.abc import Iterator
from typing import IO

from pca_service.errors import StorageFull
from pca_service.limits import MEGABYTE
from pca_service.registry.store import Entry, Publish, Version, Write, conflict

_NOTHING = Entry(b"", None)


class MemoryStore:
    is_remote = False

    def __init__(self, megabytes: float) -> None:
        self._megabytes = megabytes
        self._used = 0
        self._entries: dict[str, Entry] = {}
        self._serials = itertools.count()
        self._claims: set[str] = set()
        self._changing, self._exclusive = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def draft(self, write: Write) -> Iterator[Publish]:
        file = io.BytesIO()
        write(file)
        content = file.getvalue()

        def publish(name: str, *, expected: Version | None = None) -> Version:
            with self._changing:
                if (old := self._entries.get(name, _NOTHING)).version != expected:
                    raise conflict()
                if old is _NOTHING and self._used + len(content) > self._megabytes * MEGABYTE:
                    raise StorageFull(
                        f"The memory registry is full at {self._megabytes:g} MB (PCA_MAX_MEMORY_REGISTRY_MB). "
                        "Delete some models."
                    )
                self._used += len(content) - len(old.content)
                self._entries[name] = new = Entry(content, next(self._serials))
            return new.version

        yield publish

    def open(self, name: str) -> tuple[IO[bytes], Version]:
        if (entry := self._entries.get(name)) is None:
            raise FileNotFoundError(name)
        return io.BytesIO(entry.content), entry.version

    def version(self, name: str) -> Version | None:
        return self._entries.get(name, _NOTHING).version

    def delete(self, name: str, *, expected: Version | None = None) -> None:
        with self._changing:
            if expected is not None and self.version(name) not in (None, expected):
                raise conflict()
            self._used -= len(self._entries.pop(name, _NOTHING).content)

    def names(self, suffix: str, folder: str = "") -> list[str]:
        names = (name.removeprefix(folder) for name in list(self._entries) if name.startswith(folder))
        return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix) and "/" not in name)

    @contextlib.contextmanager
    def claim(self) -> Iterator[str]:
        self._claims.add(token := str(next(self._serials)))
        try:
            yield token
        finally:
            self._claims.remove(token)

    def is_claimed(self, token: str) -> bool:
        return token in self._claims

    def exclusive(self) -> threading.Lock:
        return self._exclusive
