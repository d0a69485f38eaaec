"""Working on a job's parts on a Dask cluster. Dask does the scheduling, and reruns the tasks of a worker that dies."""

import asyncio
import contextlib
import operator
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeVar
from uuid import uuid4

from pca_core.interruption import checkpoint
from pca_core.row_blocks import Blocks
from pca_service.errors import Unavailable
from pca_service.jobs.executors import POLL_SECONDS, ReadPart, Report
from pca_service.jobs.parts import Part
from pca_service.jobs.tasks import as_block, attempt, first_error, is_running, itself

T = TypeVar("T")

CONNECT_SECONDS = 5
WORKERLESS_SECONDS = 60  # time enough for workers to be restarted
_CLOSE_SECONDS = 1
_STOP_SECONDS = 10  # longer than a task retries one request to a bucket
_FEW_PARTS_PER_THREAD = 2  # what Dask does not count as a large group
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
            try:
                for start in range(0, len(tasks), _RESULTS_AT_ONCE):
                    results += link.results(tasks[start : start + _RESULTS_AT_ONCE], progress)
            except BaseException:
                link.stop(tasks)  # so that none writes a draft after the job has cleared them up
                raise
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
            yield _OnWorkers(link, [link.submit(as_block, read, part, bounds) for part in parts])


class _Link:
    """Dask's blocking client would wait for ever on a scheduler that hangs, so this drives the asynchronous one."""

    def __init__(self, runner: asyncio.Runner, client: Any, address: str) -> None:
        self._runner, self._client = runner, client
        self._trouble = runner.get_loop().create_task(_watch(client, address))

    def submit(self, step: Callable[..., object], *inputs: object) -> Any:
        """It goes ahead of any parts that wait, so that their results are added up and dropped as they come."""
        return self._client.submit(attempt, step, *inputs, pure=False, priority=1)

    def submit_for_each(self, step: Callable[[Part], object], parts: Sequence[Part]) -> list[Any]:
        """A step may hold a model, so it is sent once. As a task, it outlives the worker that has it.

        Left alone, the parts would all wait for that worker. Dask deals out only a large group of tasks with a name of
        its own, so a few parts are dealt out here.
        """
        shared = self._client.submit(partial(itself, step), key=f"step-{uuid4()}")
        run = partial(attempt, operator.call)
        threads = self._wait_for(self._client.nthreads(), checkpoint)
        turns = sorted((turn, worker) for worker, count in threads.items() for turn in range(count))
        if len(parts) > _FEW_PARTS_PER_THREAD * len(turns):
            return list(self._client.map(run, [shared] * len(parts), parts, key="part", pure=False))
        return [
            self._client.submit(run, shared, part, key=f"part-{uuid4()}", workers=worker, allow_other_workers=True)
            for part, (_, worker) in zip(parts, cycle(turns))
        ]

    def results(self, tasks: list[Any], meanwhile: Callable[[], None]) -> list[Any]:
        results = list(self._wait_for(self._client.gather(tasks, asynchronous=True), meanwhile))
        if refusal := first_error(results):
            raise refusal
        return results

    def stop(self, tasks: list[Any]) -> None:
        """Cancel them, and give those that have started a few seconds to notice."""

        async def until_stopped() -> None:
            await self._client.cancel(tasks)
            keys = {task.key for task in tasks}
            while any((await self._client.run(is_running, keys, on_error="ignore")).values()):
                await asyncio.sleep(POLL_SECONDS)

        if not self._trouble.done():
            with contextlib.suppress(OSError, AttributeError):  # as in `_watch`
                self._runner.run(asyncio.wait_for(until_stopped(), _STOP_SECONDS))

    def _wait_for(self, answer: Awaitable[T], meanwhile: Callable[[], None]) -> T:
        async def wait() -> T:
            either = [awaited := asyncio.ensure_future(answer), self._trouble]
            try:
                while not (await asyncio.wait(either, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                    meanwhile()
                if not awaited.done():
                    raise self._trouble.result()
                return awaited.result()
            finally:
                awaited.cancel()

        return self._runner.run(wait())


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
