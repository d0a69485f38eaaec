import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg.lapack import dgejsv
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from pca_core import InvalidData, InvalidOption, Model, Moments, Settings, Spectrum, fit
from pca_core.imputation import Estimator
from pca_core.regression import contiguous_folds, cross_validate, regress, shuffled_folds
from pca_core.verification import verify_components, verify_shapes
from tests import reference
from tests.reference import assert_close, signs

SCALINGS = ["standard", "none", "range", "pareto"]


@st.composite
def matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.integers(2, 40)), draw(st.integers(1, 25))
    return rng.normal(size=(n, p)) * rng.uniform(0.1, 10, p) + rng.normal(size=(n, 1))


def exact_eigenvalues(rows, scale=1.0):
    centred = rows - rows[0]
    centred -= centred.mean(axis=0)
    return np.linalg.svdvals(centred / scale) ** 2 / (len(rows) - 1)


@pytest.mark.parametrize("name", reference.NAMES)
@pytest.mark.parametrize("scaling", ["standard", "none"])
def test_agrees_with_scikit_learn(name, scaling):
    rows = reference.load(name).rows
    standardised = scaling == "standard"
    scaled = StandardScaler(with_std=standardised).fit_transform(rows)
    oracle = PCA(3, svd_solver="full").fit(scaled)
    model = fit(rows, scaling=scaling, ddof=0 if standardised else 1)
    assert_close(model.transform(rows, 3) * signs(model.components, oracle.components_), oracle.transform(scaled))
    assert_close(model.spectrum.ratios[:3], oracle.explained_variance_ratio_)


@settings(max_examples=100)
@given(matrices(), st.sampled_from(SCALINGS), st.sampled_from([0, 1]), st.booleans())
def test_components_are_orthonormal_and_scores_uncorrelated(rows, scaling, ddof, whiten):
    model = fit(rows, scaling=scaling, ddof=ddof, whiten=whiten)
    scores = model.transform(rows)
    assert model.rank == min(len(rows) - 1, rows.shape[1])
    assert_close(model.components @ model.components.T, np.eye(model.rank))
    variances = np.ones(model.rank) if whiten else model.eigenvalues
    assert_close(scores.T @ scores / (len(rows) - ddof), np.diag(variances), 1e-7 if whiten else 1e-9)
    assert_close(model.inverse_transform(scores), rows)
    verify_shapes(model, model.n_features, model.rank)
    verify_components(model)


@settings(max_examples=50)
@given(matrices(), st.sampled_from(SCALINGS))
def test_row_order_and_offsets_do_not_matter(rows, scaling):
    model, moved = fit(rows, scaling=scaling), fit(rows[::-1] + 1000, scaling=scaling)
    assert_close(moved.eigenvalues, model.eigenvalues)
    assert_close(moved.components[0], model.components[0], 1e-7)


@pytest.mark.parametrize("scaling", ["none", "range"])
def test_tall_and_wide_routes_agree(rng, scaling):
    rows = rng.normal(size=(12, 30)) * rng.uniform(0.1, 10, 30)
    wide, tall = (fit(np.tile(rows, (copies, 1)), scaling=scaling, ddof=0) for copies in (1, 5))
    assert (wide.moments.is_wide, tall.moments.is_wide) == (True, False)
    assert_close(tall.eigenvalues, wide.eigenvalues)
    assert_close(tall.components, wide.components)
    assert_close(tall.covariance(), wide.covariance())


def test_wide_moments_give_back_their_rows_after_adding(rng):
    rows = rng.normal(size=(9, 12)) + np.arange(9)[:, None]
    moments = Moments.of(rows[:1]) + Moments.of(rows[1:5]) + Moments.of(rows[5:])
    assert_close(moments.centred_rows() + moments.mean, rows)


def test_wide_data_never_forms_the_covariance(rng):
    rows = rng.normal(size=(20, 200_000))  # whose covariance would take 320 GB
    assert_close(fit(rows, scaling="none").eigenvalues, exact_eigenvalues(rows)[:19])


