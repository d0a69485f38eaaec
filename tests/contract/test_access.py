"""What the read key can do, which links are let in, and what the log says of traces."""

import json

import pytest
from pydantic import ValidationError

from pca_service.config import Config
from pca_service.web.routers import ROUTES
from tests.server import eventually, ok, refused, serving

ROWS = [[1, 2], [3, 5], [4, 4]]
FULL, READ = ({"authorization": f"Bearer {key}"} for key in ("full", "read"))
LINK = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate", "sec-fetch-dest": "document"}
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.fixture(scope="module")
def keyed():
    with serving("memory", PCA_API_KEY="full", PCA_READ_KEY="read") as server:
        server.client.fit(ROWS, model_id="kept", headers=FULL)
        yield server


def test_the_read_key_is_refused_just_what_makes_moves_exports_or_deletes(keyed):
    def is_forbidden(method, route):
        path = route.path.format(model_id="absent", name="absent", job_id="absent")
        status = keyed.client.request(method, path, headers=READ).status_code
        assert status != 401
        return status == 403

    assert {
        f"{method} {route.path}" for route in ROUTES for method in route.methods if is_forbidden(method, route)
    } == {
        "POST /fit",
        "POST /merge",
        "POST /models",
        "POST /jobs",
        "DELETE /jobs/{job_id}",
        "PUT /aliases/{name}",
        "DELETE /aliases/{name}",
        "DELETE /models/{model_id}",
        "GET /models/{model_id}/file",
        "PUT /models/{model_id}/file",
        "GET /models/{model_id}/onnx",
    }


def test_the_read_key_scores_and_no_other_key_does(keyed):
    client = keyed.client
    refused(client.delete("/models/kept", headers=READ), 403, "read key")
    refused(client.get("/models/kept%2Ffile", headers=READ), 403)
    refused(client.post("/not-yet-written", headers=READ), 403)
    assert len(client.call("/transform", ROWS, model_id="kept", headers=READ)["scores"]) == 3
    assert ok(client.get("/models/kept", headers=READ)) == ok(client.get("/models/kept", headers=FULL))
    for wrong in ("Bearer", "Bearer rea", "Basic read"):
        refused(client.get("/models", headers={"authorization": wrong}), 401)


@pytest.mark.parametrize("api_key", [None, "same"])
def test_a_read_key_that_limits_nobody_stops_the_start(api_key):
    with pytest.raises(ValidationError, match="PCA_READ_KEY"):
        Config(api_key=api_key, read_key="same")


def test_a_person_may_follow_a_link_but_a_page_may_not_call(client):
    for path, status in (("/", 200), ("/docs", 200), ("/models/absent/report", 404)):
        assert client.get(path, headers=LINK, follow_redirects=True).status_code == status
        for other in ({"sec-fetch-dest": "iframe"}, {"sec-fetch-dest": "object"}, {"sec-fetch-mode": "no-cors"}):
            refused(client.get(path, headers=LINK | other), 403)
        refused(client.get(path, headers=LINK | {"host": "rebound.example"}), 403)
    refused(client.get("/models/absent/file", headers=LINK), 403)
    for path in ("/", "/report", "/fit"):
        refused(client.post(path, json=ROWS, headers=LINK), 403)


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        (TRACE, TRACE),
        (f"01{TRACE[2:]}-more", f"01{TRACE[2:]}"),
        (f"{TRACE}-more", None),
        (f"ff{TRACE[2:]}", None),
        (TRACE.upper(), None),
        (TRACE.replace("00f067aa0ba902b7", "0" * 16), None),
        (f"00-{'0' * 32}{TRACE[35:]}", None),
        ("a secret", None),
    ],
)
def test_only_a_valid_traceparent_is_logged(keyed, sent, logged):
    request_id = keyed.client.get("/health", headers={"traceparent": sent}).headers["x-request-id"]
    (line,) = eventually(lambda: [line for line in keyed.log_path.read_text().splitlines() if request_id in line])
    assert json.loads(line).get("traceparent") == logged
