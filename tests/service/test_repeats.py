"""A request that repeats an earlier one but for its numbers takes a shorter way, to the same answer."""

import json

import httpx
import pytest

from pca_service.app import create_app
from pca_service.config import Config
from pca_service.web import repeats, shortcut
from pca_service.workers import SharedFile

pytestmark = pytest.mark.anyio

TABLE = {"columns": ["a", "b", "y"], "data": [[1, 2, 0], [2, 4.5, 1], [3, 5.5, 5], [4, 8, 2], [7, 1, 3]], "target": "y"}
DATA = [[[1, 2], [3, 4]]] * 3 + [[[5, 6]], [[-9, 7], [0, 1]], [[1, None]], [[1, 2, 3]], [[1, 1e200]], [[2, 1]] * 3]
DATA += [[{"indices": [1], "values": [2]}]] * 3 + [
    [{"indices": [1, 0], "values": [4, 5]}],
    [{"indices": [], "values": []}],
    [{"indices": [0], "values": [-9]}],
    [{"indices": [0], "values": [None]}],
    [{"indices": [0], "values": [1e200]}],
    [{"indices": [2], "values": [1]}],
    [{"indices": [0, 0], "values": [1, 2]}],
    [{"indices": [0], "values": [1], "id": "}]"}],
    [{"indices": [0], "values": [1], "id": 7}],
    [{"a": 1, "b": 2}],
]
OPTIONS = [
    {},
    {"n_features": 2},
    {"columns": ["a", "b"]},
    {"columns": ["b", "a"]},
    {"missing": "mean", "na_values": [-9]},
    {"index": ["p", "q"]},
    {"columns": ["a", "b"], "index_column": "a"},
    {"transpose": True},
    {"model_id": "logged"},
    {"n_components": 1, "normalize": True, "dtype": "float32"},
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def client(monkeypatch):
    monkeypatch.setattr(shortcut, "INLINE_SECONDS", 60)
    monkeypatch.setattr(repeats, "_SECONDS", 60)
    app = create_app(Config(registry="memory", no_access_log=True), SharedFile())

    async def with_state(scope, receive, send):
        await app(scope | {"state": {}}, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(with_state), base_url="http://localhost") as client:
        for options in ({"model_id": "m"}, {"model_id": "logged", "preprocess": ["log"]}):
            (await client.post("/fit", json=TABLE | options)).raise_for_status()
        yield client


@pytest.fixture
def repeated(monkeypatch):
    """Each reply that took the shorter way."""
    replies, reply = [], repeats.Reply
    monkeypatch.setattr(repeats, "Reply", lambda *arguments: replies.append(reply(*arguments)) or replies[-1])
    return replies


@pytest.mark.parametrize("path", ["/transform", "/inverse-transform", "/predict", "/outliers"])
async def test_no_answer_changes(client, repeated, monkeypatch, path):
    async def answers():
        bodies = (json.dumps({"model_id": "m", "data": data} | more) for more in OPTIONS for data in DATA)
        replies = [await client.post(path, content=body, headers={"x-request-id": "1"}) for body in bodies]
        return [(reply.status_code, reply.headers, reply.text) for reply in replies]

    short = await answers()
    assert bool(repeated) == (path != "/outliers")
    monkeypatch.setattr(repeats.Repeats, "answer", lambda *_: None)
    assert await answers() == short


async def test_sparse_rows_take_the_shorter_way_too(client, repeated):
    for index in (0, 0, 0, 1, 0):  # to load the model, to time it, to remember it, and two repeats
        await client.post("/transform", json={"model_id": "m", "data": [{"indices": [index], "values": [3]}]})
    assert len(repeated) == 2


async def test_a_moved_alias_and_a_deleted_model_are_seen_at_once(client, repeated):
    async def ask():
        return await client.post("/transform", json={"model_id": "live", "data": [[1, 2]]})

    (await client.post("/fit", json=TABLE | {"model_id": "next"})).raise_for_status()
    for model_id in ("m", "next"):
        await client.put("/aliases/live", json={"model_id": model_id})
        assert [(await ask()).json()["model_id"] for _ in range(3)] == [model_id] * 3
    assert len(repeated) == 2
    await client.delete("/aliases/live")
    assert (await ask()).status_code == 404
