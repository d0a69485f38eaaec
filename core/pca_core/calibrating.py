"""Giving a model its quantiles: from its rows, and from the earlier models that hold the rows no longer at hand."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pca_core.arrays import Array
from pca_core.calibration import TAILS, Calibration, mix
from pca_core.held_out import average_row, measure
from pca_core.interruption import checkpoint
from pca_core.model import Model
from pca_core.moments import Moments
from pca_core.sampling import Sample

FEWEST_ROWS = 10  # fewer say less about their tails than the Gaussian law does

_MASSES = -np.diff([1, *np.sqrt(TAILS[1:] * TAILS[:-1]), 0])  # the share of rows that each quantile stands for
_NEWTON_STEPS = 8
_MOST_STRETCH = 4  # a table that is nearly flat has too little shape to bear more
_INFLATION = (1e-6, 10)  # beyond these, the scale that suits a tail hardly changes


def calibrate(model: Model, sample: Sample | None, parts: Iterable[tuple[Model, Moments]] = ()) -> Model:
    """The model with quantiles, if its rows are enough and most of them are accounted for.

    `sample` is of the rows that are at hand. `parts` are the earlier models that hold the others, each with its moments
    in this model's order of columns.
    """
    if model.n_samples < FEWEST_ROWS:
        return model
    samples, tall = [sample] if sample else [], []
    for part, moments in parts:
        if part.calibration and moments.is_wide:  # its quantiles say little of the directions that other rows add
            rows = (moments.centred_rows() + moments.mean)[:, : model.n_features]
            samples.append(Sample.of(rows, first_row=sum(each.drawn_from for each in samples)))
        elif part.calibration:
            tall.append((part.calibration, part, moments))
    count = sum(each.drawn_from for each in samples)
    calibration = measure(model, Sample.joined(samples)) if samples else None
    for its_own, part, moments in tall:
        checkpoint()
        carried, count = _carry(its_own, part, moments, model), count + part.n_samples
        calibration = mix(calibration, carried, part.n_samples / count) if calibration else carried
    return replace(model, calibration=calibration) if 2 * count >= model.n_samples else model


@np.errstate(all="ignore")
def _carry(calibration: Calibration, part: Model, moments: Moments, whole: Model) -> Calibration:
    """A part's rows keep the shape of their tails. Their size in the whole follows from the part's moments."""
    *averages, variation = average_row(part, part.moments)
    sizes = _size_of_tails(calibration.quantiles, *averages)
    # Past its own rank, the part's last k stands in. Its last Q is nothing, and T² may have to do.
    nearest = np.minimum(np.arange(whole.rank), part.rank - 1)
    with_q = int(np.count_nonzero(sizes[1]))
    source = (np.array([[0], [min(with_q, 1)]]), np.array([nearest, np.minimum(nearest, max(with_q - 1, 0))]))
    *averages, new_variation = average_row(whole, moments)
    quantiles = _stretched(calibration.quantiles[source], (1 + new_variation) / (1 + variation[source]))
    growth = np.nan_to_num(_size_of_tails(quantiles, *averages) / sizes[source], posinf=0)
    return Calibration(
        quantiles * growth[..., None],
        np.where(growth[1] > 0, calibration.overlap[source[1][1]], 1),
        calibration.n_rows,
        calibration.lone_share * part.n_samples / whole.n_samples,
    )


def _stretched(quantiles: Array, factor: Array) -> Array:
    """With their mean square over their squared mean grown by this factor, as a power does to a log-normal law.

    That is called for where the whole leaves one of a part's strong directions in Q.
    """
    relative = np.nan_to_num(quantiles / (quantiles @ _MASSES)[..., None])
    power = np.sqrt(1 + np.log(np.maximum(factor, 1)) / np.log(relative**2 @ _MASSES))
    return np.asarray(relative ** np.clip(np.nan_to_num(power), 1, _MOST_STRETCH)[..., None])


def _size_of_tails(quantiles: Array, fitted: Array, held_out: Array) -> Array:
    """What to multiply held-out quantiles by, for the same rows to have the mean distances `fitted` once fitted.

    A fit pulls far rows in the most. One held out at y times the average distance keeps 1 / (1 + c y) of it.
    """
    inflation = np.clip(np.nan_to_num(held_out / fitted - 1), *_INFLATION)
    means = quantiles @ _MASSES
    pulls, size = inflation[..., None] * quantiles / means[..., None], np.ones_like(means)
    for _ in range(_NEWTON_STEPS):
        kept = 1 / (1 + size[..., None] * pulls)
        size += (kept @ _MASSES - 1 / (1 + inflation)) / ((pulls * kept**2) @ _MASSES)
    return np.asarray(np.nan_to_num(held_out * size / means, posinf=0))
