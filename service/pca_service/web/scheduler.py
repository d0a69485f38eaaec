"""Where work runs, and when. No cost is guessed and nothing is restarted.

Work takes a place in the light lane. If it runs long or asks for much memory, it gives that place up, pauses until
the heavy lane has one, and carries on from where it was. So brief work never waits behind slow work, and the heavy
lane's few places bound the memory in use. Light work that must wait on a remote registry has a third lane, so that
a slow store holds up nothing that does not need it.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Self, TypeVar

from starlette.types import Receive

from pca_core.interruption import on_checkpoint
from pca_service import heap
from pca_service.blas import BlasThreads
from pca_service.config import Config
from pca_service.errors import Busy, ClientGone
from pca_service.limits import MEGABYTE, on_large_work, on_remote_work
from pca_service.web.backlog import SMALL_BYTES

T = TypeVar("T")

LIGHT_PLACES, REMOTE_PLACES = 4, 8
# Long enough to import a library or load a model. It is processor time, which a busy machine does not stretch.
LIGHT_SECONDS = 0.5
_LIGHT_BODY_SHARE = 1 / 32  # of the largest JSON body; a larger one starts in the heavy lane
_MOST_WAITING_FOR_LIGHT = 1024
# Paused work keeps a thread, and what it has read so far.
_MOST_PAUSED, _MB_FOR_EACH_PAUSED = 32, 256
# Once someone has waited this share of the longest wait, newcomers are refused at once instead of at its end.
_OVERLOADED_SHARE = 1 / 4


class Lane:
    """A number of places, and those who wait for one."""

    def __init__(self, places: int, most_waiting: int, longest_wait: float) -> None:
        self._free, self._most_waiting, self._longest_wait = places, most_waiting, longest_wait
        self._waiting: dict[asyncio.Future[None], tuple[bool, float]] = {}

    def require_room(self) -> None:
        if not self._free and len(self._waiting) >= self._most_waiting:
            raise Busy("The service has all the work it can queue (PCA_MAX_HEAVY, PCA_MAX_QUEUE). Try again shortly.")
        _, oldest = next(iter(self._waiting.values()), (False, float("inf")))
        if time.monotonic() - oldest > _OVERLOADED_SHARE * self._longest_wait:
            raise self._too_long()

    async def enter(self, client_left: asyncio.Future[None], *, gives_way: bool = False) -> None:
        if self._free:
            self._free -= 1
            return
        self.require_room()
        place: asyncio.Future[None] = asyncio.Future()
        self._waiting[place] = gives_way, time.monotonic()
        await asyncio.wait([place, client_left], timeout=self._longest_wait, return_when=asyncio.FIRST_COMPLETED)
        if not place.done():
            del self._waiting[place]
            raise ClientGone("The client went away while it waited.") if client_left.done() else self._too_long()

    def leave(self) -> None:
        if self._waiting:
            place = min(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[place]
            place.set_result(None)
        else:
            self._free += 1

    def _too_long(self) -> Busy:
        return Busy(f"Work may wait {self._longest_wait:g} seconds to start (PCA_MAX_WAIT). Try again shortly.")


class Scheduler:
    def __init__(self, config: Config, blas: BlasThreads) -> None:
        self.light = Lane(LIGHT_PLACES, _MOST_WAITING_FOR_LIGHT, config.max_wait)
        self.heavy = Lane(config.max_heavy, config.max_queue, config.max_wait)
        self.remote = Lane(REMOTE_PLACES, _MOST_WAITING_FOR_LIGHT, config.max_wait)
        self.blas, self.idle_bytes = blas, config.idle_bytes
        self.pauses_left = min(_MOST_PAUSED, int(config.worker_mb / _MB_FOR_EACH_PAUSED))
        self._light_bytes = config.max_json_mb * MEGABYTE * _LIGHT_BODY_SHARE
        self.threads = ThreadPoolExecutor(LIGHT_PLACES + REMOTE_PLACES + config.max_heavy + self.pauses_left)

    def first_lane(self, body_bytes: int, *, is_remote: bool = False) -> Lane:
        return self.heavy if body_bytes > self._light_bytes else self.remote if is_remote else self.light


class Turn:
    """One request's place. Its coroutines belong to the event loop, and its plain methods to the working thread."""

    def __init__(
        self,
        scheduler: Scheduler,
        receive: Receive,
        body_bytes: int,
        *,
        is_remote: bool = False,
        multiplies: bool = False,
    ) -> None:
        """The body must have been received. Work that mostly `multiplies` borrows BLAS's threads even if light."""
        self._scheduler, self._body_bytes = scheduler, body_bytes
        self._first_lane = scheduler.first_lane(body_bytes, is_remote=is_remote)
        self._borrows_in = (scheduler.heavy, scheduler.light) if multiplies else (scheduler.heavy,)
        self._client_left = asyncio.create_task(_until_client_leaves(receive))
        self._lane: Lane | None = None
        self._light_until = 0.0

    async def __aenter__(self) -> Self:
        try:
            await self.enter(self._first_lane)
        except BaseException:
            self._client_left.cancel()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        self._leave()
        self._client_left.cancel()

    async def run(self, work: Callable[[], T]) -> T:
        """In one of the scheduler's threads. FastAPI's own are left to the probes, which so never wait on work."""

        def watched() -> T:
            on_checkpoint.set(self._checkpoint)
            on_large_work.set(self._pause_for_heavy)
            on_remote_work.set(self._pause_for_remote)
            self._light_until = time.thread_time() + LIGHT_SECONDS
            return work()

        return await asyncio.get_running_loop().run_in_executor(self._scheduler.threads, copy_context().run, watched)

    async def enter(self, lane: Lane, *, keep_place: bool = False) -> None:
        """Move to this lane. The place held so far is given up first or, with `keep_place`, afterwards."""
        if lane is self._lane:
            return
        if not keep_place:
            self._leave()
        # Small requests go first for a light place, so that a burst of large ones does not hold them up.
        await lane.enter(self._client_left, gives_way=lane is self._scheduler.light and self._body_bytes > SMALL_BYTES)
        self._leave()
        self._lane = lane
        if lane in self._borrows_in:
            self._scheduler.blas.lend()
        if lane is self._scheduler.heavy:
            heap.trim_above(self._scheduler.idle_bytes)

    def _leave(self) -> None:
        if self._lane in self._borrows_in:
            self._scheduler.blas.take_back()
        if self._lane:
            self._lane.leave()
        self._lane = None

    def stop_if_abandoned(self) -> None:
        if self._client_left.done():
            raise ClientGone("The client went away.")

    def _checkpoint(self) -> None:
        if time.thread_time() > self._light_until:
            self._pause_for_heavy()
        self.stop_if_abandoned()

    def _pause_for_heavy(self) -> None:
        self.stop_if_abandoned()
        if self._lane is not self._scheduler.heavy:
            self._pause_for(self._scheduler.heavy)

    def _pause_for_remote(self) -> None:
        if self._lane is self._scheduler.light:
            self._pause_for(self._scheduler.remote)

    def _pause_for(self, lane: Lane) -> None:
        asyncio.run_coroutine_threadsafe(self._pause(lane), self._client_left.get_loop()).result()

    async def _pause(self, lane: Lane) -> None:
        scheduler = self._scheduler
        scheduler.pauses_left -= 1
        try:
            # When too much is paused already, keeping the light place stops still more from starting.
            await self.enter(lane, keep_place=scheduler.pauses_left < 0)
        finally:
            scheduler.pauses_left += 1


async def _until_client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
