"""HTTP as real clients, proxies and browsers speak it."""

import http.client
import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest

from tests.files import npy
from tests.server import Client, eventually, free_port, ok, refused, serving

ROWS = [[1, 2], [2, 4.5], [3, 5.5], [7, 1]]
PAGE = "https://app.example"
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"


@pytest.fixture(scope="module")
def deployed():
    flags = ("--root-path", "/pca", "--cors-origins", f"https://other.example,{PAGE}")
    with serving("memory", *flags, "--max-json-mb", 2) as server:  # so larger bodies go to disk
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply, json.loads(reply.read())


@pytest.mark.parametrize("step", [10**6, 1], ids=["at once", "byte by byte"])
def test_a_request_that_offers_an_upgrade_keeps_its_body(server, step):
    body = b'{"variance":0.5}'
    head = b"POST /choose-k?eigenvalues=6&eigenvalues=3&eigenvalues=1 HTTP/1.1\r\nHost: localhost\r\n" + H2C
    sized = head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for request, k in [(sized, 1), (chunked, 1), (head + b"\r\n", 3), (sized, 1)]:
            for start in range(0, len(request), step):
                connection.sendall(request[start : start + step])
            assert read_reply(connection)[1]["n_components"] == k


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_a_large_body_ends_where_the_next_request_begins(server, deployed, rng, place):
    server = server if place == "memory" else deployed
    rows = rng.normal(size=(100_000, 3)) * [3, 2, 1]
    head = b"POST /explained-variance?scaling=none HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n%s\r\n"
    first, second = npy(rows), npy(2 * rows)
    with connect(server) as abandoned:
        abandoned.sendall(head % (len(first), b"") + first[: len(first) // 2])
    with connect(server) as connection, connection.makefile("rb") as replies:
        connection.sendall(head % (len(first), b"") + first + head % (len(second), b"Connection: close\r\n") + second)
        found = [json.loads(line)["eigenvalues"] for line in replies if line.startswith(b"{")]
    expected = np.linalg.eigvalsh(np.cov(rows.T))[::-1]
    np.testing.assert_allclose(found, [expected, 4 * expected])


@pytest.mark.parametrize(
    ("accept", "summary", "scores"),
    [
        (["text/csv, */*"], 201, "text/csv"),
        (["image/png,\ttext/csv"], 406, "text/csv"),
        (["text/csv", "application/json;q=0.5", "image/png"], 201, "text/csv"),
        (["text/csv;\tq=0.1, application/*;q=0.2"], 201, "application/json"),
    ],
)
def test_accept_is_read_as_clients_write_it(client, accept, summary, scores):
    headers = [("accept", line) for line in accept]
    plain, scored = (client.send_table("/fit", ROWS, headers=headers, return_scores=each) for each in (False, True))
    assert (plain.status_code, scored.headers["content-type"].partition(";")[0]) == (summary, scores)
    assert plain.headers["vary"] == scored.headers["vary"] == "Accept"


def test_a_refusal_before_100_continue_closes_the_connection(server):
    head = "POST /fit HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(head.format(2).encode() + b"{}")
        assert read_reply(connection)[0].getheader("connection") is None  # this body was read
        connection.sendall(head.format(10**12).encode())
        reply, _ = read_reply(connection)
        assert (reply.status, reply.getheader("connection"), connection.recv(1)) == (413, "close", b"")


def test_options_in_the_body_of_a_get_are_not_passed_over(client):
    refused(client.request("GET", "/choose-k?eigenvalues=1", json={"variance": 0.5}), 422, "query string")
    refused(client.get("/choose-k?eigenvalues=1&variance=0.5&variance=0.6"), 422, "two different")


def test_a_slip_in_an_option_or_a_form_is_named_for_what_it_is(client):
    refused(client.get("/choose-k?eigenvalues=3,1"), 422, "eigenvalues=3&eigenvalues=1")
    refused(client.post("/outliers?model_id=m&confidence=nan", json=[[1]]), 422, "confidence is nan")
    table = ("table.csv", "a,b\n1,2\n3,5\n")
    refused(client.post("/fit", files={"data": table}), 422, "a file in the part 'data'")
    refused(client.post("/fit", files={"file": table, "tags": (None, b"caf\xe9")}), 422, "UTF-8", "'caf\ufffd'")
    refused(client.post("/fit?tags=caf%E9", files={"file": table}), 422, "UTF-8", "'caf\ufffd'")
    assert ok(client.post("/fit?tags=caf%C3%A9", files={"file": table}))["tags"] == ["café"]


def test_an_idle_connection_closes_after_the_keep_alive():
    """On a server of its own, since another test might reuse a connection just as it closes."""
    with serving("memory", "--keep-alive", 1) as server, connect(server) as connection:
        connection.settimeout(4)  # under uvicorn's own default
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_reply(connection)[0].status == 200
        assert connection.recv(1) == b""


def test_only_named_origins_may_call_and_read(deployed, client):
    asking = {"access-control-request-method": "PUT", "access-control-request-headers": "authorization"}
    with httpx.Client(base_url=deployed.url, trust_env=False) as browser:
        assert browser.options("/aliases/a", headers=asking | {"origin": PAGE}).status_code == 200
        assert browser.options("/aliases/a", headers=asking | {"origin": "https://no.example"}).status_code == 400
    page = {"origin": PAGE, "sec-fetch-site": "cross-site"}
    for response in (deployed.client.send_table("/fit", rows, headers=page) for rows in (ROWS, [])):
        assert response.status_code in (201, 422)
        assert response.headers["access-control-allow-origin"] == PAGE
        assert "PCA-Model-Id" in response.headers["access-control-expose-headers"]
    for denied in (deployed.client.get("/models", headers={"origin": PAGE + ".no"}), client.get("/", headers=page)):
        refused(denied, 403, "PCA_CORS_ORIGINS")
        assert "access-control-allow-origin" not in denied.headers


def check_under_root_path(client):
    for page in map(client.get, ("/pca/", "/pca/docs")):
        assert page.status_code == 200
        for asset in re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text):
            assert client.get(page.url.join(asset)).status_code == 200, asset
    assert client.read("/pca/openapi.json")["servers"] == [{"url": "/pca"}]
    created = client.send_table("/pca/fit", ROWS, headers={"origin": f"http://{page.url.netloc.decode()}"})
    model = ok(created)["model_id"]
    taken = client.send_table("/pca/fit", ROWS, model_id=model)
    assert client.read(created.headers["location"]) == client.read(taken.headers["location"]) == created.json()
    assert created.headers["location"] == f"/pca/models/{model}"
    assert len(client.call("/pca/transform", ROWS * 50_000, model_id=model)["scores"]) == 200_000


def test_a_proxy_may_leave_the_root_path_on(deployed):
    check_under_root_path(deployed.client)


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_the_manuals_nginx_configuration_works(deployed, tmp_path):
    (location,) = re.findall("```nginx\n(.*?)```", (Path(__file__).parents[2] / "docs/operating.md").read_text(), re.S)
    port, folders = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path {name};" for name in folders)
        + f"server {{ listen 127.0.0.1:{port}; {location.replace(':8000', f':{deployed.port}')} }} }}"
    )

    def is_up():
        assert nginx.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            eventually(is_up)
            with Client(f"http://127.0.0.1:{port}") as client:
                check_under_root_path(client)
        finally:
            nginx.kill()  # as a single process, it can sleep through a SIGTERM that comes just before it waits
