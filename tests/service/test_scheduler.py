"""Where work runs, and what may wait. Work here is held by events, so nothing depends on how fast it is."""

import ast
import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest

from pca_core.interruption import checkpoint
from pca_service.app import create_app
from pca_service.config import Config
from pca_service.errors import Busy, ClientGone
from pca_service.limits import MEGABYTE, Limits
from pca_service.tables.formats import npy
from pca_service.web import receiving, scheduler, shortcut
from pca_service.web.backlog import Backlog, Holding
from pca_service.web.scheduler import LIGHT_PLACES, Scheduler, Turn
from pca_service.workers import SharedFile
from tests import files

LARGE = 100 * MEGABYTE
ROWS = [[1, 2, 0], [2, 4.5, 1], [3, 5.5, 5], [4, 8, 2], [7, 1, 3]]

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def configured(**settings):
    return Config(**{"registry": "memory", "memory_mb": 1 << 16, "no_access_log": True} | settings)


class Caller:
    """A request whose work takes `first_step`, and then goes from checkpoint to checkpoint until it may finish."""

    def __init__(self, lanes, body_bytes=0, first_step=lambda: None):
        self.starts, self.steps = 0, 0
        self.may_finish, self.hang_up = threading.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._call(lanes, body_bytes, first_step))

    async def _call(self, lanes, body_bytes, first_step):
        async def receive():
            await self.hang_up.wait()
            return {"type": "http.disconnect"}

        def work():
            self.starts += 1
            first_step()
            while not self.may_finish.wait(0.001):
                checkpoint()
                self.steps += 1

        async with Turn(lanes, receive, body_bytes) as turn:
            await turn.run(work)

    async def finish(self):
        self.may_finish.set()
        await asyncio.wait_for(self.task, 60)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@pytest.fixture
async def call():
    """Calls `call(lanes, ...)` start a Caller. Whichever are left at the end hang up."""
    callers = []
    yield lambda *arguments: callers.append(Caller(*arguments)) or callers[-1]
    for caller in callers:
        caller.hang_up.set()
    await asyncio.gather(*(caller.task for caller in callers), return_exceptions=True)


def lanes_with(**settings):
    return Scheduler(configured(max_heavy=1, **settings), mock.Mock())


async def test_slow_work_makes_way_for_brief_work_and_is_never_restarted(call, monkeypatch):
    monkeypatch.setattr(scheduler, "LIGHT_SECONDS", 0)
    lanes = lanes_with()
    slow = [call(lanes) for _ in range(2 * LIGHT_PLACES)]
    await until(lambda: all(caller.starts for caller in slow) and any(caller.steps for caller in slow))
    await call(lanes).finish()
    assert sum(caller.steps > 0 for caller in slow) == 1  # the others are paused
    await asyncio.gather(*(caller.finish() for caller in slow))
    assert [caller.starts for caller in slow] == [1] * len(slow)
    assert lanes.blas.lend.call_count == lanes.blas.take_back.call_count > 0


async def test_much_memory_is_taken_only_in_a_heavy_place(call):
    lanes, taken = lanes_with(), []
    holder = call(lanes, LARGE)
    await until(lambda: holder.starts)
    large, small = (call(lanes, 0, lambda n=n: taken.append(Limits().check_result(n) or n)) for n in (10**7, 10))
    await until(lambda: large.starts)
    await small.finish()
    assert taken == [10]
    await holder.finish()
    await large.finish()
    assert taken == [10, 10**7]


async def test_only_so_much_is_paused_and_the_rest_waits_unstarted(call, monkeypatch):
    monkeypatch.setattr(scheduler, "LIGHT_SECONDS", 0)
    lanes = lanes_with(memory_mb=512)
    callers, most = [call(lanes) for _ in range(20)], 1 + lanes.pauses_left + LIGHT_PLACES
    await until(lambda: lanes.pauses_left == -LIGHT_PLACES)
    assert sum(caller.starts for caller in callers) == most
    await asyncio.gather(*(caller.finish() for caller in callers))


