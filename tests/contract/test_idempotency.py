"""A request that is sent again under its Idempotency-Key makes nothing more."""

import gzip
import io
import itertools
import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from pca_service.errors import KeyReused
from pca_service.registry import receipts
from pca_service.registry.memory import MemoryStore
from tests.reference import DATA
from tests.server import eventually, ok, refused, serving

CSV = (DATA / "iris.csv").read_bytes()
ARRAYS = {"mean": [0, 0], "components": [[1, 0]], "eigenvalues": [2], "total_variance": 3, "n_samples": 9}


def new_key():
    return {"idempotency-key": secrets.token_hex(8)}


@pytest.fixture(scope="module", params=["files", "s3"])
def replicas(request, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    shutil.copy(DATA / "iris.csv", data)
    registry = request.getfixturevalue("s3").new_url() if request.param == "s3" else tmp_path_factory.mktemp("models")
    with serving(registry, "--data-root", data) as one, serving(registry, "--data-root", data) as other:
        yield one.client, other.client


@pytest.fixture
def at_once(replicas, request):
    """But in turn on S3, since SeaweedFS holds back writes that collide for many seconds."""
    tries = 1 if request.node.callspec.params["replicas"] == "s3" else 6
    with ThreadPoolExecutor(tries) as pool:
        yield lambda send: list(pool.map(send, itertools.islice(itertools.cycle(replicas), tries)))


@pytest.mark.parametrize("named", [False, True])
def test_tries_at_once_and_later_on_any_replica_get_one_model(replicas, at_once, named):
    parents = [replicas[0].fit(CSV)["model_id"] for _ in range(2)]
    file = replicas[0].get(f"/models/{parents[0]}/file").content
    for method, path, body in (
        ("POST", "/fit", {"content": CSV}),
        ("POST", "/merge", {"json": {"model_ids": parents}}),
        ("POST", "/models", {"json": ARRAYS}),
        ("PUT", f"/models/{secrets.token_hex(4)}/file", {"content": file}),
    ):
        options = {"tags": (tag := secrets.token_hex(4))} | ({"model_id": tag} if named and method == "POST" else {})
        request = {"method": method, "url": path, "params": options, "headers": new_key()} | body
        replies = at_once(lambda client, request=request: client.request(**request))
        replies += [client.request(**request) for client in replicas]
        assert len({(each.status_code, each.headers["location"], each.content) for each in replies}) == 1
        listed = replicas[1].read("/models", tags=tag)["models"]
        assert [entry["model_id"] for entry in listed] == [ok(replies[0])["model_id"]]


def test_tries_of_a_job_get_one_job_even_once_its_model_has_taken_the_id(replicas, at_once):
    key, options = new_key(), {"source": "iris.csv", "model_id": "by-job", "tags": ["batch"]}
    (job_id,) = set(at_once(lambda client: ok(client.post("/jobs", json=options, headers=key))["job_id"]))
    eventually(lambda: replicas[0].read(f"/jobs/{job_id}")["state"] == "succeeded")
    again = ok(replicas[1].post("/jobs", json=options, headers=key))
    assert (again["job_id"], again["state"]) == (job_id, "succeeded")
    assert replicas[1].read("/models/by-job")["tags"] == ["batch"]
    refused(replicas[1].post("/jobs", json=options | {"whiten": True}, headers=key), 422, "new key")
    refused(replicas[1].post("/jobs", json=options, headers=new_key()), 409)


def test_a_late_try_neither_brings_back_a_deleted_model_nor_takes_anothers(api):
    key = new_key()
    api.fit(CSV, model_id="short-lived", headers=key)
    refused(api.send_table("/fit", CSV, model_id="short-lived", headers=new_key()), 409)
    api.delete("/models/short-lived")
    refused(api.send_table("/fit", CSV, model_id="short-lived", headers=key), 404, "gone now")
    api.fit(CSV, model_id="short-lived")
    refused(api.send_table("/fit", CSV, model_id="short-lived", headers=key), 404, "gone now")


@pytest.mark.parametrize("was_stored", [False, True])
def test_a_try_after_a_crash_finishes_what_the_first_began(server, was_stored):
    """The registry is put back as a crash would leave it: just before the model was stored, or just after."""
    client, folder, key = server.client, server.registry, new_key()
    first = client.fit(CSV, headers=key)
    (path,) = (path for path in folder.glob(".receipts/*") if first["model_id"] in path.read_text())
    path.write_text(json.dumps(json.loads(path.read_text()) | {"is_done": False}))
    if not was_stored:
        (folder / f"{first['model_id']}.npz").unlink()
    second = client.fit(CSV, headers=key)
    assert (second["model_id"], second == first) == (first["model_id"], was_stored)
    assert client.fit(CSV, headers=key) == second


@pytest.mark.parametrize("table", [CSV, b"[[1, 2], [3, 5], [4, 4]]"], ids=["csv", "json"])
def test_a_request_is_the_same_whatever_its_wrapping_but_not_with_any_other_content(client, table):
    key, options = new_key(), {"ddof": "0", "return_scores": "true"}
    first = ok(client.post("/fit", content=table, params=options, headers=key))
    for same in (
        {"files": {"file": table}, "data": options},
        {"files": {"file": table}, "params": dict(reversed(options.items()))},
        {"content": gzip.compress(table), "params": options, "headers": key | {"content-encoding": "gzip"}},
    ):
        assert ok(client.post("/fit", **{"headers": key} | same)) == first
    for other in (
        {"files": {"file": table.replace(b"4", b"6")}, "data": options},
        {"files": {"file": table}, "data": options | {"ddof": "1"}},
        {"content": table},
    ):
        assert refused(client.post("/fit", headers=key, **other), 422)["type"] == "/problems/key-reused"
    refused(client.post("/fit", content=table, headers={"idempotency-key": "k" * 256}), 422, "Idempotency-Key")


def test_the_last_byte_of_a_body_on_disk_counts(client, rng):
    np.save(file := io.BytesIO(), rng.normal(size=(100_000, 2)))
    key, body = new_key(), file.getvalue()

    def send(body):  # with no length, it is spooled
        return client.post("/fit?calibrate=false", content=iter([body]), headers=key)

    assert ok(send(body)) == ok(send(body))
    refused(send(body[:-1] + bytes([body[-1] ^ 0x80])), 422, "another body")


def test_receipts_expire_and_are_swept(monkeypatch):
    store = MemoryStore(1)
    book = receipts.Receipts(store)
    book.take("fresh", "request", "first")
    with monkeypatch.context() as patch:
        patch.setattr(receipts, "KEPT_FOR", timedelta(0))
        for key in ("reused", "forgotten"):
            book.take(key, "request", "first")
    assert book.take("reused", "another request", "second").mark == "second"
    book.sweep()
    assert len(store.names(".receipt", ".receipts/")) == 2
    assert book.take("fresh", "request", "second").mark == "first"
    with pytest.raises(KeyReused):
        book.take("fresh", "another request", "second")
