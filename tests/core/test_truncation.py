"""The leading components alone equal those of a whole fit."""

import numpy as np
import pytest
from scipy import sparse

from benchmarks import real_tables
from benchmarks.calibration import flag_rate, splits
from pca_core import InvalidData, InvalidOption, Settings, fit
from pca_core.calibrating import calibrate
from pca_core.fitting import fit_leading_of
from pca_core.limits import control_limits
from pca_core.outliers import find_outliers
from pca_core.rules import quick_answers, recommend
from pca_core.sampling import Sample
from pca_core.sparse import SparseRows, as_dense
from pca_core.verification import verify_components, verify_shapes
from tests.reference import assert_close, signs


def with_spectrum(rng, n, p, singular):
    left = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, len(singular)))]))[0][:, 1:]
    return left * singular @ np.linalg.qr(rng.normal(size=(p, len(singular))))[0].T


def counts(rng, n, p):
    topics = rng.gamma(0.1, size=(6, p)) * rng.gamma(1, size=p)
    return rng.poisson(topics[rng.integers(6, size=n)] + 0.02).astype(float)


def assert_leading(model, rows, count):
    whole = fit(rows, **{name: getattr(model.settings, name) for name in ("scaling", "ddof", "center")})
    assert_close(model.eigenvalues, whole.eigenvalues[:count])
    assert_close(model.components @ model.components.T, np.eye(model.rank))
    assert_close(np.sum(model.transform(rows) ** 2, axis=0) / model.divisor, model.eigenvalues, 1e-7)
    assert model.spectrum.total == pytest.approx(whole.spectrum.total, rel=1e-9)
    verify_shapes(model, model.n_features, model.rank)
    verify_components(model)
    return whole


SPECTRA = {
    "decaying": 1 / np.arange(1, 701),
    "flat": np.ones(700),
    "nearly flat": np.linspace(1, 0.99, 700),
    "repeated past a block": np.r_[[3] * 19, np.linspace(2, 1, 681)],
    "steep": 0.5 ** np.arange(30.0) + 1e-7,
    "of low rank": np.array([3.0, 2, 1]),
}


@pytest.mark.parametrize("shape", [(900, 700), (701, 900)])
@pytest.mark.parametrize("name", SPECTRA)
def test_awkward_spectra(rng, name, shape):
    rows, count = with_spectrum(rng, *shape, SPECTRA[name]), 12 if name == "steep" else 22
    assert_leading(fit_leading_of([rows], Settings("none"), count), rows, count)


@pytest.mark.parametrize("spread", [1e-3, 1e-5, 1e-7])
@pytest.mark.parametrize("crowd", [60, 399])
def test_a_crowd_of_eigenvalues_at_the_cut(rng, crowd, spread):
    singular = np.r_[6, np.linspace(1, 1 - spread, crowd), np.linspace(0.5, 0.1, 399 - crowd)]
    model = fit_leading_of([with_spectrum(rng, 440, 400, singular)], Settings("none"), 3)
    assert_close(model.eigenvalues, singular[:3] ** 2 / 439)


@pytest.mark.parametrize("as_sent", [np.asarray, lambda rows: SparseRows.of(sparse.csr_array(rows))])
@pytest.mark.parametrize(
    ("settings", "unit"),
    [(Settings(), 1), (Settings("none", 0), 1e40), (Settings("range"), 1e-40), (Settings("pareto", center=False), 1)],
)
@pytest.mark.parametrize("shape", [(600, 420), (400, 700), (30, 20)])
def test_large_means_constants_and_parts(rng, shape, settings, unit, as_sent):
    rows = counts(rng, *shape)
    rows[:, :3] = np.array([0, 0.1, 0]) + np.outer(rows[:, 5] + rng.normal(size=len(rows)), [0, 0, 1])
    rows[:, 2] += 1e9 * settings.center
    rows *= unit
    model = fit_leading_of([as_sent(part) for part in np.split(rows, [1, 17])], settings, 5)
    whole = assert_leading(model, rows, 5)
    flips = signs(model.components, whole.components[:5])
    assert_close(model.transform(as_sent(rows)) * flips, whole.transform(rows, 5), 1e-4)
    assert_close(model.transform(as_sent(rows[:1])), model.transform(rows[:1]))
    assert not model.components[:, 0].any()


