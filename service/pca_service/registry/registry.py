"""Models and aliases in one namespace, over any store."""

import contextlib
import io
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from cachetools import LRUCache

from pca_service.errors import (
    AliasConflict,
    Conflict,
    DamagedModel,
    InvalidModelFile,
    ModelNotFound,
    NameTaken,
    NotFound,
    quote_some,
)
from pca_service.limits import MEGABYTE, Limits, on_large_work
from pca_service.registry import model_file
from pca_service.registry.cache import Cache
from pca_service.registry.catalog import MODEL, Alias, Aliases, Catalog, readable
from pca_service.registry.model_file import Metadata
from pca_service.registry.receipts import Receipts
from pca_service.registry.store import Store, Version, read_each
from pca_service.registry.stored import StoredModel

_LARGE_SHARE = 1 / 4  # loading a file of more than this share of the cache counts as large work
_LOADING_LOCKS = 64  # models share them by hash, and with this many seldom wait for each other
# Room for the metadata of some ten thousand models, whose objects take about this many times their JSON.
_METADATA_BYTES, _OBJECT_EXPANSION = 32 * MEGABYTE, 6


class Registry:
    """Names are stored in lower case, so those that differ only in case are one name on any file system."""

    def __init__(self, store: Store, catalog: Catalog, cache_bytes: float) -> None:
        self._store, self._catalog, self.is_remote = store, catalog, store.is_remote
        self.receipts = Receipts(store)
        self._cache = Cache(cache_bytes, catalog.known_version)
        self._loading = [threading.Lock() for _ in range(_LOADING_LOCKS)]
        self._metadata: LRUCache[tuple[str, Version], Metadata] = LRUCache(_METADATA_BYTES, _metadata_size)
        self._metadata_lock = threading.Lock()

    def get(self, name: str, limits: Limits) -> StoredModel:
        """By id or alias, as the store has it now."""
        tried = None
        # The alias may move, and its old model go, between reading the one and the other.
        while (model_id := _resolve(name, self._catalog.aliases())) != tried:
            if stored := self._load(model_id, limits):
                return stored
            tried = model_id
        raise _no_model(name)

    def loaded(self, name: str) -> StoredModel | None:
        """The same, but only if it is in the cache. It never waits on a network, and may be a moment behind one."""
        key = name.lower()
        if (version := self._catalog.known_version(key)) is None and (alias := self._catalog.known_alias(key)):
            version = self._catalog.known_version(key := alias.model_id.lower())
        return self._cache.get(key, version)

    def require_free(self, name: str) -> None:
        self._require_free(name, self._catalog.aliases())

    def add(self, stored: StoredModel) -> None:
        self._catalog.add(stored.id.lower(), partial(model_file.write, stored), partial(self._require_free, stored.id))
        self.confirm(stored.id)

    def confirm(self, model_id: str) -> None:
        """The last step of `add`, which a retry repeats if it finds its model already stored. Raises NameTaken."""
        if not self._catalog.confirm(model_id.lower()):
            raise _taken(model_id)

    def delete(self, name: str) -> None:
        key = name.lower()

        def is_unused(aliases: Aliases) -> None:
            if key in aliases:
                raise AliasConflict(f"{name!r} is an alias. Delete it with DELETE /aliases/{name}.")
            if self._catalog.version(key) is None:
                raise _no_model(name)
            if naming := [alias.name for _, alias in readable(aliases) if alias.model_id.lower() == key]:
                raise AliasConflict(f"The alias {quote_some(naming)} names {name!r}. Move or delete it first.")

        self._catalog.remove(key, is_unused)
        self._cache.sweep(only=key)

    def open_file(self, model_id: str) -> IO[bytes]:
        return self._open(model_id)[0]

    def ids_after(self, cursor: str) -> list[str]:
        names = self._catalog.ids()
        return names[bisect_right(names, cursor.lower()) :]

    def metadata(self, model_id: str) -> Metadata:
        known = model_id.lower(), self._catalog.known_version(model_id.lower())
        with self._metadata_lock:
            if metadata := self._metadata.get(known):
                return metadata
        with self._reading(model_id) as (file, version):
            metadata = model_file.read_metadata(file)
        if self.is_remote:
            with self._metadata_lock:
                self._metadata[model_id.lower(), version] = metadata
        return metadata

    def each_metadata(self, ids: Iterable[str]) -> Iterator[tuple[str, Metadata | DamagedModel]]:
        """Of those that are still there."""

        def read(model_id: str) -> tuple[str, Metadata | DamagedModel] | None:
            try:
                return model_id, self.metadata(model_id)
            except DamagedModel as error:
                return model_id, error
            except ModelNotFound:
                return None

        return filter(None, read_each(self._store, read, ids))

    def alias(self, name: str) -> Alias:
        if alias := self._catalog.aliases().get(name.lower()):
            return alias
        raise _no_alias(name)

    def aliases(self) -> list[Alias]:
        return [alias for _, alias in sorted(readable(self._catalog.aliases()))]

    def point_alias(self, name: str, target: str, limits: Limits, *, force: bool) -> Alias:
        new = self.get(target, limits)  # both are loaded now, so that no other change waits for them
        with contextlib.suppress(DamagedModel, ModelNotFound):
            self.get(name, limits)
        alias = Alias(name=name, model_id=new.id)

        def choose(aliases: Aliases) -> Alias:
            if (new := self._load(_resolve(target, aliases), limits)) is None:
                raise _no_model(target)
            if name.lower() not in aliases:
                self._require_free(name, aliases)
            elif not force:
                with contextlib.suppress(DamagedModel):  # then, as when it is gone, its callers are failing already
                    if old := self._load(_resolve(name, aliases), limits):
                        _require_alike(name, old, new)
            alias.model_id = new.id
            return alias

        self._catalog.set_alias(name.lower(), choose)
        return alias

    def delete_alias(self, name: str) -> None:
        def choose(aliases: Aliases) -> None:
            if name.lower() not in aliases:
                raise _no_alias(name)

        self._catalog.set_alias(name.lower(), choose)

    def require_ready(self) -> None:
        self._catalog.require_ready()

    def _require_free(self, name: str, aliases: Aliases) -> None:
        if name.lower() in aliases or self._catalog.version(name.lower()) is not None:
            raise _taken(name)

    def _load(self, model_id: str, limits: Limits) -> StoredModel | None:
        key = model_id.lower()
        if (version := self._catalog.version(key)) is None:
            return None
        if stored := self._cache.get(key, version):
            return stored
        with contextlib.suppress(ModelNotFound), self._reading(model_id) as (file, version):
            if file.seek(0, io.SEEK_END) > self._cache.models.maxsize * _LARGE_SHARE:
                on_large_work.get()()
            with self._loading[hash(key) % len(self._loading)]:  # requests that arrive together share one copy
                if (stored := self._cache.get(key, version)) is None:
                    stored = model_file.read(file, limits)
                    if stored.id.lower() != key:  # the file was copied in by hand under another name
                        stored = stored.with_history(model_id=model_id)
                    self._cache.put(key, version, stored)
        return stored

    def _open(self, model_id: str) -> tuple[IO[bytes], Version]:
        try:
            return self._store.open(model_id.lower() + MODEL)
        except FileNotFoundError:
            raise _no_model(model_id) from None

    @contextlib.contextmanager
    def _reading(self, model_id: str) -> Iterator[tuple[IO[bytes], Version]]:
        try:
            file, version = self._open(model_id)
            with file:
                yield file, version
        except Conflict:  # deleted while it was being read
            raise _no_model(model_id) from None
        except (InvalidModelFile, PermissionError, IsADirectoryError) as error:
            reason = f"{error.strerror}." if isinstance(error, OSError) else error
            raise DamagedModel(
                f"Model {model_id!r} cannot be read. {reason} You can delete it, and import a backup or fit it again."
            ) from None


