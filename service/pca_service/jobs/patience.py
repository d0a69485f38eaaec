"""Waiting out a store's outage, so that a job does not lose the work that it has done."""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from math import inf
from typing import TypeVar

from pca_core.interruption import checkpoint
from pca_service.errors import Conflict, StoreDown, Unavailable

T = TypeVar("T")

PAUSE_SECONDS = 0.1
_OUTAGE_SECONDS = 600  # long enough for a store to be restarted
REGISTRY_ERRORS = (Conflict, Unavailable)
"""Even a refusal is waited out there, since the job's failure could not be recorded either."""


def patiently(attempt: Callable[..., T], *arguments: object, despite: tuple[type[Exception], ...] = (StoreDown,)) -> T:
    """Try until the store takes it. A try that failed may have taken effect, so it must be safe to repeat."""
    deadline = inf
    while True:
        try:
            return attempt(*arguments)
        except despite:
            deadline = min(deadline, time.monotonic() + _OUTAGE_SECONDS)
            if time.monotonic() > deadline:
                raise
        checkpoint()
        time.sleep(PAUSE_SECONDS)


def resuming(read: Callable[..., Iterator[T]], *arguments: object) -> Iterator[T]:
    """What a generator yields, which is never None. After an outage it starts again, and skips what was given."""
    given, rest = 0, read(*arguments)

    def following() -> T | None:
        nonlocal rest
        try:
            return next(rest, None)
        except StoreDown:
            rest = islice(read(*arguments), given, None)
            raise

    while (item := patiently(following)) is not None:
        given += 1
        yield item
