"""The six data sets, sent as their files, against what R computed."""

import json

import numpy as np
import pytest

from tests import reference
from tests.reference import DATA, assert_close, signs
from tests.server import ok


@pytest.fixture(params=[(name, scaling) for name in reference.NAMES for scaling in ("standard", "none")], ids="-".join)
def case(request, client):
    name, scaling = request.param
    data = reference.load(name)
    top = data.expected
    options = {"exclude": {"decathlon": ["Rank", "Points"], "airquality": ["Month", "Day"]}.get(name, [])}
    options |= {"target": top["target"]} if top["target"] else {}
    summary = client.fit(data.path.read_bytes(), scaling=scaling, missing="drop", return_scores=True, **options)
    return data, top[scaling], summary


def test_fit_and_transform(client, case):
    data, expected, summary = case
    top, model, rank = data.expected, summary["model_id"], expected["rank"]
    assert (summary["features"], summary["rank"]) == (top["features"], rank)
    assert (summary["n_samples"], summary["dropped_rows"]) == (top["rows"]["used"], len(top["rows"]["dropped"]))
    assert summary["index"][:5] == (top["rows"]["first5_labels"] or top["rows"]["first5"])
    for key in ("mean", "scale"):
        assert_close(summary[key], expected[key])
    spectrum = client.read("/explained-variance", model_id=model)
    for key in ("eigenvalues", "explained_variance_ratio"):
        assert_close(spectrum[key], expected[key][:rank])

    k = len(expected["components"])
    components = client.read(f"/models/{model}/components", n_components=k)["components"]
    flips = signs(components, expected["components"])
    assert_close(components * flips[:, None], expected["components"])
    assert_close(np.array(summary["scores"])[:5, :k] * flips, expected["scores"])
    scores = client.call("/transform", data.rows[:5], model_id=model)["scores"]
    assert_close(np.array(scores)[:, :k] * flips, expected["scores"])
    assert_close(client.call("/inverse-transform", scores, model_id=model)["data"], data.rows[:5])
    assert_close(client.read(f"/models/{model}/covariance")["matrix"], np.cov(data.rows.T))
    assert_close(client.read(f"/models/{model}/covariance", kind="correlation")["matrix"], np.corrcoef(data.rows.T))


def test_answers(client, case):
    data, expected, summary = case
    model, rules = summary["model_id"], expected["choose_k"]
    for variance, k in rules["cumulative_variance"].items():
        choice = client.read("/choose-k", model_id=model, variance=variance)
        assert (choice["n_components"], choice["by_method"]["broken_stick"]) == (k, rules["broken_stick"]["k"])

    outliers = expected["outliers"]
    found = client.call(
        "/outliers", data.rows, model_id=model, n_components=outliers["k"], limits="textbook", confidence=0.95
    )
    assert_close(found["t2"][:5], outliers["t2"])
    assert_close(found["q"][:5], outliers["q"])
    assert_close(found["t2_limit"], outliers["t2_limits"]["f_new_row"]["value"])
    assert_close(found["q_limit"], outliers["q_limits"]["jackson_mudholkar" if outliers["h0"] > 0 else "box"]["value"])
    assert [cause["row"] for cause in found["causes"]] == np.flatnonzero(found["is_outlier"]).tolist()

    if expected["variables"]:
        tables = client.read(f"/models/{model}/loadings", n_components=3)
        assert_close(tables["contributions"], expected["variables"]["contributions_percent"])
        rotated = client.read(f"/models/{model}/loadings", n_components=expected["varimax"]["k"], rotation="varimax")
        assert_close(
            np.sum(np.square(rotated["loadings"]), axis=1), sorted(expected["varimax"]["variance"])[::-1], 1e-6
        )

    for fitted in expected["pcr"]["models"] if expected["pcr"] else ():
        regression = client.read(f"/models/{model}/regression", n_components=fitted["k"])
        for ours, theirs in [("intercept", "intercept"), ("coefficients", "coefficients"), ("r_squared", "r2")]:
            assert_close(regression[ours], fitted[theirs])
        predictions = client.call("/predict", data.path.read_bytes(), model_id=model, n_components=fitted["k"])
        assert_close(predictions["predictions"][:5], fitted["fitted"])
        # Ten folds only roughly equal R's leave-one-out.
        assert regression["cv_rmse"][fitted["k"] - 1] == pytest.approx(
            expected["pcr"]["rmsep_loo"][fitted["k"] - 1], 0.25
        )
        assert choice["by_method"]["cv"] == np.argmin(regression["cv_rmse"]) + 1


def test_two_columns_with_correlation_0_926(client):
    x, other = np.array([1, -1, 1, -1]), np.array([1, 1, -1, -1])
    summary = client.fit(np.column_stack([x, 0.926 * x + np.sqrt(1 - 0.926**2) * other]))
    assert_close(summary["eigenvalues"], [1.926, 0.074])
    assert summary["explained_variance_ratio"][0] == pytest.approx(0.963)
    components = client.read(f"/models/{summary['model_id']}/components")["components"]
    assert_close(components, [[0.7071, 0.7071], [0.7071, -0.7071]], 1e-4)


def test_thirty_bare_eigenvalues(client):
    example = json.loads((DATA / "eigenvalues_30.json").read_text())
    assert client.call("/choose-k", {"eigenvalues": example["eigenvalues"]}, variance=0.8)["n_components"] == 16
    spectrum = ok(client.get("/explained-variance", params={"eigenvalues": example["eigenvalues"]}))
    assert_close(spectrum["cumulative_variance_ratio"], example["sorted_cumulative_ratio"])


def test_a_ratio_that_rounds_just_below_the_threshold(client):
    rows = [[2, 0], [-2, 0], [0, 1], [0, -1]]
    assert client.call("/choose-k", rows, scaling="none", variance=0.8)["n_components"] == 1
    assert client.fit(rows, scaling="none", variance=0.8)["n_components"] == 1
