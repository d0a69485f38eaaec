"""Where a job's parts are worked on. Here that is this process; `cluster` is the other place."""

import contextlib
import pickle
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, Protocol, TypeVar

from pca_core.interruption import checkpoint, on_checkpoint
from pca_core.row_blocks import Blocks, RowBlock, core_count
from pca_core.sparse import Rows, stored_cells
from pca_service.ahead import submit_ahead
from pca_service.blas import blas_threads
from pca_service.jobs.parts import Part
from pca_service.tables.body import FileBody

T = TypeVar("T")
Item = TypeVar("Item")
ReadPart = Callable[[Part], Iterable[Rows]]
Report = Callable[[float], None]
"""Is told the share of the bytes done, and raises if the job should stop."""

POLL_SECONDS = 0.05
# Each takes about a hundred megabytes, and the readers have threads of their own.
_MOST_PARTS_AT_ONCE = 4
_AHEAD_PER_THREAD = 4  # so that a slow item neither idles the other threads at once, nor lets their results pile up


class Executor(Protocol):
    """If steps fail, the error is that of the earliest part. A step may be run more than once."""

    def map(self, parts: Sequence[Part], step: Callable[[Part], T], report: Report) -> list[T]: ...

    def leaves_cores_idle(self, parts: Sequence[Part]) -> bool:
        """While it maps over these."""

    def reduce(self, parts: Sequence[Part], step: Callable[[Part], T], combine: Callable[..., T], report: Report) -> T:
        """`combine` is given the results of consecutive parts."""

    def hold(
        self, parts: Sequence[Part], read: ReadPart, pool: ThreadPoolExecutor, *, bounds: bool
    ) -> AbstractContextManager[Blocks]:
        """Read parts that each have rows, once, and keep them for many products."""


class Here:
    def __init__(self, most_cells: int) -> None:
        self._most_cells = most_cells

    def map(self, parts: Sequence[Part], step: Callable[[Part], T], report: Report) -> list[T]:
        return list(_in_order(parts, step, report))

    def leaves_cores_idle(self, parts: Sequence[Part]) -> bool:
        return _at_once(parts) < core_count()

    def reduce(self, parts: Sequence[Part], step: Callable[[Part], T], combine: Callable[..., T], report: Report) -> T:
        results: list[T] = []
        with contextlib.closing(_in_order(parts, step, report)) as found:
            for result in found:
                results = [combine(*results, result)]
        return results[0]

    @contextlib.contextmanager
    def hold(
        self, parts: Sequence[Part], read: ReadPart, pool: ThreadPoolExecutor, *, bounds: bool
    ) -> Iterator[Blocks]:
        """Past `most_cells`, blocks go to a temporary file that has no name, and come back one at a time."""
        kept: list[RowBlock | tuple[int, int]] = []
        cells = 0
        with tempfile.TemporaryFile() as file:
            for rows in (rows for part in parts for rows in read(part)):
                block, cells, start = RowBlock(rows, bounds=bounds), cells + stored_cells(rows), file.tell()
                if cells > self._most_cells:
                    pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
                kept.append((start, file.tell()) if cells > self._most_cells else block)
            file.flush()
            yield _Held(kept, FileBody(file), pool)


class _Held:
    def __init__(self, kept: list[RowBlock | tuple[int, int]], spilt: FileBody, pool: ThreadPoolExecutor) -> None:
        self._kept, self._spilt, self._pool = kept, spilt, pool

    def map(self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        def apply(block: RowBlock | tuple[int, int], *more: Any) -> T:
            return function(block if isinstance(block, RowBlock) else pickle.loads(self._spilt.read(*block)), *more)

        return self._pool.map(apply, self._kept, *arguments)


def in_threads(step: Callable[[Item], T], items: Iterable[Item], threads: int) -> Generator[T, None, None]:
    """The results in order. If a step or a checkpoint here raises, the other steps stop at their next checkpoints."""
    is_over = threading.Event()

    def stop_if_over() -> None:
        if is_over.is_set():
            raise CancelledError

    with ThreadPoolExecutor(threads, "job-part", on_checkpoint.set, (stop_if_over,)) as pool:
        try:
            for task in submit_ahead(pool, step, items, _AHEAD_PER_THREAD * (threads - 1)):
                checkpoint()
                while not wait([task], POLL_SECONDS).done:
                    checkpoint()
                yield task.result()
        finally:
            is_over.set()
            pool.shutdown(cancel_futures=True)


def _in_order(parts: Sequence[Part], step: Callable[[Part], T], report: Report) -> Generator[T, None, None]:
    at_once = _at_once(parts)
    with (
        blas_threads().withheld() if at_once > 1 else contextlib.nullcontext(),
        contextlib.closing(in_threads(step, parts, at_once)) as found,
    ):
        for share, result in zip(_shares(parts), found, strict=True):
            yield result
            report(share)


def _at_once(parts: Sequence[Part]) -> int:
    return 1 if any(part.is_large for part in parts) else min(len(parts), core_count(), _MOST_PARTS_AT_ONCE)


def _shares(parts: Sequence[Part]) -> list[float]:
    """Of the bytes, up to the end of each part."""
    whole = sum(part.size for part in parts) or 1
    return [done / whole for done in accumulate(part.size for part in parts)]
