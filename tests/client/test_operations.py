"""Everything else in the API, and that the client's types keep up with the service's."""

import pickle
import uuid
from typing import get_type_hints

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pca_client import errors, options, replies
from pca_service import problems
from pca_service.schemas import options as service_options
from pca_service.schemas import preview
from pca_service.schemas import replies as service_replies


@pytest.fixture
def name():
    return f"m{uuid.uuid4().hex}"


def test_a_model_describes_itself(pca, frame):
    model = pca.fit(frame, n_components=2)
    assert repr(model) == f"<Model {model.model_id}: 2 of 4 components, from 60 rows of 4 features>"
    assert_allclose(model.covariance(), frame.cov())
    assert_allclose(model.correlation(), frame.corr())
    assert_allclose(model.loadings().loadings, model.components() * np.sqrt(model.eigenvalues[:2, None]))
    assert model.loadings(rotation="varimax", n_components=3).cos2 is None
    assert model.components(variance=1).shape == (4, 4)
    assert model.scree("png").startswith(b"\x89PNG")
    assert model.model_id in model.report()
    assert "2024-01-01" in model.report(frame + np.eye(60, 4) * 50)


def test_k_is_chosen_from_a_model_a_table_or_eigenvalues(pca, rows):
    model = pca.fit(rows, center=False, scaling="pareto", exclude=["x2"])
    table = {"data": rows, "center": False, "scaling": "pareto", "exclude": ["x2"]}
    choice = model.choose_k(variance=0.7)
    assert choice == pca.choose_k(**table, variance=0.7)
    assert choice.n_components == pca.choose_k(eigenvalues=model.eigenvalues, variance=0.7).n_components
    assert choice.recommended.method == "mle"
    assert model.choose_k(rows, method="recall", recall=0.5).recall.curve[-1].recall > 0.5
    assert_allclose(pca.explained_variance(**table).eigenvalues, model.eigenvalues)
    assert_allclose(pca.explained_variance(eigenvalues=[1, 3]).explained_variance_ratio, [0.75, 0.25])
    assert_allclose(pca.decompose(**table).components, model.components())


def test_a_refusal_suggests_options_and_a_preview_shows_their_effect(pca, frame):
    frame = frame.assign(note="text").mask(np.eye(60, 5, dtype=bool))
    with pytest.raises(errors.InvalidCell) as refusal:
        pca.preview(frame)
    suggestion = refusal.value.suggestions[0]
    preview = pca.preview(frame, **{suggestion["option"]: suggestion["value"]})
    assert preview.ignored_columns[0] == replies.IgnoredColumn("note", "text")
    assert "Control chart" in preview.report


def test_models_grow_and_merge(pca, rows):
    first, second, whole = pca.fit(rows[:30]), pca.fit(rows[30:]), pca.fit(rows)
    merged = pca.merge([first, second.model_id], align_to=whole, tags="both")
    long_tags = [f"{number:0128}" for number in range(32)]  # too long for a query string
    assert (merged.tags, pca.merge([first, second], tags=long_tags).tags) == (["both"], long_tags)
    assert_allclose(merged.alignment, 1)
    for model in (merged, pca.fit(rows[30:], base_model=first)):
        assert_allclose(model.eigenvalues, whole.eigenvalues)


def test_models_are_listed_saved_loaded_and_deleted(pca, rows, name, tmp_path, monkeypatch):
    monkeypatch.setattr("pca_client.client._LARGEST_PAGE", 1)
    model = pca.fit(rows, model_id=name, tags=[name])
    model.save(tmp_path / "model.npz")
    copy = pca.load(tmp_path / "model.npz", f"{name}-copy")
    assert [entry.model_id for entry in pca.models(tags=[name])] == [name, f"{name}-copy"]
    with pytest.raises(errors.NameTaken):
        pca.fit(rows, model_id=name)
    assert np.array_equal(pickle.loads(pickle.dumps(copy)).transform(rows), model.transform(rows))
    model.delete()
    pca.delete(copy)
    assert pca.models(tags=[name]) == []
    with pytest.raises(errors.ModelNotFound):
        model.delete()


def test_a_model_stays_itself_when_its_alias_moves(pca, rows, name):
    old, new = pca.fit(rows[:30]), pca.fit(rows[30:])
    pca.set_alias(name, old)
    live = pca.model(name)
    pca.set_alias(name, new)
    assert np.array_equal(live.transform(rows), old.transform(rows))
    assert pca.model(name).model_id == pca.aliases()[name] == new.model_id
    with pytest.raises(errors.AliasConflict):
        pca.set_alias(name, pca.fit(rows[:, :2]))
    pca.delete_alias(name)
    assert name not in pca.aliases()


@pytest.mark.parametrize("name", ["", "..", "../aliases/live", "a/file", "a?b"])
def test_a_name_cannot_lead_to_another_path(pca, name):
    with pytest.raises(errors.InvalidOption):
        pca.delete(name)


@pytest.mark.parametrize(
    ("ours", "theirs", "apart"),
    [
        (options.FitOptions, service_options.FitOptions, {"return_scores"}),
        (options.MergeOptions, service_options.MergeOptions, {"model_ids"}),
        (options.DecompositionOptions, service_options.DecompositionOptions, set()),
        (options.TransformOptions, service_options.TransformOptions, {"model_id", "encoding_format"}),
        (options.ReportOptions, service_options.ReportOptions, {"model_id"}),
        (options.OnnxOptions, service_options.OnnxOptions, set()),
        (options.PreviewOptions, preview.PreviewOptions, set()),
        (replies.Preview, preview.Preview, set()),
        (errors.Problem, service_replies.Problem, {"title", "detail"}),
        (replies.Summary, service_replies.Summary, set()),
        (replies.ModelEntry, service_replies.ModelEntry, set()),
        (replies.Decomposition, service_replies.Decomposition, set()),
        (replies.Outliers, service_replies.OutlierScores, {"model_id"}),
        (replies.Choice, service_replies.Choice, {"model_id"}),
        (replies.Loadings, service_replies.LoadingTables, {"model_id"}),
        (replies.Regression, service_replies.Coefficients, {"model_id"}),
    ],
)
def test_options_and_replies_have_the_fields_of_the_service(ours, theirs, apart):
    assert set(get_type_hints(ours)) == set(theirs.model_fields) - apart


def test_every_problem_has_an_exception_that_survives_pickling():
    for kind in problems.TYPES.values():
        document = {"type": f"/problems/{kind.name}", "status": kind.status, "detail": "Why.", "row": 3}
        problem = pickle.loads(pickle.dumps(errors.from_document(document)))
        assert (problem.status, problem.detail, problem.row) == (kind.status, "Why.", 3)
        assert type(problem) is not errors.Problem or kind.name == "client-gone", kind.name
        assert isinstance(problem, ValueError) or kind.status != 422
