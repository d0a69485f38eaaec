"""Whether a remote store is answering. While it is not, requests are refused at once, and only a watcher asks it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Protocol

from pca_service import log
from pca_service.errors import StoreDown, Unavailable
from pca_service.limits import on_remote_work


class Counters(Protocol):
    def record_store_state(self, *, is_up: bool) -> None: ...

    def record_store_failure(self) -> None: ...


class Health:
    def __init__(self, counters: Counters | None = None) -> None:
        """Without counters, as in the check before the start, failures are not logged either."""
        self._counters = counters
        self._outage: Unavailable | None = None
        self._well_since = time.monotonic()  # an outage may have ended just before this process began
        self._thread = threading.local()

    @property
    def seconds_well(self) -> float:
        return time.monotonic() - self._well_since

    def require_up(self) -> None:
        if outage := self._outage:
            raise type(outage)(str(outage))

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Around each request to the store."""
        if not getattr(self._thread, "is_watching", False):
            self.require_up()
            on_remote_work.get()()
        try:
            yield
        except Unavailable as error:
            self._well_since = time.monotonic()
            if self._counters:
                self._counters.record_store_failure()
                if not self._outage:
                    log.write(event="store_error", detail=str(error))
            raise

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Requests in here are made whatever the state, and their outcome is the new state."""
        self._thread.is_watching = True
        try:
            yield
        except Unavailable as error:
            self._become(error)
        except Exception as error:  # or the watcher would end, and leave the worker serving old aliases for ever
            self._become(StoreDown(f"The registry's store gave an answer unlike S3's ({type(error).__name__})."))
        else:
            self._become(None)
        finally:
            self._thread.is_watching = False

    def _become(self, outage: Unavailable | None) -> None:
        if outage and str(outage) != str(self._outage):
            log.write(event="store_down", detail=str(outage))
        elif self._outage and not outage:
            log.write(event="store_up")
        self._outage = outage
        if self._counters:
            self._counters.record_store_state(is_up=outage is None)
