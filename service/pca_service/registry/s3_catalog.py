"""A catalog with no lock, for a store whose users may stall or vanish unseen.

A conditional write guards one object, but the rules span several. So the aliases are all in one document, and whatever
could break a rule is first written there too, on condition that the document has not changed since the rule was asked:

- A model is gone once it is noted under `deleting`. Its object is then erased, by anyone if the note stays.
- A new alias is noted under `naming` before its name is found free. A fit that takes the name meanwhile sees the note
  and strikes it out, which makes the alias start again.

Each worker watches that one document. It tells of every moved alias and deleted model, however many models there are.
"""

import contextlib
import random
import secrets
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from pca_service.errors import Conflict, StoreDown, StoreRefused, Unavailable
from pca_service.registry.catalog import ALIAS, MODEL, Alias, Aliases, AliasFiles, Rule, readable
from pca_service.registry.s3 import BucketStore
from pca_service.registry.store import Version, Write, conflict, get, put

DOCUMENT = "catalog.json"
WATCH_SECONDS = 0.25  # so that every worker sees a change within a second
RECENT_CHANGES = 100  # keeps the document small; a worker that has missed more must ask about each model again
_TIDY_SECONDS = 10  # time enough for a live worker to finish its own delete
_CONTENTION_SECONDS = 30  # how long a change waits for its turn, and then how long it keeps trying


class _Document(BaseModel):
    aliases: dict[str, Alias] = {}
    naming: list[str] = []
    deleting: dict[str, str] = {}
    """Versions, by id."""
    recent: dict[str, str | None] = {}
    """A random mark for each of the last changes, oldest first, and the model whose note it made or struck out."""

    @property
    def mark(self) -> str | None:
        return next(reversed(self.recent), None)

    def hides(self, model_id: str, version: str) -> bool:
        """It is deleted, or its fit lost the name to an alias and has not cleared up."""
        return self.deleting.get(model_id) == version or model_id in self.aliases


class _Seen(NamedTuple):
    document: _Document
    version: Version | None


