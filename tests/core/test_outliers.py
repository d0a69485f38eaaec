import numpy as np
import pytest

import pca_core
from benchmarks.calibration import SPECTRA, gaussian_rows
from benchmarks.calibration import calibrated as fit
from pca_core import InvalidData, InvalidOption
from pca_core.gaussian_rows import leave_out
from pca_core.limits import ControlLimits, control_limits
from pca_core.outliers import MOST_CAUSES, find_outliers
from tests.reference import NAMES, assert_close, load

KINDS = ["calibrated", "gaussian", "textbook"]


def check(model, rows, k, confidence=0.99, kind="calibrated"):
    return find_outliers(model, rows, k, control_limits(model, k, confidence, kind))


def sensors(n, p=20):
    random = np.random.default_rng(0)
    return random.normal(size=(n, 3)) @ random.normal(size=(3, p)) + 0.3 * random.normal(size=(n, p))


@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize("name", NAMES)
def test_textbook_limits_agree_with_r(name, scaling):
    data = load(name)
    expected = data.expected[scaling]["outliers"]
    model = fit(data.rows, scaling=scaling)
    limits = control_limits(model, expected["k"], 0.95, "textbook")
    found = find_outliers(model, data.rows, expected["k"], limits)
    assert_close(found.t2[:5], expected["t2"])
    assert_close(found.q[:5], expected["q"])
    t2 = expected["t2_limits"]["f_new_row"]
    q = expected["q_limits"]["jackson_mudholkar" if expected["h0"] > 0 else "box"]
    assert_close(limits.t2, t2["value"])
    assert_close(limits.q, q["value"])
    positions = np.delete(np.arange(data.expected["rows"]["total"]), data.expected["rows"]["dropped"])
    assert set(positions[found.is_outlier]) == {*t2["rows_above"], *q["rows_above"]}


@pytest.mark.parametrize("k", [1, 3, 7])
def test_leaving_a_row_out_equals_refitting(k):
    diagonal = np.array([900, 50, 9, 8.9, 3, 1, 0.5, 1e-3])
    direction = np.random.default_rng(0).normal(size=12)
    squares = (direction**2 / np.sum(direction**2))[:8]
    row = np.sqrt(diagonal * squares)
    values, vectors = np.linalg.eigh(np.diag(diagonal) - np.outer(row, row))
    scores = row @ vectors
    t2, q = leave_out(squares[None], diagonal, k)
    assert t2[0] == pytest.approx(np.sum(scores[-k:] ** 2 / values[-k:]), rel=1e-3)
    assert q[0] == pytest.approx(np.sum(scores[:-k] ** 2), rel=1e-3)


@pytest.mark.parametrize(("spectrum", "scaling"), list(zip(SPECTRA, ["standard", "none", "range"], strict=True)))
@pytest.mark.parametrize(("n", "p", "fits"), [(10, 5, 60), (100, 50, 6), (2000, 20, 1), (60, 400, 6)])
def test_gaussian_limits_flag_about_the_promised_share(n, p, fits, spectrum, scaling):
    random = np.random.default_rng(0)
    rates = []
    for _ in range(fits):
        rows = gaussian_rows(random, n + 6000 // fits, p, spectrum)
        model = pca_core.fit(rows[:n], scaling=scaling)
        choices = (2, model.resolve_k(variance=0.95), model.rank)
        rates.append([check(model, rows[n:], k, 0.95, "gaussian").is_outlier.mean() for k in choices])
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.05, atol=0.03)


@pytest.mark.parametrize("kind", ["calibrated", "gaussian"])
def test_limits_hold_at_768_features(kind):
    rows = gaussian_rows(np.random.default_rng(0), 1536 + 2000, 768, "decaying")
    model = fit(rows[:1536])
    assert 0.02 < check(model, rows[1536:], model.resolve_k(variance=0.95), 0.95, kind).is_outlier.mean() < 0.08


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "p"), [(2, 1), (2, 3), (3, 2), (3, 9), (4, 3), (40, 4)])
def test_limits_are_finite_and_rise_with_confidence(n, p, kind):
    model = fit(sensors(n, p))
    for k in range(1, model.rank + 1):
        limits = [control_limits(model, k, level, kind) for level in (1e-20, 0.5, 0.99, 1 - 2**-53)]
        assert all((each.q is None) == (k == p) for each in limits)
        values = np.array([(each.t2, each.q or 0) for each in limits])
        assert np.isfinite(values).all()
        assert (values >= 0).all()
        assert (np.diff(values, axis=0) >= 0).all()


