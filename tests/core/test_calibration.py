"""Limits from the fitted rows' own held-out distances."""

import numpy as np
import pytest

from benchmarks import real_tables
from benchmarks.calibration import TABLES, calibrated, flag_rate, gaussian_rows, grown, merged, process_rate, splits
from pca_core import fit
from pca_core.calibrating import calibrate
from pca_core.calibration import TAILS, mix, summarise
from pca_core.held_out import held_out_distances
from pca_core.limits import control_limits
from pca_core.outliers import distances
from pca_core.sampling import Sample, gathered


def rates(name, make, held_out):
    pairs = splits(real_tables.load(name), make, held_out)
    return np.mean([[flag_rate(*pair, confidence) for confidence in (0.99, 0.95)] for pair in pairs], axis=0)


@pytest.mark.parametrize("name", TABLES)
def test_real_rows_are_flagged_as_often_as_promised(name):
    rare, common = rates(name, calibrated, 12_000)
    assert 0.004 <= rare <= 0.015
    assert 0.03 <= common <= 0.07


@pytest.mark.parametrize("make", [merged, grown])
@pytest.mark.parametrize("name", ["bfi", "cell images"])
def test_the_promise_outlives_merging_and_growing(name, make):
    rare, common = rates(name, make, 5000)
    assert 0.004 <= rare <= 0.015
    assert 0.03 <= common <= 0.07


@pytest.mark.parametrize("make", [merged, grown])
def test_wide_parts_give_the_limits_of_one_fit(rng, make):
    rows = gaussian_rows(rng, 240, 300, "decaying") * rng.lognormal(0, 0.3, (240, 1)) + 1000
    np.testing.assert_allclose(make(rows).calibration.quantiles, calibrated(rows).calibration.quantiles, rtol=0.02)


def test_a_later_run_of_a_process_is_flagged_no_more_often_than_promised():
    assert 0.005 < process_rate(500, 20, 3, 0.9, 0, fits=20) < 0.015
    assert process_rate(1000, 20, 5, 0.97, 0.95, fits=5) < 0.015


@pytest.mark.parametrize(("n", "p"), [(20, 10), (60, 400)])
def test_too_few_rows_for_the_confidence_err_on_the_wide_side(rng, n, p):
    tables = [gaussian_rows(rng, n + 500, p, "decaying") * rng.lognormal(0, 0.3, (n + 500, 1)) for _ in range(8)]
    assert np.mean([flag_rate(calibrated(rows[:n]), rows[n:], 0.999) for rows in tables]) < 0.003


@pytest.mark.parametrize("shape", [(40, 6), (9, 30)])
def test_held_out_distances_are_close_to_those_of_refitting(rng, shape):
    rows = rng.normal(size=shape) * np.geomspace(8, 1, shape[1])
    model = fit(rows, scaling="none")
    refits = [fit(np.delete(rows, row, axis=0), scaling="none") for row in range(len(rows))]
    for k in (1, 3, model.rank):
        expected = np.hstack([distances(m, row[None], min(k, m.rank)) for m, row in zip(refits, rows, strict=True)])
        errors = np.abs(held_out_distances(model, rows, k) - expected)
        assert (np.median(errors, axis=1) <= 0.05 * np.median(expected, axis=1)).all()


def test_a_row_that_alone_varies_a_feature_does_not_widen_the_limits(rng):
    rows = rng.normal(size=(1000, 6))
    spiked = np.column_stack([rows, np.arange(1000) == 7])
    plain, limits = (control_limits(calibrated(x), x.shape[1], 0.999, "calibrated") for x in (rows, spiked))
    assert limits.t2 < 1.5 * plain.t2


def test_constants_are_not_watched_where_healthy_rows_often_move_one(rng):
    rows = np.column_stack([rng.normal(size=(200, 6)), np.eye(200, 8), np.zeros(200)])
    assert not control_limits(calibrated(rows), 3, 0.99, "calibrated").watch_constants


def test_a_sample_is_bounded_and_the_same_however_the_rows_are_batched():
    rows, samples = np.arange(300_000.0).reshape(-1, 3), []
    for start in range(0, len(rows), 777):
        samples = gathered([*samples, Sample.of(rows[start : start + 777], start)])
        assert sum(len(each.rows) for each in samples) < 12_000
    whole = Sample.of(rows)
    assert (Sample.joined(samples).rows == whole.rows).all()
    assert np.histogram(whole.places, 10)[0] == pytest.approx(len(whole.rows) / 10, rel=0.05)


def test_mixing_quantiles_equals_pooling_the_rows(rng):
    first, second = rng.chisquare(3, (2, 2, 3000)), 4 * rng.chisquare(9, (2, 2, 1000))
    mixed = mix(summarise(first, 0), summarise(second, 0), 0.25)
    pooled = summarise(np.concatenate([first, second], axis=2), 0)
    common = (TAILS < 0.2) & (TAILS > 0.003)
    np.testing.assert_allclose(mixed.quantiles[..., common], pooled.quantiles[..., common], rtol=0.05)


def test_a_model_without_quantiles_has_gaussian_limits(rng):
    rows = rng.normal(size=(300, 4))
    base, few = fit(rows[:280]), Sample.of(rows[280:])
    for model in (base, calibrated(rows[:9]), calibrate(fit(rows), few, [(base, base.moments)])):
        assert control_limits(model, 2, 0.99, "calibrated") == control_limits(model, 2, 0.99, "gaussian")


def tied_tables(rng):
    bfi = real_tables.load("bfi")
    yield np.eye(40)[rng.integers(40, size=2000)]
    yield fit(bfi[:1200]).transform(bfi[:2400])
    yield np.tile(np.indices([2] * 5).reshape(5, -1).T, (20, 1)) + 1e-3 * rng.normal(size=(640, 5))


@pytest.mark.parametrize("k", [1, 2, None])
def test_tied_eigenvalues_do_not_narrow_the_limits(rng, k):
    for rows in tied_tables(rng):
        fitted, new = np.split(rows, 2)
        assert flag_rate(calibrated(fitted), new, k=k) < 0.03


@pytest.mark.parametrize("shape", [(150, 200), (150, 60)])
@pytest.mark.parametrize("copies", [2, 3])
def test_a_row_is_held_out_with_its_copies(rng, shape, copies):
    rows = gaussian_rows(rng, shape[0] + 3000, shape[1], "decaying")
    assert 0.02 < flag_rate(calibrated(np.tile(rows[: shape[0]], (copies, 1))), rows[shape[0] :], 0.95) < 0.09


def test_parts_with_different_means_merge(rng):
    rates = []
    for _ in range(6):
        rows = rng.normal(size=(2, 3000, 3)) @ rng.normal(size=(3, 10)) + rng.normal(size=(2, 3000, 10)) / 2
        rows[1] += 3 * rng.normal(size=10)
        model = merged(np.vstack(rows[:, :1000]), 2)
        rates.append([flag_rate(model, np.vstack(rows[:, 1000:]), k=k) for k in (1, 2, 3, 4, 9)])
    assert np.mean(rates, axis=0).max() < 0.015
