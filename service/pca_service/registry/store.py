"""What a registry needs of the place where its bytes are kept. To add a backend, implement this."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import IO, Protocol

Write = Callable[[IO[bytes]], object]


class Publish(Protocol):
    def __call__(self, name: str, *, replace: bool = False) -> None:
        """Atomically and durably give the draft a name. Without `replace`, a taken one is a FileExistsError."""


class Store(Protocol):
    def draft(self, write: Write) -> AbstractContextManager[Publish]:
        """Write something that nobody can see yet, and that vanishes unless it is published."""

    def open(self, name: str) -> IO[bytes]:
        """Raises FileNotFoundError."""

    def stamp(self, name: str) -> Hashable | None:
        """Cheap, and different for each thing ever stored under this name. None if nothing is."""

    def delete(self, name: str) -> None: ...

    def names(self, suffix: str) -> list[str]:
        """Sorted, without the suffix."""

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Excludes every other thread and process. A holder's death releases it."""

    def is_locked(self, name: str) -> bool: ...


def put(store: Store, name: str, content: bytes) -> None:
    with store.draft(lambda file: file.write(content)) as publish:
        publish(name, replace=True)


def get(store: Store, name: str) -> bytes | None:
    try:
        with store.open(name) as file:
            return file.read()
    except FileNotFoundError:
        return None
