"""Models come from scikit-learn, and go to it, with the same scores."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from pca_client import PcaWarning, errors

pytestmark = pytest.mark.filterwarnings("ignore:dominant_column")


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    "scaler",
    [
        "passthrough",
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        make_pipeline(StandardScaler(with_mean=False, with_std=False)),
    ],
    ids=str,
)
def test_an_import_has_the_same_scores_and_names(pca, frame, scaler, whiten):
    pipeline = Pipeline([("scaler", scaler), ("pca", PCA(3, whiten=whiten))]).fit(frame)
    pipeline[-1].components_[1] *= -1  # no longer the sign that either side would choose
    model, scores = pca.import_sklearn(pipeline), pipeline.transform(frame)
    assert_allclose(model.transform(frame.iloc[:, ::-1]), scores, atol=1e-10)
    assert_allclose(model.inverse_transform(scores), pipeline.inverse_transform(scores))
    assert_allclose(model.explained_variance_ratio, pipeline[-1].explained_variance_ratio_)
    assert_allclose(model.to_sklearn().transform(frame), scores, atol=1e-10)


def test_sparse_and_float32_fits_are_imported(pca, rng):
    sparse = scipy.sparse.random_array((200, 30), density=0.2, rng=rng, format="csr")
    pipeline = make_pipeline(StandardScaler(with_mean=False), PCA(4, random_state=0)).fit(sparse)
    model = pca.import_sklearn(pipeline, tags=["from-sklearn"])
    assert model.tags == ["from-sklearn"]
    for ours in (model, model.to_sklearn()):
        assert_allclose(ours.transform(sparse), pipeline.transform(sparse), atol=1e-10)
    narrow = sparse.toarray().astype(np.float32)
    alone = PCA(4, whiten=True).fit(narrow)
    assert_allclose(pca.import_sklearn(alone).transform(narrow), alone.transform(narrow), atol=1e-5)


@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()], ids=str)
def test_components_without_variance_keep_their_scores(pca, scaler):
    digits = load_digits().data  # three pixels are always blank, and more in the first rows
    fitted = make_pipeline(scaler, PCA()).fit(digits[:100])
    model = pca.import_sklearn(fitted)
    assert model.rank < model.n_components == 64
    for ours in (model, model.to_sklearn()):
        assert_allclose(ours.transform(digits), fitted.transform(digits), atol=1e-10)


def test_components_without_variance_to_whiten_are_left_out_with_a_warning(pca, rows):
    fitted = PCA(whiten=True).fit(rows[:3])
    with pytest.warns(PcaWarning, match="empty_components"):
        model = pca.import_sklearn(fitted)
    assert_allclose(model.transform(rows), fitted.transform(rows)[:, :2], atol=1e-10)


class Shifted(PCA):
    def transform(self, X):
        return super().transform(X) + 1


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(MinMaxScaler(), PCA()),
        make_pipeline(PCA(), StandardScaler()),
        make_pipeline(PCA(), Ridge()),
        KernelPCA(),
        Shifted(),
        PCA(0),
    ],
    ids=str,
)
def test_what_would_score_differently_is_not_imported(pca, rows, estimator):
    with pytest.raises(errors.NotConvertible):
        pca.import_sklearn(estimator.fit(rows, rows[:, 0]))


def test_an_unfitted_or_underwhitened_pca_is_not_imported(pca, rows):
    with pytest.raises(NotFittedError):
        pca.import_sklearn(PCA())
    with pytest.raises(errors.NotConvertible, match="larger units"):
        pca.import_sklearn(PCA(whiten=True).fit(rows.astype(np.float32) * 1e-8))


def test_plain_arrays_are_imported(pca, frame):
    source = pca.fit(frame, n_components=2)
    assert_allclose(pca.import_arrays(**vars(source.decomposition())).transform(frame), source.transform(frame))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scaling": "none", "whiten": True},
        {"scaling": "range", "ddof": 0, "whiten": True, "n_components": 2},
        {"center": False, "scaling": "none", "max_components": 2},
        {"preprocess": ["log1p", "l2"]},
        {"preprocess": ["log"], "target": "d"},
    ],
    ids=str,
)
def test_an_export_has_the_same_scores_and_names(pca, frame, options):
    frame = frame.abs()
    model = pca.fit(frame, **options)
    frame = frame[model.features]
    pipeline, scores = pickle.loads(pickle.dumps(model.to_sklearn())), model.transform(frame)
    assert b"pca_client" not in pickle.dumps(pipeline)
    assert list(pipeline.feature_names_in_) == model.features
    assert_allclose(pipeline.transform(frame), scores, atol=1e-10)
    assert len(pipeline.get_feature_names_out()) == model.n_components
    if "l2" not in model.preprocess:
        assert_allclose(pipeline.inverse_transform(scores.to_numpy()), model.inverse_transform(scores))
    with pytest.raises(ValueError, match="same order"):
        pipeline.transform(frame.iloc[:, ::-1])


def test_an_export_keeps_its_digits_at_large_means(pca, rows):
    model = pca.fit(rows + 1e9, scaling="none")
    assert_allclose(
        model.to_sklearn(n_components=2).transform(rows + 1e9), model.transform(rows + 1e9)[:, :2], atol=1e-11
    )


def test_only_real_names_are_exported(pca, rows):
    assert not hasattr(pca.fit(rows).to_sklearn(), "feature_names_in_")
    assert hasattr(pca.fit(pd.DataFrame(rows, columns=["x1", "x2", "x3", "x4"])).to_sklearn(), "feature_names_in_")


@pytest.mark.parametrize(("options", "why"), [({"preprocess": ["snv"]}, "snv"), ({"na_values": ["ND", -99]}, "-99")])
def test_what_sklearn_cannot_hold_goes_out_as_onnx(pca, rows, options, why):
    model = pca.fit(rows, **options)
    with pytest.raises(errors.NotConvertible, match=why):
        model.to_sklearn()
    (scores,) = onnxruntime.InferenceSession(model.onnx(n_components=2)).run(["scores"], {"rows": rows})
    assert_allclose(scores, model.transform(rows, n_components=2))
