"""What the page relies on, checked without a browser: previews, suggestions and the names of downloads."""

import io

import numpy as np
import pandas as pd
import pytest

from pca_service.tables.formats import BY_MEDIA_TYPE
from tests.reference import DATA
from tests.server import refused

IRIS = (DATA / "iris.csv").read_bytes()
BODY = "1,2.5\n3,1.5\n4,7.5\n6,5.5\n"


@pytest.fixture(scope="module")
def model(server):
    return server.client.fit(IRIS, target="Petal.Width")["model_id"]


def test_a_preview_is_the_fit_and_its_report_but_stores_nothing(client):
    options = {"model_id": "previewed", "exclude": "Sepal.Width", "scaling": "range", "n_components": 2}
    response = client.send_table("/preview", IRIS, color_by="Species", **options)
    scores = client.send_table("/preview", IRIS, headers={"accept": "text/csv"}, **options)
    assert "pca-model-id" not in response.headers
    refused(client.get("/models/previewed"), 404)

    preview, fitted = response.json(), client.fit(IRIS, return_scores=True, **options)
    assert preview["columns"] == list(pd.read_csv(io.BytesIO(IRIS)))
    assert (preview["ignored_columns"], preview["n_components"]) == (fitted["ignored_columns"], 2)
    assert preview["report"] == client.send_table("/report", IRIS, model_id="previewed", color_by="Species").text
    np.testing.assert_allclose(pd.read_csv(io.StringIO(scores.text))[["PC1", "PC2"]], fitted["scores"])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (f"a,b\n{BODY}5,\n", [("missing", "estimate"), ("missing", "drop"), ("missing", "mean")]),
        (f"a,b\n{BODY}5,ND\n", [("na_values", ["ND"])]),
        (f"a,b\n{BODY}5,-9999\n", [("na_values", ["-9999"]), ("na_values", ["NA"])]),
        (f"a,b\nkg,cm\n{BODY}", [("skip_after_header", 1), ("skip_after_header", 0), ("skip_rows", 1)]),
        (f"a,b\n{BODY}Source: us\n", [("skip_footer", 1)]),
        (f"a,b\n{BODY}Source: us\n\nMeasured in May\n", [("skip_footer", 2)]),
        ("n,a,b\nx,1,2\ny,3,1\nz,4,7\nTotal,8,10\n", [("skip_footer", 1), ("skip_footer", 0)]),
        ("0,1,2\n5.5,3.1,8\n2.5,7.7,1\n6.5,1.2,4\n", [("header", True), ("header", False)]),
        ("a;b\n1.234;2.500\n3.100;1.500\n4.700;7.250\n", [("decimal", "."), ("decimal", ",")]),
        (f"größe,b\n{BODY}".encode("latin-1"), [("encoding", "windows-1252")]),
        (f"a,b\n{BODY}".encode("utf-16"), [("encoding", "utf-16"), ("encoding", "utf-16-le")]),
    ],
)
def test_a_refusal_suggests_options_and_the_first_settles_it(client, table, expected):
    suggestions = client.send_table("/explained-variance", table).json()["suggestions"]
    assert [(each["option"], each["value"]) for each in suggestions] == expected
    settled = client.send_table("/explained-variance", table, **dict(expected[:1]))
    if not settled.is_success:  # a marker has become a gap
        assert (expected[0][0], settled.json()["suggestions"][0]["option"]) == ("na_values", "missing")


@pytest.mark.parametrize(
    ("table", "given", "suggested"),
    [
        (f"a,b\n{BODY}Source: us\nMeasured in May\n", {"skip_footer": 1}, ("skip_footer", 2)),
        ("n,a,b\nx,1,2\ny,3,1\nz,4,7\nTotal,8,10\nSource: us\n", {"skip_footer": 1}, ("skip_footer", 2)),
        (f"Title\nx,y\n1,b\n{BODY}", {"skip_rows": 1, "skip_after_header": 0}, ("skip_rows", 2)),
    ],
)
def test_a_suggestion_counts_the_lines_that_are_skipped_already(client, table, given, suggested):
    last = refused(client.send_table("/explained-variance", table, **given), 422, "{}={}".format(*suggested))
    assert tuple(last["suggestions"][-1].values()) == suggested


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (f"a,b\n{BODY}5,inf\n", {}, "infinite"),
        (f"a,b\n{BODY}5\n{BODY}", {}, "a cell for every column"),
        (IRIS, {"features": ["Sepal.Length", "Species"]}, "holds text"),
    ],
    ids=["infinity", "short row", "text"],
)
def test_a_refusal_that_no_option_would_settle_suggests_none(client, table, options, said):
    assert "suggestions" not in refused(client.send_table("/fit", table, **options), 422, said)


def test_every_table_is_named_for_its_model_content_and_format(client, model):
    def name(path, accept):
        return client.send_table(path, IRIS, headers={"accept": accept}, model_id=model).headers["content-disposition"]

    extensions = ["csv", "tsv", "jsonl", "npy", "arrows", "arrow", "parquet"]
    assert [name("/transform", accept) for accept in BY_MEDIA_TYPE] == [
        f'attachment; filename="{model}-scores.{extension}"' for extension in extensions
    ]
    assert name("/predict", "text/csv") == f'attachment; filename="{model}-predictions.csv"'
    assert "content-disposition" not in client.send_table("/transform", IRIS, model_id=model).headers


def test_a_plot_is_named_but_still_shown(client, model):
    disposition = client.get(f"/models/{model}/scree.svg").headers["content-disposition"]
    assert disposition == f'inline; filename="{model}-scree.svg"'


def test_the_page_admits_only_its_own_files(client):
    policy = dict(rule.split(" ", 1) for rule in client.get("/").headers["content-security-policy"].split("; "))
    assert (policy["default-src"], policy["frame-ancestors"]) == ("'none'", "'none'")
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    refused(client.get("/page/%2e%2e/config.py"), 404)