async def test_abandoned_work_stops_whether_it_runs_or_waits(call):
    lanes = lanes_with()
    running, waiting, last = (call(lanes, LARGE) for _ in range(3))
    await until(lambda: running.starts)
    for caller in (waiting, running):
        caller.hang_up.set()
        with pytest.raises(ClientGone):
            await caller.task
    await last.finish()
    assert (waiting.starts, last.starts) == (0, 1)


async def test_waiting_is_bounded_in_number_and_in_time(call, monkeypatch):
    # All four arrive at one instant. Or a later one could be refused because the first had waited long.
    monkeypatch.setattr(scheduler, "time", mock.Mock(monotonic=lambda: 0, thread_time=time.thread_time))
    lanes = lanes_with(max_queue=2, max_wait=0.2)
    _, first, _, refused = (call(lanes, LARGE) for _ in range(4))
    with pytest.raises(Busy, match="PCA_MAX_QUEUE"):
        await refused.task
    with pytest.raises(Busy, match="PCA_MAX_WAIT"):
        await first.task


async def test_once_the_wait_is_long_newcomers_are_refused_at_once(call):
    lanes = lanes_with()
    running, _ = call(lanes, LARGE), call(lanes, LARGE)
    await until(lambda: running.starts)
    lanes.heavy.require_room()
    with mock.patch.object(scheduler, "time") as clock, pytest.raises(Busy, match="PCA_MAX_WAIT"):  # noqa: PT012
        clock.monotonic.return_value = asyncio.get_running_loop().time() + 20
        lanes.heavy.require_room()


async def test_a_small_request_goes_before_large_ones(call, monkeypatch):
    monkeypatch.setattr(scheduler, "LIGHT_SECONDS", 600)
    lanes = lanes_with()
    large, small = [call(lanes, MEGABYTE) for _ in range(LIGHT_PLACES + 1)], call(lanes)
    await until(lambda: large[0].starts)  # by when the last two are waiting
    await large[0].finish()
    await until(lambda: small.starts)
    assert not large[-1].starts


def test_the_backlog_is_bounded_in_bytes_and_in_memory():
    backlog, first, second = Backlog(configured(max_queue_mb=10, max_json_mb=4)), Holding(True), Holding(True)
    backlog.admit(first, 20 * MEGABYTE)  # alone
    with pytest.raises(Busy, match="PCA_MAX_QUEUE_MB"):
        backlog.admit(second, MEGABYTE)
    backlog.admit(first, 3 * MEGABYTE)
    backlog.admit(second, 3 * MEGABYTE)
    assert [backlog.keep_in_memory(holding, holding.size) for holding in (first, second)] == [True, False]


@contextlib.asynccontextmanager
async def in_process(monkeypatch, **settings):
    monkeypatch.setattr("pca_service.app.blas_threads", mock.Mock())
    app = create_app(configured(**settings), SharedFile())

    async def with_state(scope, receive, send):
        await app(scope | {"state": {}}, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(with_state), base_url="http://localhost") as client:
        await client.post("/fit", json={"model_id": "m", "data": ROWS, "target": "x3"})
        yield client


async def test_probes_answer_while_every_place_is_taken(monkeypatch):
    started, may_finish = [], threading.Event()

    def get_stuck(*arguments):
        started.append(True)
        may_finish.wait()

    monkeypatch.setattr("pca_service.operations.views.regression", get_stuck)
    async with in_process(monkeypatch) as client:
        stuck = asyncio.gather(*(client.get("/models/m/regression") for _ in range(50)))
        try:
            await until(lambda: len(started) == LIGHT_PLACES)
            for path in ("/health", "/ready", "/metrics"):
                assert (await asyncio.wait_for(client.get(path), 60)).is_success
        finally:
            may_finish.set()
        assert all(reply.is_success for reply in await stuck)


