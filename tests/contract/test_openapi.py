"""The OpenAPI document tells the truth, and /docs needs no internet.

For a long schemathesis run on a new seed: FUZZ_SECONDS=240 pytest -s tests/contract/test_openapi.py -k schemathesis
"""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import jsonschema_rs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import schemathesis

from tests.fuzzing import MODELS, TABLES
from tests.server import BIN, environment, eventually, ok, serving

ROOT = Path(__file__).parents[2]
SPEC = json.loads((ROOT / "openapi/openapi.json").read_text(encoding="utf-8"))
OPERATIONS = {
    operation["operationId"]: {"method": method, "path": path, **operation}
    for path, methods in SPEC["paths"].items()
    for method, operation in methods.items()
}
FIT_EXAMPLE = OPERATIONS["fit"]["requestBody"]["content"]["application/json"]["example"]


@pytest.fixture
def prepared(tmp_path, rng):
    """A server with the files and models that the examples name but do not make."""
    readings = tmp_path / "data/readings"
    readings.mkdir(parents=True)
    pq.write_table(pa.table(dict(zip("abc", rng.normal(size=(3, 20)), strict=True))), readings / "0.parquet")
    # Schemathesis submits jobs faster than they run, and takes the 503 of a full queue for a crash.
    flags = ("--data-root", readings.parent, "--max-queue", 100_000, "--no-access-log")
    with serving(tmp_path / "registry", *flags) as server:
        for day in ("monday", "tuesday"):
            server.client.fit(FIT_EXAMPLE | {"data": rng.normal(size=(20, 4)).tolist()}, model_id=day)
        yield server


def example_requests(operation, job_id, model_file):
    """What /docs sends as it stands. Only a job's id and a model's file have to be filled in."""
    values = {"path": {"job_id": job_id}, "query": {}}
    for parameter in operation["parameters"]:
        if "example" in parameter:
            values[parameter["in"]][parameter["name"]] = parameter["example"]
    url = operation["path"].format(**values["path"])
    request = {"method": operation["method"], "url": url, "params": values["query"]}
    forms = operation.get("requestBody", {}).get("content", {})
    bodies = [
        {"json" if media_type == "application/json" else "content": form["example"]}
        | {"headers": {"content-type": media_type}}
        for media_type, form in forms.items()
        if "example" in form
    ]
    return [request | body for body in bodies or [{"content": model_file} if forms else {}]]


def count_replies(client):
    replies = Counter()
    metrics = client.get("/metrics").text
    for route, status, count in re.findall(r'pca_requests_total\{.*route="(.*)",status="(.*)"\} (.*)', metrics):
        replies[route, int(status)] += int(float(count))
    return replies


def test_the_committed_document_is_the_generated_one(client):
    printed = subprocess.run([BIN / "pca-service", "openapi"], capture_output=True, check=True).stdout
    # Compared as bytes, because /docs and client generators choose the first media type.
    assert printed == (ROOT / "openapi/openapi.json").read_bytes(), "run: make openapi"
    assert client.read("/openapi.json") == SPEC


def test_the_document_is_valid_openapi():
    schemathesis.openapi.from_dict(SPEC).validate()
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(SPEC)))
    assert named == set(SPEC["components"]["schemas"])
    assert len(OPERATIONS) == sum(map(len, SPEC["paths"].values()))


@pytest.mark.parametrize(
    "body",
    [
        [[1, 2], [3, 5], [4, 4]],
        [{"v": [1, 2]}, {"v": [3, 5]}, {"v": [4, 4]}],
        {"columns": ["x", "v"], "data": [[0, [1, 2]], [2, [3, 5]], [1, [4, 4]]]},
        {"data": [[1, 2], [3, 5], [4, 4]], "index": [["a", 1], ["a", 2], ["b", 1]]},
    ],
)
def test_the_schema_admits_each_form_of_json_rows(client, body):
    schema = OPERATIONS["fit"]["requestBody"]["content"]["application/json"]["schema"]
    jsonschema_rs.validate(schema | {"components": SPEC["components"]}, body)
    assert client.post("/fit", json=body).status_code == 201


def test_every_example_works(prepared):
    client, job_id, model_file = prepared.client, None, prepared.client.get("/models/monday/file").content
    # In the order of the page, but for deletions: those go last, and an alias before its model.
    deletions = [operation for operation in OPERATIONS.values() if operation["method"] == "delete"]
    for operation in [operation for operation in OPERATIONS.values() if operation not in deletions] + deletions[::-1]:
        status, success = next(iter(operation["responses"].items()))
        for request in example_requests(operation, job_id, model_file):
            accept = next(iter(success.get("content", ["*/*"])))
            response = client.request(**request | {"headers": request.get("headers", {}) | {"accept": accept}})
            assert response.status_code == int(status), (operation["operationId"], response.text)
            assert response.headers.get("content-type", "*/*").startswith(accept)
            if operation["operationId"] == "submit_job":
                job_id = ok(response)["job_id"]
                eventually(lambda job=f"/jobs/{job_id}": client.read(job)["state"] not in ("queued", "running"))
                assert client.read(f"/jobs/{job_id}")["state"] == "succeeded"


def test_the_docs_load_only_local_assets_and_need_no_key():
    with serving("memory", PCA_API_KEY="secret") as server:
        page = server.client.get("/docs")
        assets = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page.text)
        assert {Path(asset).suffix for asset in assets} >= {".js", ".css", ".json"}
        assert not re.search(r"""://|["']//""", page.text)
        assert '"validatorUrl": null' in page.text  # or Swagger UI sends the document's address to its makers
        for asset in assets:
            assert server.client.get(asset).status_code == 200, asset


def test_schemathesis_finds_no_failure(prepared, tmp_path):
    prepared.client.fit(FIT_EXAMPLE)
    ok(prepared.client.put("/aliases/current", json={"model_id": "demo"}))
    for name, options in MODELS.items():
        prepared.client.fit(TABLES[name].to_csv(index=False), model_id=name, **options)
    seconds = os.environ.get("FUZZ_SECONDS")
    short = ["--seed=1", "--max-examples=10", "--phases=examples,coverage,fuzzing"]
    effort = ["--max-time", seconds] if seconds else short
    command = [BIN / "schemathesis", "--config-file", ROOT / "schemathesis.toml", "run", f"{prepared.url}/openapi.json"]
    variables = environment(SCHEMATHESIS_HOOKS="tests.fuzzing", PYTHONPATH=str(ROOT), NO_PROXY="*")
    before = count_replies(prepared.client)
    run = subprocess.run([*command, *effort], cwd=tmp_path, env=variables, check=False)
    replies = count_replies(prepared.client) - before
    statuses = Counter(status for _, status in replies.elements())
    successes = Counter(route for route, status in replies.elements() if status < 300)
    print(f"Replies: {sorted(statuses.items())}\nSuccesses: {dict(successes)}")
    assert run.returncode == 0
    assert set(SPEC["paths"]) - set(successes) == set(), "never got past a refusal"
    assert min(successes[path] for path in ("/fit", "/transform", "/inverse-transform", "/predict", "/outliers")) >= 5
