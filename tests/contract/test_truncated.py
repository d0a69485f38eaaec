"""Models of the leading components alone, and models without centring."""

import io
import uuid

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pca_core
from tests.files import NPY, npy
from tests.reference import assert_close
from tests.server import ok, refused, serving


def npz(rows):
    sparse.save_npz(file := io.BytesIO(), sparse.csr_array(rows), compressed=False)
    return file.getvalue()


@pytest.fixture
def counts(rng):
    return rng.poisson(rng.gamma(0.2, size=(5, 400))[rng.integers(5, size=600)]).astype(float)


@pytest.mark.parametrize(
    "options", [{}, {"center": False, "scaling": "none"}, {"preprocess": ["total", "log1p"]}, {"preprocess": ["snv"]}]
)
def test_sparse_rows_give_the_leading_part_of_the_dense_result(client, counts, options):
    cut = client.fit(npz(counts), "", n_components=4, return_scores=True, **options)
    whole = client.fit(npy(counts), NPY, n_components=4, return_scores=True, **options)
    assert (cut["truncated"], cut["rank"], whole["truncated"]) == (True, 4, False)
    for key in ("eigenvalues", "explained_variance_ratio", "cumulative_variance_ratio"):
        assert_close(cut[key], whole[key][:4])
    assert_close(cut["total_variance"], whole["total_variance"])
    assert_close(cut["scores"], whole["scores"], 1e-5)
    found = [client.call("/outliers", npz(counts), "", model_id=each["model_id"]) for each in (cut, whole)]
    assert_close(found[0]["q"], found[1]["q"], 1e-5)
    assert found[0]["q_limit"] == pytest.approx(found[1]["q_limit"], rel=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop", "preprocess": ["total"]},
        {"missing": "mean", "preprocess": ["log1p"]},
        {"missing": "mean", "na_values": ["7"]},
    ],
)
def test_gaps_in_sparse_rows_are_mended_as_in_dense_ones(client, counts, options):
    counts[[3, 3, 250], [0, 9, 9]] = counts[:, 20] = np.nan
    cut = client.fit(npz(counts), "", n_components=4, return_scores=True, **options)
    whole = client.fit(npy(counts), NPY, n_components=4, return_scores=True, **options)
    for key in ("n_samples", "dropped_rows", "filled_cells", "index", "ignored_columns"):
        assert cut[key] == whole[key]
    assert_close(cut["eigenvalues"], whole["eigenvalues"][:4])
    assert_close(cut["scores"], whole["scores"], 1e-5)


def test_a_gap_does_not_make_a_sparse_matrix_dense(counts):
    wide = sparse.hstack([sparse.csr_array(counts), sparse.csr_array((len(counts), 50_000))], "csr")
    wide.data[0] = np.nan
    with serving("memory", "--max-cells", 2_000_000, "--max-body-mb", 10) as server:
        client, body = server.client, npz(wide)
        suggestions = refused(client.send_table("/fit", body, "", n_components=2), 422)["suggestions"]
        models = [client.fit(body, "", n_components=2, missing=each["value"]) for each in suggestions]
        assert [model["n_samples"] for model in models] == [len(counts) - 1, len(counts)]
        assert client.call("/transform", body, "", model_id=models[1]["model_id"])["imputed_rows"] == [0]
        wide.data[wide.indptr[:-1]] = np.nan
        refused(client.send_table("/transform", npz(wide), "", model_id=models[1]["model_id"]), 413, "every cell")


def test_n_components_cuts_the_spectrum_of_sparse_rows_as_it_does_their_fit(client, counts):
    cut = client.call("/explained-variance", npz(counts), "", n_components=4)
    whole = client.call("/explained-variance", npy(counts), NPY, n_components=4)
    assert len(whole["eigenvalues"]) == pca_core.fit(counts).rank
    assert_close(cut["explained_variance_ratio"], whole["explained_variance_ratio"][:4])