async def test_rows_run_on_the_loop_only_once_their_like_has_been_quick(monkeypatch):
    threads, as_response = [], shortcut.as_response
    monkeypatch.setattr(shortcut, "INLINE_SECONDS", 600)
    monkeypatch.setattr(shortcut.Repeats, "answer", lambda *_: None)  # those are timed only once they are forgotten
    monkeypatch.setattr(shortcut, "as_response", lambda *a: threads.append(threading.get_ident()) or as_response(*a))

    async def on_loop(rows=1, **options):
        (await client.post("/transform", json={"model_id": "m", "data": [[1, 2]] * rows, **options})).raise_for_status()
        return threads[-1] == threading.get_ident()

    async with in_process(monkeypatch) as client:
        await client.get("/models/m")
        assert [await on_loop(), await on_loop(), await on_loop(100), await on_loop(variance=0.5)] == [0, 1, 0, 0]
        assert [await on_loop(missing="estimate") for _ in range(2)] == [0, 0]
        await client.delete("/models/m")
        await client.post("/fit", json={"model_id": "m", "data": ROWS, "target": "x3"})
        await client.post("/fit", json={"model_id": "fills", "data": ROWS, "target": "x3", "missing": "estimate"})
        assert [await on_loop(model_id="fills") for _ in range(3)] == [0, 0, 0]
        assert [await on_loop() for _ in range(3)] == [0, 0, 1]  # the first only loads the model
        monkeypatch.setattr(shortcut, "INLINE_SECONDS", 0)
        assert [await on_loop(), await on_loop()] == [1, 0]


@pytest.mark.parametrize("rows", [5, 50_000])
async def test_a_body_is_parsed_once_wherever_its_work_runs(monkeypatch, rows):
    monkeypatch.setattr(scheduler, "LIGHT_SECONDS", 0)
    async with in_process(monkeypatch) as client:
        monkeypatch.setattr(receiving, "unwrap", unwrap := mock.Mock(wraps=receiving.unwrap))
        for path in ("/transform?model_id=m", "/transform?model_id=m", "/fit"):
            (await client.post(path, json={"data": [[i, i % 3 / 7] for i in range(rows)]})).raise_for_status()
    assert unwrap.call_count == 3


async def test_the_shortcut_changes_no_answer(monkeypatch):
    async def answers():
        async with in_process(monkeypatch) as client:
            replies = [
                await client.post(path, json={"model_id": "m", "data": [[1, 2]]} | more, headers=headers)
                for path in ("/transform", "/inverse-transform", "/predict", "/outliers")
                for more in ({}, {"model_id": "none"}, {"index_column": 1}, {"colour": 1}, {"data": [[1, 2, 3]]})
                for headers in ({"x-request-id": "1"}, {"x-request-id": "1", "accept": "text/csv"})
            ]
        return [(reply.status_code, reply.headers, reply.text) for reply in replies]

    short = await answers()
    monkeypatch.setattr("pca_service.app.Shortcut", lambda api, router: api)
    assert await answers() == short
    assert {status for status, _, _ in short} == {200, 404, 422}


async def test_a_reply_with_no_room_in_memory_comes_whole_from_disk(monkeypatch, rng):
    replies, request = [], {"content": "\n".join(f"{a},{b}" for a, b in rng.normal(size=(60_000, 2)).tolist())}
    for megabytes in (256, 0.7):
        async with in_process(monkeypatch, max_json_mb=megabytes) as client:
            replies.append((await client.post("/transform?model_id=m", **request)).raise_for_status().content)
    assert len(replies[0]) > 2 * MEGABYTE
    assert replies[0] == replies[1]


def test_threads_never_parse_npy_headers_at_once(monkeypatch):
    parse, parsing, overlaps = ast.literal_eval, threading.Lock(), []

    def slowly(source):
        overlaps.append(parsing.locked())
        with parsing:
            time.sleep(0.01)
            return parse(source)

    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(npy.view, [files.npy(ROWS)] * 4))
    assert overlaps == [False] * 4
