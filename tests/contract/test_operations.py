"""Each operation's everyday use, and what it refuses, over both registries."""

import uuid

import numpy as np
import pytest

from tests.reference import DATA, assert_close
from tests.server import ok, refused, serving

ROWS = [[1, 2, 0], [2, 4.5, 1], [3, 5.5, 5], [4, 8, 2], [7, 1, 3]]


@pytest.fixture
def name():
    return f"M{uuid.uuid4().hex}"


def test_a_model_is_created_read_and_deleted(api, name):
    created = api.send_table("/fit", ROWS, model_id=name, n_components=2)
    assert (created.headers["location"], created.headers["pca-model-id"]) == (f"/models/{name}", name)
    assert api.read(f"/models/{name}") == created.json()
    for taken in (name, name.lower()):
        again = api.send_table("/fit", ROWS[1:], model_id=taken)
        refused(again, 409)
        assert api.read(again.headers["location"]) == created.json()
    assert api.delete(f"/models/{name}").status_code == 204
    assert refused(api.send_table("/transform", ROWS, model_id=name), 404)["type"] == "/problems/model-not-found"
    refused(api.delete(f"/models/{name}"), 404)


def test_k_is_a_view(api):
    model = api.fit(ROWS, n_components=1)["model_id"]
    assert api.call("/transform", ROWS, model_id=model)["columns"] == ["PC1"]
    assert api.call("/transform", ROWS, model_id=model, variance=1)["columns"] == ["PC1", "PC2", "PC3"]
    assert len(api.read("/explained-variance", model_id=model)["eigenvalues"]) == 3
    refused(api.send_table("/transform", ROWS, model_id=model, n_components=4), 422, "rank is 3")
    refused(api.send_table("/inverse-transform", [[1, 2, 3, 4]], model_id=model), 422, "rank is 3")
    refused(api.send_table("/transform", [[1, 2]], model_id=model), 422, "2 columns", "needs 3")
    refused(api.send_table("/predict", ROWS, model_id=model), 422, "target")


@pytest.mark.parametrize("registry", ["memory", "files"])
def test_listing_pages_through_every_model_once(tmp_path, registry):
    with serving("memory" if registry == "memory" else tmp_path) as server:
        ids = ["a", "a-1", "a.b", "B", "c"]
        for model_id in reversed(ids):
            server.client.fit(ROWS, model_id=model_id)
        seen, cursor = [], {}
        while cursor is not None:
            page = server.client.read("/models", limit=2, **cursor)
            seen += [entry["model_id"] for entry in page["models"]]
            cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
        assert seen == ids


@pytest.mark.parametrize(
    ("body", "status", "row", "phrase"),
    [
        ("[[1,2],[3]]", 422, 1, "1 cells"),
        ("[[1,2,3],[4],[5,6]]", 422, 1, "1 cells"),
        ("[[1,[2]],[3,4]]", 422, 0, "'x2' is a list"),
        ("[[[1,2]],[[3,4]]]", 422, 0, "a list"),
        ("[1,2,3]", 422, 0, "list of rows"),
        ("[]", 422, None, "no rows"),
        ("[[],[]]", 422, 0, "empty"),
        ("7", 422, None, "list of rows"),
        ('[[1,"2"],[3,4]]', 422, 0, "not a number"),
        ('[["a",1],["b",2]]', 422, 0, "not a number"),
        ("[[1,2],[true,4]]", 422, 1, "true"),
        ("[[true,2],[false,4]]", 422, 0, "true"),
        ("[[1,2],[3,null]]", 422, 1, "missing=drop"),
        ("[[1,2],[3,NaN]]", 422, 1, "missing"),
        ("[[1,2],[3,1e999]]", 422, 1, "infinite"),
        ("[[1,2],[3,-Infinity]]", 422, 1, "infinite"),
        ("[[1,2],[3,1e200]]", 422, 1, "overflows"),
        ("[[1,2]]", 422, None, "two rows"),
        ("[[1,2],[1,2]]", 422, None, "constant"),
        ("[[1,2],[3,4]", 400, None, "not valid JSON"),
        ("[" * 5000 + "]" * 5000, 422, None, "nested"),
        ("[" + ",".join(["[null,null]"] * 2000) + "]", 422, None, "empty"),
        ('[[1,2],[3,5]],"ddof":0,"ddof":1', 422, None, "ddof"),
        ('[[1,2],[3,5]],"columns":["a"]', 422, None, "columns has 1"),
        ('[[1,2],[3,5]],"columns":["a","a"]', 422, None, "Duplicate"),
        ('[[1,2],[3,5]],"index":[1]', 422, None, "index has 1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_matrix_is_explained_and_stores_nothing(client, name, body, status, row, phrase):
    response = client.post("/fit", content=f'{{"model_id":"{name}","data":{body}}}')
    assert refused(response, status, phrase).get("row") == row
    refused(client.get(f"/models/{name}"), 404)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"variance": 95}, "0.95"),
        ({"variance": 0.9, "n_components": 1}, "not both"),
        ({"n_components": "2"}, "n_components is '2'"),
        ({"n_components": True}, "n_components is true"),
        ({"n_components": 0}, "n_components"),
        ({"whiten": 1}, "whiten"),
        ({"ddof": 2}, "ddof"),
        ({"scaling": "zscore"}, "'pareto'"),
        ({"n_component": 2}, "Did you mean n_components"),
        ({"model_id": "../up"}, "A-Z"),
        ({"model_id": "a\n"}, "A-Z"),
        ({"features": ["nope"]}, "'nope'"),
        ({"target": "x1", "features": ["x1", "x2"]}, "both"),
        ({"x" * 9000: 1}, "Unknown option"),
    ],
)
def test_a_bad_option_is_named(client, options, phrase):
    refused(client.send_table("/fit", ROWS, **options), 422, phrase)


