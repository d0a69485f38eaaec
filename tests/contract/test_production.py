"""Nothing lost, nobody let in, steady under load, and observable."""

import contextlib
import gzip
import json
import resource
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.files import ARROW_STREAM, NPY, PARQUET, arrow, npy, parquet
from tests.server import BIN, Client, environment, eventually, ok, refused, serving

ROWS = [[1, 2], [2, 4.5], [3, 5.5], [7, 1]]


@contextlib.contextmanager
def upload_begun(server, size, path="/fit"):
    """A connection on which the server has admitted a request, and now waits for its body."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {size}\r\n\r\n"
        connection.sendall(head.encode())
        go_on = b"HTTP/1.1 100 Continue\r\n\r\n"
        assert connection.recv(len(go_on)) == go_on  # and no more, since a reply may have followed already
        yield connection


def is_listening(server):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", server.port))


def holdings(server, status):
    """For each worker that has sockets in this state, how many."""
    workers = psutil.Process(server.process.pid).children()
    return [count for w in workers if (count := [c.status for c in w.net_connections()].count(status))]


def repeated(value, count, kind=None):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), pa.array([value], kind))


def test_an_acknowledged_model_survives_a_kill_and_a_damaged_one_fails_alone(tmp_path):
    registry = tmp_path / "models"
    with serving(registry) as server:
        summaries = [server.client.fit(ROWS, model_id=name) for name in ("cut", "flipped", "whole")]
        ok(server.client.put("/aliases/live", json={"model_id": "whole"}))
        server.kill()
    assert {path.stat().st_mode & 0o077 for path in [registry, *registry.iterdir()]} == {0}
    content = (registry / "flipped.npz").read_bytes()
    (registry / "flipped.npz").write_bytes(content.replace(np.float64(summaries[1]["scale"][0]).tobytes(), b"12345678"))
    (registry / "cut.npz").write_bytes(content[:100])
    with serving(registry) as server:
        client = server.client
        assert client.read("/models/live") == summaries[2]
        assert [entry["model_id"] for entry in client.read("/models")["models"]] == ["cut", "flipped", "whole"]
        for name in ("cut", "flipped"):
            refused(client.send_table("/transform", ROWS, model_id=name), 500, name, "damaged")
            assert client.delete(f"/models/{name}").status_code == 204
        assert client.read("/ready")
        shutil.rmtree(registry)
        refused(client.get("/ready"), 503, "registry")


def test_a_write_that_finds_no_room_is_a_507_and_harms_nothing(tmp_path, rng):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))

    with serving(tmp_path, "--max-json-mb=1", preexec_fn=limit_files) as server:
        kept = server.client.fit(ROWS)
        refused(server.client.send_table("/fit", npy(np.zeros((10**6, 2))), NPY), 507)  # while it is still being sent
        refused(server.client.send_table("/fit", rng.normal(size=(200, 150))), 507)
        assert [entry["model_id"] for entry in server.client.read("/models")["models"]] == [kept["model_id"]]
        assert not list((tmp_path / ".drafts").iterdir())


def test_the_memory_registry_refuses_rather_than_evicts(rng):
    with serving("memory", "--max-memory-registry-mb", "0.05") as server:
        rows = rng.normal(size=(60, 40))
        first = server.client.fit(rows)["model_id"]
        refused(server.client.send_table("/fit", rows), 507, "PCA_MAX_MEMORY_REGISTRY_MB")
        assert server.client.delete(f"/models/{first}").status_code == 204
        assert server.client.fit(rows)


def test_sigterm_finishes_the_request_in_flight(tmp_path):
    body = json.dumps({"data": ROWS, "model_id": "last"}).encode()
    with serving(tmp_path) as server, upload_begun(server, len(body)) as connection:
        server.process.terminate()
        eventually(lambda: not is_listening(server))
        connection.sendall(body)
        assert b" 201 " in connection.recv(4096)
    assert (tmp_path / "last.npz").exists()


def test_replicas_on_one_folder_agree(tmp_path):
    with serving(tmp_path) as one, serving(tmp_path) as two, ThreadPoolExecutor(8) as pool:
        clients = [one.client, two.client]

        def attempt(i):
            return clients[i % 2].send_table("/fit", [*ROWS, [i, 0]], model_id="Same" if i % 3 else "same")

        replies = list(pool.map(attempt, range(16)))
        assert sorted(reply.status_code for reply in replies) == [201] + [409] * 15
        winner = next(reply.json() for reply in replies if reply.is_success)
        assert [client.read("/models/same") for client in clients] == [winner, winner]
        for i in range(10):
            one.client.delete("/models/same")
            refit = one.client.fit([*ROWS, [i, i]], model_id="same")
            assert two.client.read("/models/same") == refit
        one.client.delete("/models/same")
        refused(two.client.get("/models/same"), 404)


def test_a_moving_alias_always_names_a_whole_model(tmp_path):
    with serving(tmp_path) as one, serving(tmp_path) as two, ThreadPoolExecutor(1) as pool:

        def move(i):
            one.client.fit(np.add(ROWS, i), model_id=f"m{i}")
            ok(one.client.put("/aliases/live", json={"model_id": f"m{i}"}))
            assert two.client.read("/models/live")["model_id"] == f"m{i}"
            one.client.delete(f"/models/m{i - 1}")

        move(1)
        moving = pool.submit(lambda: [move(i) for i in range(2, 40)])
        while not moving.done():
            reply = two.client.call("/inverse-transform", [[0]], model_id="live")
            assert reply["data"][0][0] == pytest.approx(3.25 + int(reply["model_id"][1:]))
        moving.result()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--host", "0.0.0.0"], "PCA_API_KEY"),
        (["--registry", "memory", "--workers", "2"], "cannot share"),
        (["--port", "many"], "--port"),
        (["--registry", "gs://bucket/models"], "--registry: this is a URL"),
        (["--registry", "s3://"], "--registry: give a bucket"),
        (["--data-root", "gs://bucket"], "--data-root: this is a URL"),
        (["--cors-origins", "*"], "PCA_API_KEY"),
        (["--cors-origins", "https://app.example/"], "--cors-origins"),
        (["--root-path", "pca"], "--root-path"),
        (["--registry", "/dev/null/models", "--workers", "2"], "registry"),
    ],
)
def test_unsafe_or_wrong_settings_refuse_to_start(flags, phrase, tmp_path):
    command = [BIN / "pca-service", "serve", *flags]
    variables = environment(PCA_API_KEY="")
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode
    assert not list(tmp_path.iterdir())
    assert phrase in done.stderr
    assert "Traceback" not in done.stderr


def test_a_key_guards_all_but_health_and_docs_and_is_never_logged():
    with serving("memory", PCA_API_KEY="s3cret") as server:
        client = server.client
        for path in ("/health", "/ready", "/docs", "/openapi.json", "/docs/static/swagger-ui.css"):
            assert client.get(path).status_code == 200
        for path in ("/models", "/metrics", "/nowhere", "/models?key=s3cret"):
            for authorization in ("", "Bearer s3cre", "Basic s3cret", "s3cret"):
                refused(response := client.get(path, headers={"authorization": authorization}), 401)
                assert response.headers["www-authenticate"] == "Bearer"
        client.headers["authorization"] = "Bearer s3cret"
        model = client.fit([[31337.5, 2], *ROWS])["model_id"]
        problem = refused(client.send_table("/transform", [["private", 1]], model_id=model), 422)
        eventually(lambda: problem["request_id"] in server.log_path.read_text())
        log = server.log_path.read_text()
    assert not any(secret in log for secret in ("s3cret", "31337", "private"))
    fitted, failed = map(json.loads, log.splitlines()[-2:])
    assert (fitted["route"], fitted["status"], fitted["rows"], fitted["model_id"]) == ("/fit", 201, 5, model)
    assert failed["request_id"] == problem["request_id"]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example"},
        {"host": "127.0.0.1.rebound.example:8000"},
    ],
)
def test_without_a_key_other_sites_are_refused(client, headers):
    refused(client.get("/models", headers=headers), 403)
    refused(client.send_table("/fit", ROWS, headers=headers), 403)


def test_the_services_own_pages_are_let_in(server):
    for headers in (
        {"origin": server.url, "sec-fetch-site": "same-origin"},
        {"host": "[::1]:80"},
        {"host": "localhost"},
    ):
        assert server.client.fit(ROWS, headers=headers)


def test_each_limit_is_named_when_it_is_passed(rng):
    limits = {
        "body-mb": 2,
        "json-mb": 1,
        "decompressed-mb": 1,
        "cells": 5000,
        "result-cells": 300,
        "labels": 20,
        "features": 100,
        "eigen-size": 20,
    }
    with serving("memory", *(f"--max-{name}={value}" for name, value in limits.items())) as server:
        client = server.client
        model = client.fit(rng.normal(size=(21, 100)))["model_id"]
        for response, variable in [
            (client.post("/fit", content=bytes(3 << 20)), "BODY_MB"),
            (client.post("/fit", content=iter([bytes(1 << 20)] * 3)), "BODY_MB"),
            (client.post("/fit", content=b"{" + b" " * (3 << 19)), "JSON_MB"),
            (client.post("/fit", content=gzip.compress(bytes(3 << 19))), "DECOMPRESSED_MB"),
            (client.send_table("/fit", rng.normal(size=(501, 10))), "CELLS"),
            (client.send_table("/fit", npy(np.eye(101)[:3]), NPY), "FEATURES"),
            (client.send_table("/fit", "\n".join(["1," * 200] * 2)), "FEATURES"),
            (client.send_table("/fit", rng.normal(size=(22, 21))), "EIGEN_SIZE"),
            (client.send_table("/transform", np.eye(100)[:16], model_id=model), "RESULT_CELLS"),
            (client.send_table("/fit", rng.normal(size=(200, 2)), return_scores=True), "RESULT_CELLS"),
            (client.send_table("/fit", "id,a\n" + "x,1\ny,2\n" * 11, return_scores=True), "LABELS"),
            (client.get(f"/models/{model}/covariance"), "RESULT_CELLS"),
        ]:
            refused(response, 413, f"PCA_MAX_{variable}")
        assert len(client.read("/models")["models"]) == 1
        assert client.fit(npy(rng.normal(size=(501, 10))), NPY)  # a stream is not held to the cells in memory


def test_small_bodies_that_promise_huge_ones_are_refused_under_a_memory_cap():
    zeros = pa.chunked_array([pa.array(np.zeros(10**7))] * 16)
    header = npy(np.eye(2)).replace(b"(2, 2), }" + b" " * 10, b"(100000000, 1000), }"[:19])
    with serving("memory", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))) as server:
        for content, media_type, status in [
            (header, NPY, 400),
            (parquet(pa.table({"x": zeros})), PARQUET, 413),
            (arrow(pa.table({"x": zeros}), compression="zstd"), ARROW_STREAM, 413),
            (arrow(pa.table({"x": pa.nulls(2 * 10**8)})), ARROW_STREAM, 413),
            (b'{"data": [' + b"[]," * 2 * 10**7 + b"[]]}", "application/json", 422),
            (b'{"index": [' + b"[]," * 2 * 10**7 + b"[]]}", "application/json", 413),
            (
                parquet(pa.table({"x": repeated(bytes(10**5), 20_000, pa.binary(10**5))}), store_schema=False),
                PARQUET,
                413,
            ),
            (npy(np.zeros((4098, 4097), np.uint8)), NPY, 413),
        ]:
            refused(server.client.send_table("/fit", content, media_type), status)
        model = server.client.fit(ROWS)["model_id"]
        labelled = pa.table({"id": repeated("x" * 10**5, 20_000), "a": np.zeros(20_000), "b": np.zeros(20_000)})
        refused(server.client.send_table("/transform", arrow(labelled), ARROW_STREAM, model_id=model), 413, "labels")


def test_a_model_that_could_not_be_read_back_is_never_acknowledged(client):
    refused(
        client.send_table("/fit", [[1e100, 1e-100], [2e100, 5e-100], [4e100, 2e-100]], scaling="none"), 422, "units"
    )
    names = [letter * (6 << 20) for letter in "abc"]
    refused(client.send_table("/fit", {"columns": names, "data": np.eye(3).tolist()}), 413, "names")


def test_readers_that_stall_block_neither_others_nor_a_shutdown(rng):
    with serving("memory", "--client-timeout=3") as server, contextlib.ExitStack() as connections:
        model = server.client.fit(rng.normal(size=(5, 700)))["model_id"]
        for _ in range(5):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(f"GET /models/{model}/covariance HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert b" 200 " in connection.recv(20)
        assert server.client.read("/ready")
        server.process.terminate()
        server.process.wait(30)


def test_workers_need_no_temporary_files_and_stop_when_their_supervisor_is_killed(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    with serving(tmp_path, "--workers=2", TMPDIR=str(temporary)) as server:
        eventually(lambda: len(holdings(server, psutil.CONN_LISTEN)) == 2)  # one that is starting tries out TMPDIR
        server.client.fit(ROWS)
        eventually(lambda: 'route="/fit",status="201"} 1.0' in server.client.get("/metrics").text)
        temporary.rmdir()  # which fails unless it is empty
        for child in psutil.Process(server.process.pid).children():
            if "spawn_main" in " ".join(child.cmdline()):
                child.kill()

        def from_a_replacement():
            with contextlib.suppress(httpx.TransportError):
                return server.client.get("/metrics").text

        assert 'route="/fit",status="201"} 1.0' in eventually(from_a_replacement)
        server.process.kill()
        eventually(lambda: not is_listening(server))


def test_overload_is_a_503_and_a_lost_client_frees_its_place(rng):
    heavy = npy(rng.normal(size=(60_000, 10)))
    with serving("memory", "--max-heavy=1", "--max-queue=1", "--client-timeout=600") as server:
        client = server.client
        with upload_begun(server, 10**7):
            model = client.fit(heavy, NPY)["model_id"]  # a slow upload keeps nobody from running
            with upload_begun(server, 10**7):
                refused(response := client.send_table("/fit", heavy, NPY), 503)
                assert int(response.headers["retry-after"]) > 0
                assert client.call("/transform", np.eye(10), model_id=model)
                assert client.fit(ROWS)
        eventually(lambda: client.send_table("/fit", heavy, NPY).is_success)


def test_a_stalled_client_is_dropped(rng):
    rows = npy(rng.normal(size=(300_000, 10)))
    with serving("memory", "--max-heavy=1", "--max-queue=0", "--client-timeout=1") as server:
        with upload_begun(server, 10**7) as connection:
            assert b" 408 " in connection.recv(4096)
        with upload_begun(server, 10**7) as connection:
            connection.sendall(bytes(10**6))
            assert b" 408 " in connection.recv(4096)
        model = server.client.fit(rows, NPY)["model_id"]
        with upload_begun(server, len(rows), f"/transform?model_id={model}") as never_read:
            never_read.sendall(rows)
            eventually(lambda: server.client.send_table("/fit", rows, NPY).is_success)


def test_metrics_add_up_across_workers(tmp_path):
    with serving(tmp_path, "--workers=2") as server, ThreadPoolExecutor(8) as pool:
        model = server.client.fit(ROWS)["model_id"]

        def request(_):
            with Client(server.url, verify=False) as client:  # a new connection, for whichever worker takes it
                client.call("/transform", ROWS, model_id=model)
                client.read(f"/models/{model}")

        list(pool.map(request, range(60)))

        def totals():
            families = text_string_to_metric_families(server.client.get("/metrics").text)
            samples = {(s.name, s.labels["route"]): s.value for family in families for s in family.samples}
            return [
                samples["pca_requests_total", "/models/{model_id}"],
                samples["pca_request_duration_seconds_count", "/transform"],
                samples["pca_rows_total", "/transform"],
            ]

        eventually(lambda: totals() == [60, 60, 240], 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux deals connections among sockets")
def test_workers_share_a_burst_of_connections_but_not_their_port(tmp_path):
    with serving(tmp_path, "--workers=2") as server, contextlib.ExitStack() as connections:
        eventually(lambda: len(holdings(server, psutil.CONN_LISTEN)) == 2)
        for _ in range(200):
            connections.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        eventually(lambda: sum(holdings(server, psutil.CONN_ESTABLISHED)) >= 200)
        assert max(holdings(server, psutil.CONN_ESTABLISHED)) < 140
        command = [BIN / "pca-service", "serve", "--workers=2", f"--port={server.port}", "--registry", tmp_path]
        assert b"in use" in subprocess.run(command, capture_output=True, timeout=60).stderr


def test_a_callers_request_id_is_kept_only_if_it_is_plain(client):
    assert client.get("/health", headers={"x-request-id": "abc-1"}).headers["x-request-id"] == "abc-1"
    assert "<" not in client.get("/health", headers={"x-request-id": "<b>"}).headers["x-request-id"]