def test_a_row_off_the_line_is_flagged_by_q():
    random = np.random.default_rng(0)
    model = fit(random.normal(size=(100, 1)) + 0.05 * random.normal(size=(100, 2)))
    limits = control_limits(model, 1, 0.99, "calibrated")
    found = find_outliers(model, [[1, -1], [1, 1]], 1, limits)
    assert found.is_outlier.tolist() == [True, False]
    assert found.t2[0] < limits.t2
    assert sorted(found.causes[0]) == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scaling", ["standard", "none"])
@pytest.mark.parametrize(("offset", "nudge"), [(0, 1e-5), (1e9, 1e-4)])
@pytest.mark.parametrize(("n", "p"), [(200, 5), (12, 30)])
def test_without_residual_variance_only_rounding_is_allowed(n, p, offset, nudge, scaling, kind):
    random = np.random.default_rng(0)
    rows = random.normal(size=(n + 500, 2)) @ random.normal(size=(2, p)) + offset
    model = fit(rows[:n], scaling=scaling)
    limits = control_limits(model, 2, 0.99, kind)
    assert find_outliers(model, rows[n:], 2, limits).q.max() < limits.q
    rows[n:, 3] += nudge
    assert find_outliers(model, rows[n:], 2, limits).q.min() > limits.q


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("constant", [0, 0.1, 1e9])
def test_a_shift_in_a_constant_feature_is_flagged(constant, k):
    model = fit(np.insert(sensors(200), 4, constant, axis=1))
    rows = model.mean + np.outer([0, 1e-3, 50], np.arange(21) == 4)
    found = check(model, rows, k)
    assert found.is_outlier.tolist() == [False, True, True]
    assert found.causes == [[4], [4]]


@pytest.mark.parametrize("k", [3, 20])
def test_the_faulty_sensors_are_named(k):
    rows = sensors(520)
    model = fit(rows[:500])
    assert check(model, rows[500:] + 10 * np.eye(20), k).causes == [[sensor] for sensor in range(20)]
    rows[500, [7, 2]] += [12, -8]
    assert check(model, rows[500:501], k).causes[0][:2] == [7, 2]


@pytest.mark.parametrize("k", [3, 20])
def test_a_row_does_not_depend_on_its_neighbours(k):
    rows = sensors(8000) * 2
    model = fit(rows[:300] / 2)
    together, alone = check(model, rows, k), check(model, rows[-50:], k)
    assert_close(together.t2[-50:], alone.t2)
    assert_close(together.q[-50:], alone.q)
    assert together.causes[-len(alone.causes) :] == alone.causes
    assert len(together.causes) == together.is_outlier.sum()
    assert all(1 <= len(causes) <= MOST_CAUSES for causes in together.causes)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("factor", "options"), [(1, {"whiten": True}), (1, {"ddof": 0}), (1e100, {}), (1e-100, {})])
def test_conventions_and_units_change_nothing(factor, options, kind):
    rows = sensors(400)
    plain, other = fit(rows[:100], scaling="none"), fit(rows[:100] * factor, scaling="none", **options)
    expected, found = check(plain, rows, 3, 0.9, kind), check(other, rows * factor, 3, 0.9, kind)
    assert_close(found.q / factor**2, expected.q)
    assert_close(found.t2 * plain.divisor / other.divisor, expected.t2)
    if kind != "textbook" or "ddof" not in options:  # the textbook's formulas take no notice of ddof
        assert found.causes == expected.causes


def test_a_tiny_residual_keeps_its_digits():
    model = fit(sensors(100))
    row = model.mean + model.scale * (5 * model.components[0] + 1e-7 * model.components[9])
    assert check(model, [row], 3).q[0] == pytest.approx(1e-14, rel=1e-6, abs=0)


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("value", [1e200, np.inf, np.nan])
def test_overflow_is_refused(value, k):
    with pytest.raises(InvalidData, match="not finite"):
        find_outliers(fit(sensors(100)), np.full((1, 20), value), k, ControlLimits(1, 1))


@pytest.mark.parametrize(
    ("k", "confidence", "kind", "message"),
    [
        (2, 95, "textbook", r"give 0\.95"),
        (2, 1, "textbook", "between"),
        (21, 0.9, "textbook", "rank"),
        (2, 0.9, "x", "one of"),
    ],
)
def test_bad_options_are_named(k, confidence, kind, message):
    with pytest.raises(InvalidOption, match=message):
        control_limits(fit(sensors(100)), k, confidence, kind)
