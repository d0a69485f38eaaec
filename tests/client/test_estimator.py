"""RemotePCA is a scikit-learn transformer, and leaves nothing on the service."""

import pickle
import uuid

import httpx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks, estimator_html_repr

from pca_client import errors
from pca_client.sklearn import RemotePCA
from tests.client.conftest import KEY

# scikit-learn holds its own transformers to these as well.
NAME_CHECKS = [
    estimator_checks.check_dataframe_column_names_consistency,
    estimator_checks.check_get_feature_names_out_error,
    estimator_checks.check_transformer_get_feature_names_out,
    estimator_checks.check_transformer_get_feature_names_out_pandas,
    estimator_checks.check_set_output_transform,
    estimator_checks.check_set_output_transform_pandas,
    estimator_checks.check_global_output_transform_pandas,
    estimator_checks.check_set_output_transform_polars,
]


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_it_passes_the_estimator_checks(server):
    results = estimator_checks.check_estimator(RemotePCA(server.url), on_skip=None)
    assert {result["check_name"] for result in results if result["status"] != "passed"} <= {"check_array_api_input"}
    for check in NAME_CHECKS:
        check("RemotePCA", RemotePCA(server.url))


@pytest.mark.parametrize("options", [{}, {"n_components": 2, "whiten": True}, {"n_components": 0.9}])
def test_it_is_pca(server, rows, options):
    ours, theirs = RemotePCA(server.url, **options).fit(rows), PCA(svd_solver="full", **options).fit(rows)
    for name in (name for name in vars(theirs) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)
    scores = theirs.transform(rows)
    assert_allclose(ours.transform(rows), scores)
    assert_allclose(ours.transform(scipy.sparse.csr_array(rows)), scores)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("k", "count"), [(None, 6), (5, 5)])
def test_it_gives_components_past_the_rank_as_pca_does(server, rows, k, count, whiten):
    rows = np.column_stack([rows, np.ones(len(rows)), rows[:, 0] + rows[:, 1]])
    ours = RemotePCA(server.url, k, whiten=whiten).fit(rows)
    expected = np.pad(PCA(4, whiten=whiten, svd_solver="full").fit_transform(rows), ((0, 0), (0, count - 4)))
    assert_allclose(ours.transform(rows), expected, atol=1e-9)
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(count), atol=1e-12)


def test_a_frame_is_sent_as_scikit_learn_reads_it(server, frame):
    fitted = RemotePCA(server.url, scaling="standard").fit(frame.astype({"a": str}))
    assert_allclose(fitted.scale_, frame.std())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_parallel_grid_search_agrees_with_pca_and_stores_nothing(server, pca, frame):
    def search(step, **settings):
        pipeline = Pipeline([("pca", step.set_output(transform="pandas")), ("ridge", Ridge())])
        grid = GridSearchCV(pipeline, {"pca__n_components": np.arange(1, 4)}, cv=2, error_score="raise", **settings)
        return grid.fit(frame[["a", "b", "c"]], frame["d"])

    before = pca.models()
    with parallel_config("multiprocessing"):  # pickles as the default does, and starts seconds sooner
        ours = search(RemotePCA(url=server.url), n_jobs=2)
    assert_allclose(ours.cv_results_["mean_test_score"], search(PCA()).cv_results_["mean_test_score"])
    assert pca.models() == before
    pd.testing.assert_index_equal(ours.best_estimator_[0].transform(frame[["a", "b", "c"]]).index, frame.index)


def test_one_request_that_stores_nothing_is_all_it_ever_sends(server, rows, monkeypatch):
    """So there is no moment at which killing the process would leave a model, or at which a pickle would lose one."""
    sent, send = [], httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda self, request, **how: sent.append(request) or send(self, request))
    fitted = RemotePCA(server.url, 2).fit(rows)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).transform(rows), fitted.transform(rows))
    assert [request.url.path for request in sent] == ["/components"]


def test_a_model_id_keeps_the_model(server, pca, frame):
    frame, name = frame.rename(columns={"a": "id"}), uuid.uuid4().hex
    estimator = RemotePCA(server.url, 2, scaling="standard", whiten=True, model_id=name)
    scores = estimator.fit_transform(frame)
    assert_allclose(pca.model(name).transform(frame.iloc[:, ::-1]), scores)
    with pytest.raises(errors.NameTaken):
        estimator.fit(frame[:30])
    assert pca.model(name).n_samples == 60


def test_scaling_keeps_a_named_column_in_tiny_units(server, rng):
    frame = pd.DataFrame(rng.normal(size=(40, 12)) * ([1e-8] + [1] * 11), columns=list("abcdefghijkl"))
    assert_allclose(RemotePCA(server.url, scaling="standard").fit(frame).scale_, frame.std())


def test_a_key_is_used_and_never_shown(strict_server, rows):
    given = RemotePCA(strict_server.url, api_key=KEY)
    for estimator in (clone(given), pickle.loads(pickle.dumps(given)), RemotePCA(given.url).set_params(api_key=KEY)):
        estimator.fit(rows)
        assert KEY not in repr(estimator) + repr(estimator.get_params()) + estimator_html_repr(estimator)


@pytest.mark.parametrize("k", [0, 1.0, "mle", 5])
def test_a_bad_k_is_a_value_error(server, rows, k):
    with pytest.raises(ValueError, match="n_components"):
        RemotePCA(server.url, k).fit(rows)
