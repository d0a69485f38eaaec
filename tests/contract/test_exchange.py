"""Models come in as arrays, and go out as arrays or as ONNX."""

import io
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.preprocessing import StandardScaler

from pca_core.preprocessing import Step
from tests import reference
from tests.reference import assert_close
from tests.server import ok, refused

ROWS = reference.load("decathlon").rows
WIDTH = ROWS.shape[1]


def arrays_of(rows=ROWS, k=None, *, scaled=False, whiten=False):
    """What scikit-learn makes of these rows, and its scores."""
    scaler = StandardScaler(with_mean=scaled, with_std=scaled).fit(rows)
    pca = PCA(k, whiten=whiten, svd_solver="full").fit(scaler.transform(rows))
    arrays = {
        "mean": scaler.mean_ if scaled else pca.mean_,
        "scale": scaler.scale_ if scaled else np.ones(rows.shape[1]),
        "components": pca.components_,
        "eigenvalues": pca.explained_variance_,
        "total_variance": pca.explained_variance_[0] / pca.explained_variance_ratio_[0],
        "n_samples": pca.n_samples_,
        "whiten": whiten,
    }
    return arrays, pca.transform(scaler.transform(rows))


def as_json(client, arrays):
    return client.post("/models", json={name: np.asarray(value).tolist() for name, value in arrays.items()})


def as_npz(client, arrays, **options):
    np.savez(file := io.BytesIO(), **arrays)
    return client.post("/models", content=file.getvalue(), params=options)


def scores(client, model_id, rows=ROWS, **options):
    return np.array(client.call("/transform", rows, model_id=model_id, **options)["scores"])


def test_a_report_drops_rows_with_gaps_though_an_import_has_no_mean(client):
    arrays = {"components": np.eye(2), "eigenvalues": [2, 1], "total_variance": 3, "n_samples": 50, "center": False}
    model_id = ok(as_json(client, arrays))["model_id"]
    page = client.send_table("/report", [[1, 2], [None, 1], [0, 1]], model_id=model_id, missing="drop")
    assert "Of the 3 rows, 1 with gaps is left out" in " ".join(page.text.split())


@pytest.mark.parametrize("send", [as_json, as_npz])
@pytest.mark.parametrize(("k", "scaled", "whiten"), [(None, False, False), (3, True, True), (3, False, False)])
def test_an_import_scores_as_scikit_learn_does_and_gives_its_arrays_back(client, send, k, scaled, whiten):
    arrays, expected = arrays_of(ROWS, k, scaled=scaled, whiten=whiten)
    signs = (-1) ** np.arange(len(arrays["components"]))
    arrays["components"] = arrays["components"] * signs[:, None]
    summary = ok(send(client, arrays))
    assert_close(scores(client, summary["model_id"]), expected * signs)
    summary |= client.read(f"/models/{summary['model_id']}/components", n_components=summary["rank"])
    for name in ("mean", "scale", "components", "eigenvalues", "n_samples", "whiten"):
        assert np.array_equal(summary[name], arrays[name]), name
    assert summary["total_variance"] == pytest.approx(arrays["total_variance"], rel=1e-12)
    assert (summary["imported"], summary["truncated"], summary["named"]) == (True, bool(k), False)
    assert summary["scaling"] == ("standard" if scaled else "none")


