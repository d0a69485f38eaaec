import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA

from benchmarks import real_tables
from pca_core import InvalidOption, Spectrum, fit
from pca_core.rules import METHODS, NotApplicable, choose_k, quick_answers, recommend
from pca_core.rules.parallel import thresholds
from pca_core.truncation import truncate
from tests.reference import NAMES, assert_close, load


def planted(n, p, rank, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    directions = np.linalg.qr(random.normal(size=(p, rank)))[0].T
    return random.normal(size=(n, rank)) @ directions * np.sqrt(p) + noise * random.normal(size=(n, p))


def answers(rows, scaling="none"):
    spectrum = fit(rows, scaling=scaling).spectrum
    return quick_answers(spectrum) | {"parallel": choose_k(spectrum, "parallel")}


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize("name", NAMES)
def test_quick_rules_agree_with_r(name, scaling):
    data = load(name)
    expected = data.expected[scaling]["choose_k"]
    spectrum = fit(data.rows, scaling=scaling).spectrum
    for variance, k in expected["cumulative_variance"].items():
        assert choose_k(spectrum, variance=float(variance)) == k
    assert choose_k(spectrum, "broken_stick") == expected["broken_stick"]["k"]
    if scaling == "standard":
        assert choose_k(spectrum, "kaiser") == expected["kaiser"]


@pytest.mark.parametrize("name", NAMES)
def test_parallel_analysis_agrees_with_r(name):
    data = load(name)
    expected = data.expected["standard"]["choose_k"]["parallel_analysis"]
    assert expected["k_at_99"] <= choose_k(fit(data.rows).spectrum, "parallel") <= expected["k_at_90"]
    ours = thresholds(len(data.rows), np.ones(data.rows.shape[1]))
    assert_close(ours[: len(expected["thresholds"])], expected["thresholds"], 0.02)


def test_parallel_analysis_matches_shuffling_unscaled_columns():
    random = np.random.default_rng(0)
    rows = random.normal(size=(40, 6)) * [3, 2, 2, 1, 1, 0.1]
    shuffled = [np.linalg.eigvalsh(np.cov(random.permuted(rows, axis=0).T))[::-1] for _ in range(2000)]
    expected = np.quantile(shuffled, 0.95, axis=0)
    np.testing.assert_allclose(thresholds(40, rows.var(axis=0, ddof=1)), expected, rtol=0.02)


def test_parallel_analysis_needs_no_rows():
    spectrum = Spectrum(np.array([1.001, 1, 0.999]), 10**12, np.ones(3))
    assert choose_k(spectrum, "parallel") == 1


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize(("n", "p"), [(500, 30), (40, 300), (1200, 400)])
def test_planted_rank_is_recovered(n, p, scaling):
    found = answers(planted(n, p, 4), scaling)
    methods = ["elbow", "parallel", "gavish_donoho", *["mle"] * (n > p)]
    assert {method: found[method] for method in methods} == dict.fromkeys(methods, 4)


def test_pure_noise_has_no_components():
    found = answers(np.random.default_rng(0).normal(size=(400, 20)), "standard")
    assert found["broken_stick"] == found["gavish_donoho"] == found["parallel"] == 0


@pytest.mark.parametrize(("n", "cut"), [(102, 2.858), (10**7, np.sqrt(2))])
def test_gavish_donoho_cuts_at_the_published_multiple_of_the_median(n, cut):
    singular = np.array([cut * 1.003, cut * 0.999, *np.ones(99)])
    assert choose_k(Spectrum(singular**2, n, np.ones(101)), "gavish_donoho") == 1


@pytest.mark.parametrize("seed", range(20))
def test_mle_agrees_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    p = 70 if seed == 0 else random.integers(2, 25)
    rows = random.normal(size=(p + random.integers(1, 200), p)) * (1 + 3 * random.random(p) ** 4)
    expected = PCA("mle", svd_solver="full").fit(rows).n_components_
    with_equal_noise = replace(fit(rows, scaling="none").spectrum, components=None)
    assert choose_k(with_equal_noise, "mle") == expected


@pytest.mark.parametrize(("eigenvalues", "k"), [([9, 9, 1, 1, 1, 1], 2), ([9, 5, 5, 5, 1, 1], 4), ([2, 2, 2], 0)])
def test_mle_survives_ties(eigenvalues, k):
    values = np.array(eigenvalues, float)
    assert choose_k(Spectrum(values, 500, values), "mle") == k


@pytest.mark.parametrize("factor", [1e3, 1e100, 1e-100])
def test_units_change_no_answer(factor):
    rows = planted(80, 8, 2)
    assert answers(rows * factor) == answers(rows)


def test_constant_columns_change_no_answer():
    rows = planted(80, 8, 2)
    assert answers(np.hstack([rows, np.full((80, 9), 0.1)])) == answers(rows)


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize("factor", [1, 0.1, 1e3])
def test_equal_eigenvalues_favour_no_component(scaling, factor):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    nothing = dict.fromkeys(["kaiser", "broken_stick", "gavish_donoho", "mle", "parallel"], 0)
    for axes in (np.eye(3), rotation):
        assert answers(np.vstack([axes, -axes]) * factor, scaling) == {"variance": 3} | nothing


@pytest.mark.parametrize(("n", "p", "rank"), [(2, 1, 1), (2, 5, 1), (9, 1, 1), (30, 6, 1), (5, 40, 4)])
def test_degenerate_shapes_stay_within_the_rank(n, p, rank):
    assert all(0 <= k <= rank for k in answers(planted(n, p, rank, noise=0)).values())


def test_noiseless_data_gives_its_rank():
    found = answers(planted(100, 10, 3, noise=0))
    assert found["mle"] == found["gavish_donoho"] == 3


def test_bare_eigenvalues_get_the_rules_that_need_no_rows():
    spectrum = Spectrum.of([0.5, 6, 0, 3, 0.5])
    assert quick_answers(spectrum, 0.9) == {"variance": 2, "elbow": 2, "kaiser": 2, "broken_stick": 2}
    for method in ("gavish_donoho", "mle", "parallel"):
        with pytest.raises(NotApplicable, match="bare eigenvalues"):
            choose_k(spectrum, method)


@pytest.mark.parametrize("eigenvalues", [[1], [2, 1], [0.3, 0.2, 0.1], [10, 9, 1]])
def test_no_elbow_without_a_point_below_the_line(eigenvalues):
    with pytest.raises(NotApplicable, match="no elbow"):
        choose_k(Spectrum.of(eigenvalues), "elbow")


def test_mle_refuses_wide_data():
    with pytest.raises(NotApplicable, match="5 rows and 40 features"):
        choose_k(fit(planted(5, 40, 2)).spectrum, "mle")


def test_cv_takes_the_first_of_the_lowest_errors():
    spectrum = Spectrum.of([4, 3, 2, 1])
    assert choose_k(replace(spectrum, cv_rmse=np.array([3, 1 + 1e-12, 1, 2])), "cv") == 2
    with pytest.raises(NotApplicable, match="target"):
        choose_k(spectrum, "cv")


def test_bad_options_are_named():
    with pytest.raises(InvalidOption, match=", ".join(METHODS)):
        choose_k(Spectrum.of([2, 1]), "scree")
    with pytest.raises(InvalidOption, match=r"give 0\.95"):
        quick_answers(Spectrum.of([2, 1]), 95)


def test_quick_rules_do_not_load_scipy():
    program = (
        "import sys, numpy, pca_core, pca_core.outliers, pca_core.rules;"
        "pca_core.rules.quick_answers(pca_core.fit(numpy.random.rand(20, 4)).spectrum);"
        "sys.exit('scipy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize(("n", "p"), [(800, 36), (20_000, 20), (1200, 400), (100, 80), (40, 300)])
@pytest.mark.parametrize("rank", [0, 4])
def test_unequal_noise_hides_no_rank_and_adds_none(rng, n, p, rank, scaling):
    rows = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p)) + rng.normal(size=(n, p)) * rng.uniform(0.2, 2, p)
    spectrum = fit(rows, scaling=scaling).spectrum
    assert choose_k(spectrum, "gavish_donoho") == rank
    assert recommend(spectrum).n_components == max(rank, 1)
    assert n <= p or rank <= choose_k(spectrum, "mle") <= max(rank, 1)


