"""What the service needs of the place where its bytes are kept: conditional writes, and signs of life."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import IO, NamedTuple, Protocol, TypeVar

from pca_service.errors import Conflict

T = TypeVar("T")
Write = Callable[[IO[bytes]], object]
Version = Hashable
"""Changes whenever a name's content does. The same content, written again, may get the same version."""

_READS_AT_ONCE = 16


class Publish(Protocol):
    def __call__(self, name: str, *, expected: Version | None = None) -> Version:
        """Give the draft a name, atomically and durably. Raises Conflict unless the name has the expected version.

        By default, nothing is expected to be there.
        """


class Store(Protocol):
    """Any method of a remote store may wait, or raise Unavailable. A write that raises it may yet take effect."""

    is_remote: bool

    def draft(self, write: Write) -> AbstractContextManager[Publish]:
        """Write something, not empty, that nobody can see yet and that vanishes unless it is published."""

    def open(self, name: str) -> tuple[IO[bytes], Version]:
        """Raises FileNotFoundError. Reading may raise Conflict once the name has another version."""

    def version(self, name: str) -> Version | None:
        """None if nothing has this name."""

    def delete(self, name: str, *, expected: Version | None = None) -> None:
        """Raises Conflict if the name holds any version but the expected one. With none expected, any will do."""

    def names(self, suffix: str, folder: str = "") -> list[str]:
        """Sorted, without the folder and the suffix. A name may begin with one folder, such as `.jobs/`."""

    def claim(self) -> AbstractContextManager[str]:
        """A token to put in a record, by which others can tell that its writer is still at work."""

    def is_claimed(self, token: str) -> bool:
        """False once the claim has been left, or its process is gone. A remote store takes some seconds to tell.

        It cannot tell a dead process from a stalled one, so take over a record only by a conditional write.
        """


class LocalStore(Store, Protocol):
    def exclusive(self) -> AbstractContextManager[object]:
        """One holder at a time, among all threads and processes. A holder's death releases it."""


class Entry(NamedTuple):
    content: bytes
    version: Version


def put(store: Store, name: str, content: bytes, *, expected: Version | None = None) -> Version:
    """Create, or replace the expected version. Raises Conflict."""
    with store.draft(lambda file: file.write(content)) as publish:
        return publish(name, expected=expected)


def get(store: Store, name: str) -> Entry | None:
    try:
        file, version = store.open(name)
    except FileNotFoundError:
        return None
    with file:
        return Entry(file.read(), version)


def read_each(store: Store, read: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
    """`map`, but several at a time where each read is a wait."""
    if not store.is_remote:
        yield from map(read, names)
        return
    names = iter(names)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        while batch := list(itertools.islice(names, _READS_AT_ONCE)):
            yield from pool.map(read, batch)


def conflict() -> Conflict:
    return Conflict("Another request changed the registry at the same moment. Try again.")
