"""Which names are models and which are aliases. The registry has the rules, and a catalog holds races to them.

Every name here is in lower case. A `Rule` raises unless a change may be made, and the change is then made only if no
other has come in between. It may be asked more than once.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from pca_service.errors import DamagedModel, Unavailable
from pca_service.registry.store import LocalStore, Store, Version, Write, get, put

MODEL, ALIAS = ".npz", ".alias"


class Alias(BaseModel):
    """As it is stored."""

    model_config = ConfigDict(extra="forbid")

    model_id: str
    name: str


Aliases = Mapping[str, Alias]
Rule = Callable[[Aliases], object]


class Catalog(Protocol):
    def aliases(self) -> Aliases: ...

    def ids(self) -> list[str]:
        """Sorted."""

    def version(self, model_id: str) -> Version | None: ...

    def known_version(self, model_id: str) -> Version | None:
        """Without waiting on a network, so it may be a moment old, or None for a model that has not been asked for."""

    def known_alias(self, name: str) -> Alias | None:
        """Likewise."""

    def add(self, model_id: str, write: Write, is_free: Rule) -> None:
        """Follow it with `confirm`."""

    def confirm(self, model_id: str) -> bool:
        """Keep a stored model's name from any alias under way. If one has taken it, remove the model and say False."""

    def remove(self, model_id: str, is_unused: Rule) -> None: ...

    def set_alias(self, name: str, choose: Callable[[Aliases], Alias | None]) -> None:
        """`choose` is a rule that also gives the new alias, or None to delete it."""

    def require_ready(self) -> None:
        """Raises Unavailable if requests had better go elsewhere."""


class AliasFiles(Aliases):
    """Each is read when it is asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __contains__(self, name: object) -> bool:
        return self._store.version(f"{name}{ALIAS}") is not None

    def __getitem__(self, name: str) -> Alias:
        if (entry := get(self._store, name + ALIAS)) is None:
            raise KeyError(name)
        try:
            return Alias.model_validate_json(entry.content)
        except ValidationError:
            raise DamagedModel(f"The file of alias {name!r} is damaged. Point the alias again.") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.names(ALIAS))

    def __len__(self) -> int:
        return len(self._store.names(ALIAS))


def readable(aliases: Aliases) -> Iterator[tuple[str, Alias]]:
    for name in aliases:
        try:
            yield name, aliases[name]
        except (KeyError, DamagedModel):
            continue


class LocalCatalog:
    """Changes take turns under a lock. A delete writes nothing, so it works on a full disk."""

    def __init__(self, store: LocalStore) -> None:
        self._store, self._aliases = store, AliasFiles(store)
        self._parsed: dict[str, tuple[Version, Alias | None]] = {}

    def aliases(self) -> Aliases:
        return self._aliases

    def ids(self) -> list[str]:
        return self._store.names(MODEL)

    def version(self, model_id: str) -> Version | None:
        return self._store.version(model_id + MODEL)

    known_version = version

    def known_alias(self, name: str) -> Alias | None:
        if (version := self._store.version(name + ALIAS)) is None:
            self._parsed.pop(name, None)
            return None
        if (parsed := self._parsed.get(name)) is None or parsed[0] != version:
            parsed = self._parsed[name] = version, self._aliases.get(name)
        return parsed[1]

    def add(self, model_id: str, write: Write, is_free: Rule) -> None:
        with self._store.draft(write) as publish, self._store.exclusive():
            is_free(self._aliases)
            publish(model_id + MODEL)

    def confirm(self, model_id: str) -> bool:
        return True

    def remove(self, model_id: str, is_unused: Rule) -> None:
        with self._store.exclusive():
            is_unused(self._aliases)
            self._store.delete(model_id + MODEL)

    def set_alias(self, name: str, choose: Callable[[Aliases], Alias | None]) -> None:
        key = name + ALIAS
        with self._store.exclusive():
            if alias := choose(self._aliases):
                put(self._store, key, alias.model_dump_json().encode(), expected=self._store.version(key))
            else:
                self._store.delete(key)

    def require_ready(self) -> None:
        """This writes no bytes, since models still serve from a full disk."""
        try:
            with self._store.claim():
                pass
        except OSError as error:
            raise Unavailable(f"The registry cannot be used: {error.strerror}.") from None