def test_a_truncated_model_is_small_and_says_what_it_lacks(client, counts):
    summary = client.fit(npy(counts), NPY, max_components=6)
    model, rows = summary["model_id"], npy(counts[:20])
    name = uuid.uuid4().hex
    content = client.get(f"/models/{model}/file").content
    assert len(content) < 60_000
    assert ok(client.put(f"/models/{name}/file", content=content)) == summary | {"model_id": name}
    choice = client.read("/choose-k", model_id=model)
    assert (choice["n_components"], choice["retained_variance"]) == (4, summary["cumulative_variance_ratio"][3])
    assert np.mean(client.call("/outliers", npy(counts), NPY, model_id=model)["is_outlier"]) < 0.02
    assert len(client.read(f"/models/{model}/loadings", rotation="varimax")["loadings"]) == 4
    assert "truncated to 6" in client.send_table("/report", rows, NPY, model_id=model).text.replace("\xa0", " ")
    assert client.get(f"/models/{model}/scree.svg").is_success
    for response in [
        client.get(f"/models/{model}/covariance"),
        client.get("/choose-k", params={"model_id": model, "variance": 0.99}),
        client.get("/choose-k", params={"model_id": model, "method": "mle"}),
        client.send_table("/transform", rows, NPY, model_id=model, n_components=7),
        client.send_table("/transform", npy(counts[:1] * np.nan), NPY, model_id=model, missing="estimate"),
        client.send_table("/outliers", rows, NPY, model_id=model, limits="textbook"),
        client.send_table("/fit", rows, NPY, base_model=model),
        client.send_table("/fit", rows, NPY, max_components=2, target="x1"),
        client.post("/merge", json={"model_ids": [model, name]}),
    ]:
        refused(response, 422, "truncated")
    refused(client.send_table("/fit", rows, NPY, max_components=2, n_components=3), 422, "keeps only 2")


def test_past_the_eigen_size_n_components_implies_truncation(counts):
    expected = pca_core.fit(counts).eigenvalues[:2]
    gappy = pd.DataFrame(counts).add_prefix("gene").assign(name="x")
    gappy.iloc[3, 3] = np.nan
    with serving("memory", "--max-eigen-size=390") as server:
        client = server.client
        refused(client.send_table("/fit", npy(counts), NPY), 413, "max_components")
        assert_close(client.fit(npy(counts.astype(np.float32)), NPY, n_components=2)["eigenvalues"], expected)
        filled = client.fit(gappy.to_csv(index=False), n_components=2, missing="mean")
        features = gappy.drop(columns="name")
        assert_close(filled["eigenvalues"], pca_core.fit(features.fillna(features.mean())).eigenvalues[:2])
        too_large = client.send_table("/fit", gappy.to_csv(index=False), max_components=2, missing="estimate")
        refused(too_large, 413, "needs every component")
        assert not client.fit(gappy[4:100].to_csv(index=False), n_components=2)["truncated"]


def test_a_truncated_fit_returns_the_scores_of_rows_whose_gaps_it_estimated(client, rng):
    rows = (rng.normal(size=(60, 5)) @ rng.normal(size=(5, 5))).tolist()
    rows[3][1] = rows[9][4] = None
    whole, cut = (
        client.fit(rows, missing="estimate", return_scores=True, n_components=2, **more)["scores"]
        for more in ({}, {"max_components": 2})
    )
    assert_close(cut, whole)


def test_without_centring_cosines_are_kept_and_models_still_grow(client, rng):
    rows = rng.normal(size=(400, 8)) + 2
    base = client.fit(rows[:250], center=False, scaling="none")
    summary = client.fit(rows[250:], base_model=base["model_id"])
    scores = np.array(client.call("/transform", rows, model_id=summary["model_id"])["scores"])
    assert_close(scores @ scores.T, rows @ rows.T)
    assert (summary["center"], summary["mean"]) == (False, [0] * 8)
    assert np.mean(client.call("/outliers", rows, model_id=summary["model_id"])["is_outlier"]) < 0.02
    filled = client.call("/transform", [[None] * 8], model_id=summary["model_id"], missing="mean")["scores"]
    assert_close(filled[0], scores.mean(axis=0))
    refused(client.send_table("/fit", rows, base_model=base["model_id"], center=True), 422, "center")
    refused(client.send_table("/fit", rows, center=False, target="x1"), 422, "center")