@pytest.mark.parametrize(
    "options", [{}, {"scaling": "range", "ddof": 0}, {"center": False, "preprocess": ["log1p", "l2"], "whiten": True}]
)
def test_a_whole_model_answers_the_same_after_a_round_trip(client, options):
    fitted = client.fit(ROWS, calibrate=False, **options)
    names = ("mean", "scale", "eigenvalues", "total_variance", "n_samples", "ddof", "center", "whiten", "preprocess")
    components = client.read(f"/models/{fitted['model_id']}/components")["components"]
    copy = ok(as_json(client, {name: fitted[name] for name in names} | {"components": components}))["model_id"]
    file = client.get(f"/models/{copy}/file").content
    restored = ok(client.put(f"/models/{copy}-restored/file", content=file))
    assert (restored["imported"], restored["scaling"]) == (True, "given" if "scaling" in options else "standard")
    gappy = [[None, *row[1:]] for row in ROWS.tolist()]

    def answers(model):
        flagged = client.call("/outliers", ROWS, model_id=model, n_components=3)
        yield from (flagged[name] for name in ("t2", "q", "t2_limit", "q_limit"))
        yield client.read(f"/models/{model}/loadings")["correlations"]
        yield list(client.read("/choose-k", model_id=model)["by_method"].values())
        yield client.call("/inverse-transform", [[1, -2]], model_id=model)["data"]
        yield scores(client, model, ROWS if "preprocess" in options else gappy, missing="estimate")

    for ours, theirs in zip(answers(restored["model_id"]), answers(fitted["model_id"]), strict=True):
        assert_close(np.array(ours), np.array(theirs), 1e-6)


def test_correlations_are_given_only_if_the_arrays_show_the_variances(client):
    standard, plain = (ok(as_json(client, arrays_of(k=2, scaled=scaled)[0]))["model_id"] for scaled in (True, False))
    expected = np.corrcoef(scores(client, standard).T, ROWS.T)[:2, 2:]
    assert_close(np.array(client.read(f"/models/{standard}/loadings")["correlations"]), expected)
    tables = client.read(f"/models/{plain}/loadings")
    assert [tables[name] for name in ("correlations", "cos2", "communalities")] == [None] * 3
    assert np.shape(tables["loadings"]) == (2, WIDTH)


def test_float32_arrays_with_a_constant_feature_flag_no_more_rows(client, rng):
    rows = np.column_stack([rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5)), np.full(400, 0.1)])
    arrays, _ = arrays_of(rows)
    rounded = {name: np.float32(value) if np.ndim(value) else value for name, value in arrays.items()}
    summary = ok(as_npz(client, rounded | {"n_components": 6}))
    assert (summary["rank"], summary["n_components"], summary["warnings"]) == (5, 6, [])
    flagged = client.call("/outliers", rows, model_id=summary["model_id"], n_components=2)
    assert (flagged["limits"], sum(flagged["is_outlier"]) < 12) == ("gaussian", True)
    refused(client.send_table("/outliers", rows, model_id=summary["model_id"]), 422, "imported", "lower k")


def test_rounding_in_the_weights_of_constant_features_changes_no_choice_of_k(client):
    rows = load_digits().data
    models = client.fit(rows, scaling="none", calibrate=False), ok(as_npz(client, arrays_of(rows)[0]))
    fitted, imported = (client.read("/choose-k", model_id=model["model_id"])["by_method"] for model in models)
    assert imported == fitted


@pytest.mark.parametrize("k", [None, 4])
def test_components_without_variance_give_scores_and_play_no_other_part(client, k):
    few = ROWS[:5].copy()
    few[2:] = few[:2].mean(axis=0) + np.outer([1, 2, 4], ROWS[7])
    arrays, _ = arrays_of(few)
    first = ok(as_npz(client, arrays | ({"n_components": k} if k else {})))["model_id"]
    summary = ok(client.put(f"/models/{first}-copy/file", content=client.get(f"/models/{first}/file").content))
    model_id, components = summary["model_id"], arrays["components"][:k]
    assert (summary["rank"], summary["n_components"]) == (2, len(components))
    expected = (ROWS - arrays["mean"]) @ components.T
    assert_close(scores(client, model_id), expected)
    assert_close(run_onnx(client, model_id, ROWS), expected)
    rebuilt = client.call("/inverse-transform", expected, model_id=model_id)["data"]
    assert_close(np.array(rebuilt), expected @ components + arrays["mean"])
    assert scores(client, model_id, variance=1).shape[1] == 2
    assert client.read(f"/models/{model_id}/loadings")["n_components"] == 2
    for view in ("report", "scree.svg", "loadings?rotation=varimax"):
        assert client.get(f"/models/{model_id}/{view}").is_success
    refused(client.send_table("/transform", ROWS, model_id=model_id, n_components=6), 422, "1 to 5")