def _resolve(name: str, aliases: Aliases) -> str:
    return alias.model_id if (alias := aliases.get(name.lower())) else name


def _require_alike(name: str, old: StoredModel, new: StoredModel) -> None:
    if old.columns.features != new.columns.features:
        difference = "other features, or has them in another order"
    elif old.columns.preprocess != new.columns.preprocess:
        difference = f"preprocess={new.columns.preprocess}, not {old.columns.preprocess}"
    elif old.model.n_scores() != new.model.n_scores():
        difference = f"a default k of {new.model.n_scores()}, not {old.model.n_scores()}"
    else:
        return
    raise AliasConflict(
        f"{name!r} names {old.id!r}, and its callers may break: {new.id!r} has {difference}. "
        "To move it anyway, give force=true."
    )


def _metadata_size(metadata: Metadata) -> int:
    return _OBJECT_EXPANSION * len(metadata.model_dump_json())


def _taken(name: str) -> NameTaken:
    return NameTaken(
        f"{name!r} is taken (case aside) by a model or an alias, and a model never changes. "
        "Choose another id, or delete that one first.",
        model_id=name,
    )


def _no_model(name: str) -> ModelNotFound:
    return ModelNotFound(f"There is no model {name!r}. GET /models lists them, and POST /fit makes one.")


def _no_alias(name: str) -> NotFound:
    return NotFound(f"There is no alias {name!r}. GET /aliases lists them.")