class BucketCatalog:
    def __init__(self, store: BucketStore) -> None:
        self._store = store
        self._seen = _Seen(_Document(), None)
        self._versions: dict[str, str] = {}
        self._noted: dict[str, str] = {}
        """The deletes that were unfinished at the last tidying."""
        self._forgettings = 0
        """Rises whenever versions are forgotten, which shows that a reply on its way may be out of date."""
        self._knowing, self._changing = threading.Lock(), threading.Lock()
        self._has_connected = False

    @contextlib.contextmanager
    def watched(self) -> Iterator[Self]:
        """Nothing is known, and no change is safe, outside this."""

        def repeat(step: Callable[[], None], seconds: float) -> None:
            while not stopping.wait(seconds):
                step()

        stopping = threading.Event()
        self._look()
        # Apart, since a write may stall for seconds and the watch must not.
        for chore in (self._look, WATCH_SECONDS), (self._tidy, _TIDY_SECONDS):
            threading.Thread(target=repeat, args=chore, name="catalog", daemon=True).start()
        try:
            yield self
        finally:
            stopping.set()

    def require_ready(self) -> None:
        """An outage is the same for every replica, and one that has been serving has models to go on with."""
        if not self._has_connected:
            self._store.health.require_up()

    def aliases(self) -> Aliases:
        return self._read().document.aliases

    def ids(self) -> list[str]:
        self._read()
        forgettings = self._forgettings
        return sorted(self._learn(self._store.versions(MODEL), forgettings))

    def version(self, model_id: str) -> str | None:
        forgettings = self._forgettings
        if version := self._store.version(model_id + MODEL):
            return self._learn({model_id: version}, forgettings).get(model_id)
        self._versions.pop(model_id, None)
        return None

    def known_version(self, model_id: str) -> Version | None:
        return None if model_id in self._seen.document.aliases else self._versions.get(model_id)

    def known_alias(self, name: str) -> Alias | None:
        return self._seen.document.aliases.get(name)

    def add(self, model_id: str, write: Write, is_free: Rule) -> None:
        def write_unlike_any_other(file: IO[bytes]) -> None:
            """Or a file imported again would get its old ETag, and a late delete of the old one would take it."""
            write(file)
            with zipfile.ZipFile(file, "a") as archive:
                archive.comment = secrets.token_hex(16).encode()

        with self._store.draft(write_unlike_any_other) as publish:
            for seen in self._attempts():
                is_free(seen.document.aliases)
                with contextlib.suppress(Conflict):
                    publish(model_id + MODEL, expected=self._not_yet_erased(seen, model_id))
                    return

    def confirm(self, model_id: str) -> bool:
        if model_id not in (document := self._read().document).aliases and model_id not in document.naming:
            return True
        with self._turn():
            for seen in self._attempts():
                if model_id not in seen.document.aliases:
                    if self._commit(seen, naming=[name for name in seen.document.naming if name != model_id]):
                        return True
                elif (version := self._store.version(model_id + MODEL)) is None:
                    return False
                elif self._note(seen, model_id, version):
                    break
        self._finish_deleting(model_id, str(version))
        return False

    def remove(self, model_id: str, is_unused: Rule) -> None:
        with self._turn():
            for seen in self._attempts():
                version = self.version(model_id)
                is_unused(seen.document.aliases)
                if version and self._note(seen, model_id, version):
                    break
        self._finish_deleting(model_id, str(version))

    def set_alias(self, name: str, choose: Callable[[Aliases], Alias | None]) -> None:
        with self._turn():
            for seen in self._attempts():
                aliases, naming = dict(seen.document.aliases), seen.document.naming
                alias = choose(aliases)
                if name not in aliases and name not in naming:
                    self._commit(seen, naming=[*naming, name][-RECENT_CHANGES:])
                    continue
                aliases.pop(name, None)
                aliases |= {name: alias} if alias else {}
                if self._commit(seen, aliases=aliases, naming=[other for other in naming if other != name]):
                    return

    def _not_yet_erased(self, seen: _Seen, model_id: str) -> str | None:
        noted = seen.document.deleting.get(model_id)
        return noted if noted and noted == self._store.version(model_id + MODEL) else None

    def _note(self, seen: _Seen, model_id: str, version: str) -> bool:
        return self._commit(seen, model_id, deleting=seen.document.deleting | {model_id: version})

    def _finish_deleting(self, model_id: str, version: str) -> None:
        """The model is gone already, so a failure here only leaves work for `_tidy`."""
        with contextlib.suppress(Conflict, Unavailable):
            try:
                self._store.delete(model_id + MODEL, expected=version)
            except Conflict:
                if self._store.version(model_id + MODEL) == version:
                    raise
            with self._turn():
                for seen in self._attempts():
                    others = dict(seen.document.deleting)
                    if others.pop(model_id, None) != version or self._commit(seen, model_id, deleting=others):
                        return

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """A worker's own changes queue, so that only those of different workers collide."""
        if not self._changing.acquire(timeout=_CONTENTION_SECONDS):
            raise conflict()
        try:
            yield
        finally:
            self._changing.release()

    def _attempts(self) -> Iterator[_Seen]:
        """The document as it is now, for as long as trying again makes sense."""
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while (started := time.monotonic()) < deadline:
            yield self._read()
            time.sleep(random.random() * min(time.monotonic() - started, 1))  # so that rivals fall out of step
        raise conflict()

    def _commit(self, seen: _Seen, concerning: str | None = None, **changes: object) -> bool:
        """False if another change came first."""
        recent = [*seen.document.recent.items(), (secrets.token_hex(8), concerning)][-RECENT_CHANGES:]
        document = seen.document.model_copy(update=changes | {"recent": dict(recent)})
        try:
            version = put(self._store, DOCUMENT, document.model_dump_json().encode(), expected=seen.version)
        except Conflict:  # or its reply was lost, and another change has followed it already
            return document.mark in self._read().document.recent
        self._adopt(_Seen(document, version), seen)
        return True

    def _read(self) -> _Seen:
        before = self._seen
        if before.version and before.version == self._store.version(DOCUMENT):
            return before
        entry = get(self._store, DOCUMENT)
        if before.version and not entry:  # nothing removes it, so this is no news that the aliases were deleted
            raise StoreDown(
                f"The registry's store is down, or has lost {DOCUMENT}. If it is lost, restore it from a backup, "
                "or restart the service to go on without aliases."
            )
        try:
            document = _Document.model_validate_json(entry.content) if entry else _Document()
        except ValidationError:
            raise StoreRefused(f"The registry's {DOCUMENT} is damaged. Restore it from a backup.") from None
        self._adopt(seen := _Seen(document, entry.version if entry else None), before)
        return seen

    def _adopt(self, new: _Seen, before: _Seen) -> None:
        """Forget the models deleted since the last document. If it is too far back to tell which, forget all."""
        with self._knowing:
            old, recent = self._seen.document, new.document.recent
            if old.mark in recent:
                for model_id in filter(None, (recent[mark] for mark in recent.keys() - old.recent.keys())):
                    self._versions.pop(model_id, None)
                    self._forgettings += 1
            elif self._seen is not before:  # another thread has seen a later one
                return
            else:
                self._versions.clear()
                self._forgettings += 1
            self._seen = new

    def _learn(self, versions: dict[str, str], forgettings: int) -> dict[str, str]:
        """Those that count. They are kept, unless news of a delete came while they were on their way."""
        with self._knowing:
            versions = {name: tag for name, tag in versions.items() if not self._seen.document.hides(name, tag)}
            if forgettings == self._forgettings:
                self._versions |= versions
        return versions

    def _look(self) -> None:
        with self._store.health.watching(), contextlib.suppress(Conflict):
            if not self._has_connected:
                self._connect()
            self._read()

    def _tidy(self) -> None:
        """A note that has stayed since the last time was left by a worker that failed."""
        earlier, self._noted = self._noted, self._seen.document.deleting
        for model_id, version in earlier.items() & self._noted.items():
            self._finish_deleting(model_id, version)

    def _connect(self) -> None:
        """Aliases that came in a copy of a folder, as files, are moved into the document."""
        self._store.verify()
        self._store.leases.sweep()
        for seen in self._attempts():
            copied = dict(readable(AliasFiles(self._store)))
            if (seen.version and not copied) or self._commit(seen, aliases=copied | seen.document.aliases):
                break
        for name in copied:
            self._store.delete(name + ALIAS)
        self._has_connected = True
