"""Working on a job's parts on a Dask cluster. Dask does the scheduling, and reruns the tasks of a worker that dies."""

import asyncio
import contextlib
import operator
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

from pca_core import PcaError
from pca_core.interruption import checkpoint
from pca_core.row_blocks import Blocks, RowBlock
from pca_core.sparse import stack_rows
from pca_service.errors import ServiceError, Unavailable
from pca_service.jobs.executors import POLL_SECONDS, ReadPart, Report
from pca_service.jobs.parts import Part

T = TypeVar("T")

CONNECT_SECONDS = 5
WORKERLESS_SECONDS = 60  # time enough for workers to be restarted
_CLOSE_SECONDS = 1
_FAN_IN = 4  # how many results one task adds up, and so holds at once
_RESULTS_AT_ONCE = 64  # so that a refusal in an early part ends the job without waiting for all the others
_PRODUCTS_AT_ONCE = 256  # each comes back here, and may have a row for every feature


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address

    def map(self, parts: Sequence[Part], step: Callable[[Part], T], report: Report) -> list[T]:
        with _connected(self._address) as link:
            tasks = link.submit_for_each(step, parts)
            progress, results = _progress(tasks, parts, report), []
            for start in range(0, len(tasks), _RESULTS_AT_ONCE):
                results += link.results(tasks[start : start + _RESULTS_AT_ONCE], progress)
            return results

    def leaves_cores_idle(self, parts: Sequence[Part]) -> bool:
        return False  # a worker runs a task on each of its cores

    def reduce(self, parts: Sequence[Part], step: Callable[[Part], T], combine: Callable[..., T], report: Report) -> T:
        with _connected(self._address) as link:
            level = link.submit_for_each(step, parts)
            progress = _progress(level, parts, report)
            while len(level) > 1:
                level = [link.submit(combine, *level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
            total: T = link.results(level, progress)[0]
            return total

    @contextlib.contextmanager
    def hold(
        self, parts: Sequence[Part], read: ReadPart, pool: ThreadPoolExecutor, *, bounds: bool
    ) -> Iterator[Blocks]:
        with _connected(self._address) as link:
            yield _OnWorkers(link, [link.submit(_as_block, read, part, bounds) for part in parts])


class _Link:
    """Dask's blocking client would wait for ever on a scheduler that hangs, so this drives the asynchronous one."""

    def __init__(self, runner: asyncio.Runner, client: Any, address: str) -> None:
        self._runner, self._client = runner, client
        self._trouble = runner.get_loop().create_task(_watch(client, address))

    def submit(self, step: Callable[..., object], *inputs: object) -> Any:
        """It goes ahead of any parts that wait, so that their results are added up and dropped as they come."""
        return self._client.submit(_attempt, step, *inputs, pure=False, priority=1)

    def submit_for_each(self, step: Callable[[Part], object], parts: Sequence[Part]) -> list[Any]:
        """A step may hold a model, so it is sent once. As a task, it outlives the worker that has it.

        Dask groups tasks by name, and deals out a large group with one input to whichever workers are free. Under the
        same name as the other tasks, the parts would all wait for the worker that has the step.
        """
        shared = self._client.submit(partial(_itself, step), key=f"step-{uuid4()}")
        return list(
            self._client.map(partial(_attempt, operator.call), [shared] * len(parts), parts, key="part", pure=False)
        )

    def results(self, tasks: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        async def wait() -> list[Any]:
            either = [gathered := asyncio.ensure_future(self._client.gather(tasks, asynchronous=True)), self._trouble]
            while not (await asyncio.wait(either, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                meanwhile()
            return list(gathered.result()) if gathered.done() else [self._trouble.result()]

        results = self._runner.run(wait())
        if refusal := _first_error(results):
            raise refusal
        return results


class _OnWorkers:
    def __init__(self, link: _Link, blocks: list[Any]) -> None:
        self._link, self._blocks = link, blocks

    def map(self, function: Callable[..., T], *arguments: Iterable[Any]) -> Iterator[T]:
        inputs = zip(self._blocks, *arguments, strict=True)
        while tasks := [self._link.submit(function, *each) for each in islice(inputs, _PRODUCTS_AT_ONCE)]:
            # What comes over the network may be read-only, and results are added to.
            yield from map(copy, self._link.results(tasks, checkpoint))


@contextlib.contextmanager
def _connected(address: str) -> Iterator[_Link]:
    import distributed

    async def create() -> Any:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False, asynchronous=True)

    async def within(seconds: float, start: Callable[[], Any]) -> None:
        await asyncio.wait_for(start(), seconds)

    with asyncio.Runner() as runner:
        client = runner.run(create())
        try:
            try:
                runner.run(within(CONNECT_SECONDS, lambda: client))
            except (OSError, ValueError):
                raise Unavailable(f"The Dask scheduler at {address} cannot be reached. Check that it runs.") from None
            yield _Link(runner, client, address)
        except (distributed.CancelledError, distributed.KilledWorker, ConnectionError):
            raise Unavailable(f"The Dask scheduler at {address} was lost, or its workers keep dying.") from None
        finally:
            with contextlib.suppress(OSError):
                runner.run(within(_CLOSE_SECONDS, client.close))


async def _watch(client: Any, address: str) -> Unavailable:
    """Returns only if the cluster can no longer be expected to finish."""
    import dask

    patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    last_had_workers = time.monotonic()
    while time.monotonic() < last_had_workers + WORKERLESS_SECONDS:
        await asyncio.sleep(1)
        try:
            if await asyncio.wait_for(client.nthreads(), patience):
                last_had_workers = time.monotonic()
        except (OSError, AttributeError):  # a client that has lost its scheduler has None in its place
            return Unavailable(f"The Dask scheduler at {address} has stopped answering.")
    return Unavailable(f"The Dask cluster at {address} has no workers.")


def _progress(tasks: list[Any], parts: Sequence[Part], report: Report) -> Callable[[], None]:
    """Only unfinished tasks are held on to, so that workers can drop each result once it is added in."""
    pending, whole = dict(zip(tasks, parts, strict=True)), sum(part.size for part in parts) or 1

    def look() -> None:
        for task in [task for task in pending if task.done()]:
            del pending[task]
        report(1 - sum(part.size for part in pending.values()) / whole)

    return look


def _itself(value: T) -> T:
    return value


def _attempt(step: Callable[..., object], *inputs: object) -> object:
    """A refusal travels as a value: raised, it would put the cells that it quotes in the cluster's logs."""
    try:
        return _first_error(inputs) or step(*inputs)
    except (ServiceError, PcaError) as refusal:
        return refusal


def _first_error(values: Iterable[object]) -> Exception | None:
    return next((value for value in values if isinstance(value, Exception)), None)


def _as_block(read: ReadPart, part: Part, bounds: bool) -> RowBlock:
    return RowBlock(stack_rows(list(read(part))), bounds=bounds)