def test_float32_input_has_the_eigenvalues_of_its_own_values(rng):
    rows = counts(rng, 700, 500).astype(np.float32) / 3
    for sent in (rows, rows + 100, SparseRows.of(sparse.csc_array(rows))):
        assert_leading(fit_leading_of([sent], Settings(), 6), as_dense(sent), 6)


def test_a_search_that_does_not_converge_is_an_error(rng, monkeypatch):
    monkeypatch.setattr("pca_core.lanczos._CONVERGED", -1)
    monkeypatch.setattr("pca_core.lanczos._MOST_RESTARTS", 1)
    with pytest.raises(InvalidData, match="did not converge"):
        fit(sparse.csr_array(counts(rng, 500, 400)), n_components=3)


def test_without_centring_it_is_the_svd_of_the_rows(rng):
    for shape in [(50, 6), (6, 50), (6, 6), (5, 6)]:
        rows = rng.normal(size=shape) + 2
        model = fit(rows, scaling="none", center=False)
        assert_close(model.eigenvalues, np.linalg.svdvals(rows) ** 2 / (shape[0] - 1))
        assert_close(model.transform(rows) @ model.transform(rows).T, rows @ rows.T)
        assert_close(model.inverse_transform(model.transform(rows)), rows)
        assert_close(model.correlation(), np.corrcoef(rows.T))
        verify_shapes(model, shape[1], min(shape))
        verify_components(model)


@pytest.mark.parametrize(("name", "count"), [("digits", 5), ("digits", 20), ("Alzheimer's markers", 10), ("bfi", 5)])
@pytest.mark.parametrize("center", [True, False])
def test_a_truncated_model_keeps_the_promise_of_its_limits(name, count, center):
    def make(rows):
        return calibrate(fit(rows, max_components=count, center=center), Sample.of(rows))

    rates = [flag_rate(*pair, 0.95, k=count) for pair in splits(real_tables.load(name), make, 4000)]
    assert 0.03 < np.mean(rates) < 0.07


@pytest.mark.parametrize("scaling", ["standard", "none"])
def test_sparse_rows_are_flagged_as_the_same_rows_dense(rng, scaling):
    rows = counts(rng, 500, 80)
    rows[:400, 7] = 0
    model = fit(rows[:400], scaling=scaling, max_components=5)
    found = []
    for as_sent in (np.asarray, lambda part: SparseRows.of(sparse.csr_array(part))):
        limits = control_limits(calibrate(model, Sample.of(as_sent(rows[:400]))), 4, 0.9, "calibrated")
        found.append(find_outliers(model, as_sent(rows[400:]), 4, limits))
    assert_close(found[1].q, found[0].q)
    assert found[1].causes == found[0].causes != []


@pytest.mark.parametrize("shape", [(2000, 60), (50, 900)])
def test_k_is_chosen_from_what_the_model_holds(rng, shape):
    rows = rng.normal(size=(shape[0], 4)) @ rng.normal(size=(4, shape[1]))
    rows += rng.normal(size=shape) * rng.uniform(0.5, 2, shape[1])
    whole, cut, short = (fit(rows, max_components=count) for count in (None, 8, 3))
    assert cut.spectrum.retained(8) == pytest.approx(whole.spectrum.retained(8))
    answers = quick_answers(cut.spectrum, 0.4)
    assert answers.items() <= quick_answers(whole.spectrum, 0.4).items()
    assert (answers["gavish_donoho"], recommend(short.spectrum).n_components) == (4, 3)
    assert "max_components" in recommend(short.spectrum).reason
    for needs_more in (cut.covariance, lambda: cut.resolve_k(9), lambda: cut.resolve_k(variance=0.99)):
        with pytest.raises(InvalidOption, match="truncated"):
            needs_more()