def test_options_come_from_the_query_too(client):
    summary = ok(
        client.post("/fit?n_components=1&whiten=true&features=x1&features=x3", json={"data": ROWS, "whiten": True})
    )
    assert (summary["n_components"], summary["whiten"], summary["features"]) == (1, True, ["x1", "x3"])
    refused(client.post("/fit?ddof=0", json={"data": ROWS, "ddof": 1}), 422, "ddof", "two different")
    refused(client.post("/fit?ddof=0&ddof=1", json={"data": ROWS}), 422, "ddof", "two different")
    refused(client.post("/fit?variance=nan", json={"data": ROWS}), 422, "variance")
    refused(client.get("/models?limt=1"), 422, "limit")


def test_the_frameworks_errors_are_problems_too(client):
    refused(client.get("/nowhere"), 404)
    refused(client.post("/docs"), 405)
    assert client.put("/models/x").headers["allow"] == "GET, DELETE, HEAD"
    refused(client.send_table("/fit", "<a/>", "text/xml"), 415, "text/csv")
    refused(client.send_table("/fit", ROWS, headers={"accept": "image/png"}), 406)
    refused(client.post("/fit"), 422, "no rows")


def test_a_spectrum_has_exactly_one_source(client):
    model = client.fit(ROWS)["model_id"]
    refused(client.get("/choose-k"), 422, "none")
    refused(client.send_table("/explained-variance", ROWS, model_id=model), 422, "model_id and a table")
    refused(client.post("/choose-k", json={"model_id": model, "scaling": "none"}), 422, "scaling")
    refused(client.post("/choose-k", json={"eigenvalues": [3, -1]}), 422, "negative")
    refused(client.post("/choose-k", json={"eigenvalues": [3, 1], "method": "mle"}), 422)
    assert client.read("/choose-k", eigenvalues=[1, 10, 9, 1.1, 0.9], method="elbow")["n_components"] == 2


def test_parallel_analysis_runs_only_when_asked(client):
    model = client.fit((DATA / "iris.csv").read_bytes())["model_id"]
    assert "parallel" not in client.read("/choose-k", model_id=model)["by_method"]
    assert client.read("/choose-k", model_id=model, method="parallel")["n_components"] == 1


def test_warnings_name_their_columns(client):
    (constant,) = client.fit({"columns": ["a", "flat"], "data": [[1, 0.1], [2, 0.1], [4, 0.1]]})["warnings"]
    (dominant,) = client.fit((DATA / "USArrests.csv").read_bytes(), scaling="none")["warnings"]
    assert "'flat'" in constant["detail"]
    assert "'Assault'" in dominant["detail"]


def test_a_row_off_the_line_is_flagged_by_q(client, rng):
    x = rng.normal(size=200)
    rows = {"columns": ["x", "y"], "data": np.column_stack([x, x + 0.05 * rng.normal(size=200)]).tolist()}
    found = client.call("/outliers", [[1, 1], [1, -1]], model_id=client.fit(rows, n_components=1)["model_id"])
    assert found["is_outlier"] == [False, True]
    assert found["t2"][1] < found["t2_limit"]
    assert sorted(found["causes"][0]["features"]) == ["x", "y"]


def test_large_results_come_back_whole(client, rng):
    rows = rng.normal(size=(9000, 40))
    model = client.fit(rows)["model_id"]
    scores = client.call("/transform", rows, model_id=model)["scores"]
    assert_close(client.call("/inverse-transform", scores, model_id=model)["data"], rows)


def test_pictures_and_the_report(client):
    iris = (DATA / "iris.csv").read_bytes()
    model = client.fit(iris)["model_id"]
    assert client.get(f"/models/{model}/scree.png").content.startswith(b"\x89PNG")
    assert "<svg" in client.get(f"/models/{model}/scree.svg?variance=0.8").text
    page = client.get(f"/models/{model}/report")
    assert "Petal.Width" in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert len(client.send_table("/report", iris, model_id=model, color_by="species").text) > len(page.text)
    refused(client.send_table("/report", iris, model_id=model, color_by="genus"), 422, "'genus'")
