"""Overlapping the steps of a pass over rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(pool: Executor, function: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    """In order, with `count` more under way than have been taken. `pool.map` would draw all the items at once."""
    return map(Future.result, submit_ahead(pool, function, items, count))


def submit_ahead(pool: Executor, function: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[Future[R]]:
    begun: deque[Future[R]] = deque()
    for item in items:
        begun.append(pool.submit(function, item))
        if len(begun) > count:
            yield begun.popleft()
    while begun:
        yield begun.popleft()