def test_each_scaling_divides_by_what_it_says(rng):
    rows = rng.normal(size=(30, 3)) * [1, 10, 100]
    deviations = rows.std(axis=0, ddof=1)
    for scaling, scale in zip(SCALINGS, [deviations, np.ones(3), np.ptp(rows, axis=0), deviations**0.5], strict=True):
        model = fit(rows, scaling=scaling)
        assert_close(model.scale, scale)
        assert_close(model.eigenvalues, exact_eigenvalues(rows, scale))


@pytest.mark.parametrize("shape", [(100_000, 4), (20, 50)])
def test_large_means_cost_no_accuracy(rng, shape):
    rows = np.sort(rng.normal(size=shape), axis=0) + rng.normal(size=shape) + 1e9
    model = fit(rows, scaling="none")
    assert_close(model.eigenvalues, exact_eigenvalues(rows)[: min(shape[0] - 1, shape[1])], 1e-12)


@pytest.mark.parametrize("p", [4, 60])
def test_small_eigenvalues_survive_very_different_units(rng, p):
    rows = rng.normal(size=(300, p)) * np.logspace(0, -3.4, p) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    rows *= rng.permutation(np.where(np.arange(p) < p // 2, 1e9, 1)) / rows.std(axis=0)
    singular, _, _, work, _, _ = dgejsv(rows - rows.mean(axis=0), joba=2)  # Jacobi's method keeps every digit
    expected = np.sort(singular * work[0] / work[1])[::-1] ** 2 / 299
    np.testing.assert_allclose(fit(rows, scaling="none").eigenvalues, expected, rtol=1e-6)


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("offset", [0, 1e9, 1e12])
@pytest.mark.parametrize("shape", [(5000, 8), (10, 300)])
def test_rounding_adds_no_rank(rng, scaling, offset, shape):
    rows = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + offset
    model = fit(rows * np.logspace(0, 6, shape[1]), scaling=scaling)
    assert model.rank == 3
    assert_close(model.components @ model.components.T, np.eye(3))
    verify_components(model)


def test_a_constant_column_has_no_weight(rng):
    rows = np.column_stack([rng.normal(size=3), [0.1] * 3, rng.normal(size=3), [0.3, 0.1 + 0.2, 0.3]])
    model = fit(rows)
    assert model.scale[[1, 3]].tolist() == [1, 1]
    assert not model.components[:, [1, 3]].any()
    assert model.spectrum.total == pytest.approx(2)


@given(st.integers(0, 10_000))
def test_the_first_of_tied_entries_is_positive(seed):
    rows = np.random.default_rng(seed).normal(size=(9, 2)) * [3, 0.01]
    assert (fit(rows).components[:, 0] > 0).all()


@pytest.mark.parametrize(
    "rows",
    [[[1, 2]], [[1, 2], [1, 2]], [[1, 2], [3]], [1, 2], [[]], [["1"], ["2"]], [[1j], [2]]]
    + [[[1.0], [value], [2.0]] for value in (np.nan, np.inf, 1e200)]
    + [[[1e-200, 1], [2e-200, 2], [4e-200, 0]]],
)
def test_unusable_rows_are_refused(rows):
    with pytest.raises(InvalidData):
        fit(rows)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [({"variance": 95}, "0.95"), ({"n_components": 3}, "rank is 2"), ({"n_components": 1, "variance": 1}, "not both")],
)
def test_an_impossible_k_says_what_to_try(rng, options, phrase):
    with pytest.raises(InvalidOption, match=phrase):
        fit(rng.normal(size=(5, 2)), **options)


def test_all_the_variance_means_every_component():
    assert Spectrum.of([1e-20, 0, 1]).k_for(1) == 2


@settings(max_examples=100)
@given(matrices(), st.sampled_from(SCALINGS), st.sampled_from([0, 1e9]), st.integers(1, 12))
def test_moments_add_up(rows, scaling, offset, step):
    rows = rows + offset
    parts = (Moments.of(rows[start : start + step], bounds=True) for start in range(0, len(rows), step))
    merged, whole = Model.from_moments(reduce(operator.add, parts), Settings(scaling)), fit(rows, scaling=scaling)
    assert_close(merged.eigenvalues, whole.eigenvalues, 1e-12)
    assert_close(merged.mean, whole.mean, 1e-13)


@pytest.mark.parametrize("shape", [(83, 5), (14, 30)])
@pytest.mark.parametrize("deal", [shuffled_folds, lambda rows: contiguous_folds(rows, len(rows))])
def test_cross_validation_equals_refitting_each_fold(rng, shape, deal):
    rows = rng.normal(size=shape) * rng.uniform(1, 5, shape[1])
    table = np.column_stack([rows, rows[:, 0] + rng.normal(size=len(rows))])
    folds = deal(np.arange(len(rows)))
    errors = np.zeros(4)
    for held in (folds == fold for fold in range(10)):
        refit = fit(rows[~held])
        for k in range(1, 5):
            design = np.column_stack([np.ones(len(rows)), refit.transform(rows, k)])
            slopes = np.linalg.lstsq(design[~held], table[~held, -1])[0]
            errors[k - 1] += np.sum((design[held] @ slopes - table[held, -1]) ** 2)
    model = Model.from_moments(Moments.of(table), Settings(), has_target=True)
    curve = cross_validate([Moments.of(table[folds == fold]) for fold in range(10)], model)
    assert_close(curve[:4], np.sqrt(errors / len(rows)))


@pytest.mark.parametrize("scaling", SCALINGS)
def test_regression_on_every_component_is_least_squares(scaling):
    data = reference.load("longley")
    moments = Moments.of(np.column_stack([data.rows, data.target]), bounds=True)
    regression = regress(Model.from_moments(moments, Settings(scaling), has_target=True), 6)
    expected = np.linalg.lstsq(data.rows - data.rows.mean(axis=0), data.target - data.target.mean())[0]
    assert_close(regression.coefficients, expected)


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize("shape", [(2000, 6), (30, 200)])
def test_estimates_recover_correlated_cells(rng, scaling, shape):
    n, p = shape
    rows = rng.normal(size=(n + 50, 2)) @ rng.normal(size=(2, p)) + 0.05 * rng.normal(size=(n + 50, p))
    rows = rows * np.logspace(0, 4, p) + 7
    model, new = fit(rows[:n], scaling=scaling), rows[n:]
    absent = rng.random(new.shape) < 0.2
    filled = Estimator(model).fill(np.where(absent, np.nan, new))
    assert (filled[~absent] == new[~absent]).all()
    assert np.median(np.abs((filled - new) / model.deviations)[absent]) < 0.1  # the mean is off by about 0.67
    assert_close(Estimator(model).fill(np.full((1, p), np.nan))[0], model.mean)


@pytest.mark.parametrize("shape", [(1000, 40), (30, 40), (50, 6)])
@pytest.mark.parametrize("sizes", [[1e-33], [1e-33, 2e-33, 3e-9], [1e-100, 1e-20, 1e-20], [1e30, 1e-7]])
@pytest.mark.parametrize("duplicated", [False, True])
def test_every_component_whitens_its_training_rows(rng, shape, sizes, duplicated):
    rows = rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    rows[:, 1 : 1 + len(sizes)] *= sizes
    if duplicated:
        rows[:, -1] = rows[:, 0] * 3
    model = Model.from_moments(Moments.of(rows), Settings("none", whiten=True), vectors=[])
    assert_close(np.cov(model.transform(rows).T).reshape(model.rank, -1), np.eye(model.rank), 1e-5)
    assert_close(model.components @ model.components.T, np.eye(model.rank), 1e-6)
    assert duplicated or model.rank == min(shape[0] - 1, shape[1])


def test_the_curve_goes_on_for_as_long_as_the_target_needs(rng):
    rows = rng.normal(size=(2000, 70)) * np.linspace(3, 1, 70)
    table = np.column_stack([rows, rows.sum(axis=1) + rng.normal(size=2000)])
    model = Model.from_moments(Moments.of(table), Settings("none"), has_target=True)
    curve = cross_validate(list(map(Moments.of, np.split(table, 10))), model)
    for kept in (curve, curve[:50], None):  # a model of format 1 has at most 50 points
        assert regress(replace(model, cv_rmse=kept)).n_components >= 68