def test_what_an_import_cannot_do_says_so(client):
    cut, whole = (ok(as_json(client, arrays_of(k=k)[0]))["model_id"] for k in (3, None))
    svd = TruncatedSVD(2, algorithm="arpack").fit(ROWS)
    arrays = {"components": svd.components_, "eigenvalues": svd.singular_values_**2 / len(ROWS), "ddof": 0}
    arrays |= {"total_variance": np.sum(ROWS**2) / len(ROWS), "n_samples": len(ROWS), "center": False}
    uncentred, fitted = ok(as_json(client, arrays))["model_id"], client.fit(ROWS)["model_id"]
    assert_close(scores(client, uncentred), svd.transform(ROWS))
    for response in (
        client.send_table("/outliers", ROWS, model_id=cut),
        client.send_table("/transform", [[None] * WIDTH], model_id=cut, missing="estimate"),
        client.send_table("/transform", ROWS, model_id=cut, n_components=4),
        client.send_table("/transform", ROWS, model_id=uncentred, missing="mean"),
        client.send_table("/fit", ROWS, base_model=whole),
        client.post("/merge", json={"model_ids": [fitted, whole]}),
        client.get(f"/models/{whole}/covariance"),
    ):
        refused(response, 422, "imported as arrays")


GOOD = arrays_of(k=3)[0]


@pytest.mark.parametrize("send", [as_json, as_npz])
@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"components": GOOD["components"].T}, "a row for each component"),
        ({"components": GOOD["components"] * [[1], [1.001], [1]]}, "row 1 has length 1.001"),
        ({"components": GOOD["components"][[0, 1, 1]]}, "rows 1 and 2 have a dot product of 1"),
        ({"components": GOOD["components"].astype(str)}, "matrix of numbers"),
        ({"components": GOOD["components"][0]}, "matrix of numbers"),
        ({"eigenvalues": GOOD["eigenvalues"][::-1]}, "must descend"),
        ({"eigenvalues": [3, 2, -1]}, "must be positive"),
        ({"total_variance": 1}, "eigenvalues add up to"),
        ({"total_variance": 100 * GOOD["total_variance"]}, "could hold the rest"),
        ({"scale": np.zeros(WIDTH)}, "scale[0] is 0"),
        ({"mean": np.full(WIDTH, 1e200)}, "finite numbers"),
        ({"n_samples": 2}, "so few rows"),
        ({"center": False}, "leave out mean"),
        ({"features": ["a"]}, "1 names"),
        ({"features": ["a"] * WIDTH}, "Duplicate"),
        ({"mean_": [1]}, "mean_"),
    ],
)
def test_arrays_that_disagree_are_refused(client, send, change, phrase):
    refused(send(client, GOOD | change), 422, phrase)


def test_an_npz_file_takes_names_and_options_but_no_pickle(client):
    names = [f"event {j}" for j in range(WIDTH)]
    summary = ok(as_npz(client, GOOD | {"features": names}, n_components=2, tags="moved"))
    assert (summary["features"], summary["n_components"], summary["tags"]) == (names, 2, ["moved"])
    backwards = {"columns": names[::-1], "data": ROWS[:, ::-1].tolist()}
    assert_close(scores(client, summary["model_id"], backwards), arrays_of(k=2)[1])
    refused(as_npz(client, GOOD | {"features": np.array(names, object)}), 422, "features is of object")
    refused(as_npz(client, GOOD, components=1), 422, "components")
    refused(client.send_table("/models", ROWS), 415, "/fit")