@pytest.mark.parametrize("name", ["bfi", "breast cancer", "digits", "cell images", "colleges"])
def test_mle_does_not_keep_nearly_everything_of_real_tables(name):
    model = fit(real_tables.load(name))
    assert 1 < choose_k(model.spectrum, "mle") < 0.6 * model.rank


@pytest.mark.parametrize("size", [12, 30, 50, 100])
@pytest.mark.parametrize("spare", [-1, 0, 1, 5])
def test_nearly_square_tables_show_no_more_than_they_hold(rng, size, spare):
    noise = rng.normal(size=(size + spare, size))
    assert recommend(fit(noise).spectrum).n_components == 1
    if size > 12:
        spectrum = fit(rng.normal(size=(len(noise), 3)) @ rng.normal(size=(3, size)) + noise / 2).spectrum
        assert recommend(spectrum).n_components == 3
        assert spare < 1 or choose_k(spectrum, "mle") in (3, 4)


def test_narrow_tables_may_be_mostly_structure(rng):
    assert recommend(fit(planted(500, 10, 6, noise=0)).spectrum).n_components == 6
    assert recommend(fit(planted(500, 30, 20, noise=0)).spectrum).n_components == 20
    assert recommend(fit(planted(500, 10, 6, noise=0.1)).spectrum).n_components == 6
    rows = rng.normal(size=(500, 6))
    assert choose_k(fit(np.hstack([rows, rows[:, :2]])).spectrum, "mle") <= 2


@pytest.mark.parametrize("share", [0.25, 0.5, 0.7, 0.9])
@pytest.mark.parametrize(("n", "p", "rank"), [(100, 2000, 0), (200, 200, 0), (500, 100, 3), (150, 400, 8)])
def test_truncating_does_not_turn_noise_into_structure(n, p, rank, share):
    model = fit(planted(n, p, rank))
    assert choose_k(truncate(model, int(share * model.rank)).spectrum, "gavish_donoho") == rank