def test_tags_are_kept_and_filter_the_list(api):
    def listed(*tags):
        page = api.read("/models", tags=tags, limit=1)
        while cursor := page["next_cursor"]:
            yield from (entry["model_id"] for entry in page["models"])
            page = api.read("/models", tags=tags, limit=1, cursor=cursor)
        yield from (entry["model_id"] for entry in page["models"])

    assert api.fit(ROWS, model_id="tag-a", tags=["team=é", "old", "old"])["tags"] == ["team=é", "old"]
    api.fit("a,b\n1,2\n3,5\n4,4\n", model_id="tag-b", tags=["old"])
    api.fit(ROWS, model_id="tag-c")
    ok(api.post("/merge", json={"model_ids": ["tag-a", "tag-c"], "model_id": "tag-d", "tags": ["team=é"]}))
    file = api.get("/models/tag-a/file").content
    ok(api.put("/models/tag-e/file", content=file))
    ok(api.put("/models/tag-f/file", content=file, params={"tags": "new"}))
    assert list(listed("old")) == ["tag-a", "tag-b", "tag-e"]
    assert list(listed("team=é")) == ["tag-a", "tag-d", "tag-e"]
    assert list(listed("team=é", "old")) == ["tag-a", "tag-e"]
    assert api.read("/models", tags="new")["models"][0]["tags"] == ["new"]
    for wrong in ("a,b", "", "line\n", "x" * 129):
        refused(api.send_table("/fit", ROWS, tags=[wrong]), 422, "repeat tags")
        refused(api.get("/models", params={"tags": wrong}), 422, "repeat tags")


def run_onnx(client, model_id, rows, **options):
    response = client.get(f"/models/{model_id}/onnx", params=options)
    assert response.headers["content-disposition"] == f'attachment; filename="{model_id}.onnx"'
    onnx.checker.check_model(response.content, full_check=True)
    return onnxruntime.InferenceSession(response.content).run(["scores"], {"rows": np.asarray(rows)})[0]


@pytest.mark.parametrize(
    "options",
    [
        {"whiten": True, "n_components": 3},
        {"center": False, "scaling": "none", "max_components": 4},
        *({"preprocess": [step]} for step in get_args(Step)),
        {"preprocess": ["total", "log1p", "snv"], "scaling": "pareto"},
    ],
)
def test_the_onnx_graph_gives_the_scores_of_transform(client, options):
    model_id = client.fit(ROWS, **options)["model_id"]
    for view in ({}, {"variance": 0.5}, {"n_components": 2, "normalize": True}):
        assert_close(run_onnx(client, model_id, ROWS, **view), scores(client, model_id, **view))


@pytest.mark.parametrize(
    ("unit", "mean", "steps", "dtype"),
    [
        (1, 1e12, [], "float64"),
        (1, 1e5, [], "float32"),
        (1, 1e12, ["snv"], "float64"),
        (1e-14, 0, ["log1p"], "float64"),
        (1e-200, 0, ["l2"], "float64"),
    ],
)
def test_the_onnx_graph_keeps_the_digits_of_extreme_rows(client, unit, mean, steps, dtype):
    rows = (ROWS * unit + mean).astype(dtype)
    model_id = client.fit(rows, preprocess=steps, n_components=4)["model_id"]
    found = run_onnx(client, model_id, rows, dtype=dtype)
    assert found.dtype == dtype
    assert_close(found, scores(client, model_id, rows), 1e-6 if dtype == "float32" else 1e-9)


def test_the_onnx_graph_fills_what_the_model_fills_and_gives_no_score_to_what_it_refuses(client):
    gappy = ROWS[:3].copy()
    gappy[:, 1] = np.nan, -999.9, -1
    filling = client.fit(ROWS, preprocess=["log"], missing="mean", na_values=[-999.9])["model_id"]
    found = run_onnx(client, filling, gappy)
    assert_close(found[:2], scores(client, filling, np.nan_to_num(gappy[:2], nan=-999.9)))
    assert not np.isfinite(found[2]).any()
    wrong = {"l2": 0 * ROWS[0], "total": -ROWS[0], "log1p": np.full(WIDTH, -1.0), "snv": np.full(WIDTH, 0.1)}
    for step, row in wrong.items():
        model_id = client.fit(ROWS, preprocess=[step])["model_id"]
        assert not np.isfinite(run_onnx(client, model_id, [row, gappy[0]], normalize=True)).any()
    plain = client.fit(ROWS)
    assert not run_onnx(client, plain["model_id"], [plain["mean"]], normalize=True).any()
