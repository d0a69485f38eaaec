"""The T² and Q of a model's own rows, each as if it had been held out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import EPSILON, Array
from pca_core.calibration import Calibration, summarise
from pca_core.interruption import checkpoint
from pca_core.leave_one_out import Floats, LeaveOneOut
from pca_core.model import Model
from pca_core.moments import Moments
from pca_core.sampling import Sample
from pca_core.serial import serial_growth
from pca_core.sparse import Rows, SparseRows
from pca_core.unseen import unseen_eigenvalues

# Down to this share of the largest eigenvalue, float32 leaves a score four digits. It halves the work.
_SINGLE_PRECISION = 1e-6
# More anchors cost little beside the scores when there are many components.
_FEWEST_ANCHORS, _MOST_ANCHORS, _COMPONENTS_PER_ANCHOR = 8, 32, 24
_MOST_COPIES = 4
_NEARLY_ALL, _HAIR = 0.95, 1e-3
_LONE = 1e-5  # a row within this of all a feature's variance is the only one to vary it
# A block stays in the cache, unless it would have too few rows to repay a step for each k.
_BLOCK_CELLS, _ENOUGH_ROWS, _MOST_BLOCK_CELLS = 1 << 17, 512, 1 << 21


def held_out_distances(model: Model, rows: Array, k: int) -> Array:
    """(2, n): the T² and Q of rows that the model was fitted to, each against the model of the others."""
    return np.asarray(np.hstack([distances[:, k - 1] for _, distances, _ in _blocks(model, rows)]) * _units(model))


def measure(model: Model, sample: Sample) -> Calibration:
    scores, distances, is_lone = (np.concatenate(each, -1) for each in zip(*_blocks(model, sample.rows), strict=True))
    if 0 < 2 * np.count_nonzero(is_lone) < len(is_lone):
        distances = distances[..., ~is_lone]
    calibration = summarise(distances, float(is_lone.mean()))
    growth = serial_growth(scores, sample.places, model.spectrum, model.n_samples)
    return replace(calibration, quantiles=calibration.quantiles * (_units(model) * growth)[..., None])


def average_row(model: Model, moments: Moments) -> tuple[Array, Array, Array]:
    """Of some of the model's rows, (2, rank) each for T² and Q.

    Their means; the distances of such an average row, held out; and, were the rows Gaussian, their squared
    coefficients of variation.
    """
    if moments is model.moments:
        covariance, gaps = np.diag(model.spectrum.ratios * model.divisor / model.n_samples), np.zeros(model.rank)
    else:
        directions = np.pad(model.components / model.scale, ((0, 0), (0, model.has_target))).T
        directions /= np.sqrt(model.spectrum.total)
        covariance = directions.T @ moments.products(directions) / moments.count
        gaps = (model.moments.gap_to(moments) if model.settings.center else moments.mean) @ directions
    ratios = model.spectrum.ratios
    squares = np.maximum(covariance.diagonal(), 0) + gaps**2
    covariances = 2 * covariance * (covariance + 2 * np.outer(gaps, gaps))  # of the squared scores

    def leading(matrix: Array) -> Array:
        return np.asarray(np.cumsum(2 * np.tril(matrix).sum(axis=1) - matrix.diagonal()))

    means = np.array([np.cumsum(squares / ratios), np.append(np.cumsum(squares[:0:-1])[::-1], 0)])
    variances = [
        leading(covariances / ratios / ratios[:, None]),
        np.append(leading(covariances[:0:-1, :0:-1])[::-1], 0),
    ]
    shares = squares / ratios * _share_of_square(model)
    held_out = _leave_one_out(model, ratios, np.float64).distances(shares[:, None])[..., 0] * _units(model)
    variation = np.maximum(np.nan_to_num(variances / means**2) - 2 / moments.count, 0)  # less what chance adds
    return means * np.array([[1], [model.spectrum.total]]), np.asarray(held_out, np.float64), variation


def _blocks(model: Model, rows: Rows) -> Iterator[tuple[Floats, Floats, NDArray[np.bool]]]:
    """For m rows at a time: (rank, m) whitened scores, (2, rank, m) distances, and which rows are lone."""
    ratios, (unseen, unseen_weights) = model.spectrum.ratios, unseen_eigenvalues(model.spectrum)
    dtype = np.float32 if ratios[-1] > _SINGLE_PRECISION * ratios[0] and not model.is_truncated else np.float64
    leave_one_out = _leave_one_out(model, np.append(ratios, unseen), dtype)
    all_copies, done = _copies(rows), 0
    for scores, lengths, rescaled, is_lone in _scored(model, rows, dtype):
        checkpoint()
        shares, copies = np.square(scores), all_copies[done : (done := done + len(lengths))]
        weights = _weights_of_copies(copies, shares, model.n_samples)
        shares *= weights
        if len(unseen):
            # A row's residual is spread over the unseen components, as far as its leverage of at most 1 allows.
            residuals = np.maximum(lengths * weights - ratios @ shares, 0)
            more = (unseen_weights / unseen)[:, None] * residuals
            placed = np.minimum(np.maximum(1 - shares.sum(axis=0), 0) / np.maximum(more.sum(axis=0), EPSILON), 1)
            distances = leave_one_out.distances(np.vstack([shares, more * placed]))[:, : model.rank]
            distances[1] += residuals * (1 - placed)
        else:
            distances = leave_one_out.distances(shares)
        distances /= weights
        # The row would have had no part in the scales either, and would be so much longer.
        longer = np.divide(rescaled, lengths, out=np.ones_like(lengths), where=lengths > 0) * (1 - 1 / model.divisor)
        distances[1] *= longer**model.settings.scale_power
        yield scores, distances, is_lone


def _scored(
    model: Model, rows: Rows, dtype: type[np.floating]
) -> Iterator[tuple[Floats, Floats, Floats, NDArray[np.bool]]]:
    """Whitened scores, squared lengths, those with the row out of the scales, and which rows are lone."""
    # In these units, the square of a cell is its row's share of the feature's sum of squares.
    unit = np.sqrt(_share_of_square(model)) / np.where(model.deviations > 0, model.deviations, np.inf)
    spreads = model.deviations / model.scale / np.sqrt(model.spectrum.total)
    variances = (spreads**2).astype(dtype)
    if isinstance(rows, SparseRows):

        def total(term: Callable[[Array, Any], Any]) -> Array:
            return rows.sum_cells(lambda values, at: term(((values - model.mean[at]) * unit[at]) ** 2, variances[at]))

        scores = model.projection(model.rank).of(rows) * np.sqrt(_share_of_square(model) / model.eigenvalues)
        lengths, rescaled = total(np.multiply), total(lambda shares, weights: _without_row(shares) * weights)
        yield scores.T, lengths, rescaled, total(lambda shares, _: shares > 1 - _LONE) > 0
        return
    whitening = np.multiply(model.components, spreads, out=np.empty(model.components.shape, dtype))
    whitening /= np.sqrt(model.spectrum.ratios[:, None]).astype(dtype)
    step = max(_BLOCK_CELLS // model.n_features, min(_ENOUGH_ROWS, _MOST_BLOCK_CELLS // model.n_features), 1)
    for start in range(0, len(rows), step):
        centred = rows[start : start + step, : model.n_features] - model.mean
        cells = np.multiply(centred, unit, out=np.empty(centred.shape, dtype))
        scores = whitening @ cells.T
        shares = np.square(cells, out=cells)
        lengths = shares @ variances
        rescaled = _without_row(shares) @ variances if model.settings.scale_power else lengths
        yield scores, lengths, rescaled, shares.max(axis=1) > 1 - _LONE


def _without_row(shares: Floats) -> Floats:
    """A cell's square over the other rows' sum of squares. A lone cell has none to go by, and stays as it is."""
    rest = 1 - shares
    rest[rest < _LONE] = 1
    return np.divide(shares, rest, out=rest)


def _share_of_square(model: Model) -> float:
    """What leaving a row out takes from a sum of squares, for each unit of its standardised square."""
    return model.n_samples / model.degrees / model.divisor


def _units(model: Model) -> Array:
    """(2, 1). A new row has no part in the mean, so it lies further from it."""
    sizes = np.array([[model.divisor - 1], [model.divisor * model.spectrum.total]], np.float64)
    return sizes * (model.n_samples / model.degrees)


def _leave_one_out(model: Model, ratios: Array, dtype: type[np.floating]) -> LeaveOneOut:
    rank = model.rank
    count = min(max(_FEWEST_ANCHORS, rank // _COMPONENTS_PER_ANCHOR), _MOST_ANCHORS)
    # Closer together at both ends, where one component more changes most.
    spaced = np.rint(rank * np.sin(np.linspace(0, np.pi / 2, count + 2)) ** 2).astype(int).tolist()
    usual = (model.resolve_k(), model.spectrum.usual_k)
    anchors = sorted({k for k in (*spaced, *usual, len(ratios) - 1) if 0 < k < len(ratios)})
    spans_features = rank == np.count_nonzero(model.deviations)
    return LeaveOneOut(
        ratios, anchors, np.pad(_least_kept(model), (0, len(ratios) - rank)), spans_features=spans_features, dtype=dtype
    )


def _least_kept(model: Model) -> Array:
    """(rank,): the least share of its variance that each component can be expected to show in new rows.

    Chance can have lifted it only above the eigenvalues near enough to be its equals. Where those are tied, as for
    indicators or scores, leaving a row out would turn the components away from that row, which no new row can do.
    """
    ratios, width = model.spectrum.ratios, int(np.count_nonzero(model.deviations))
    reach = 4 * np.sqrt(width / model.degrees)  # of the Marchenko-Pastur law
    places, tails = np.arange(model.rank), np.append(np.cumsum(ratios[::-1])[::-1], 0)
    ends = np.searchsorted(-ratios, -ratios * (1 - reach), side="right")
    means = (tails[places] - tails[ends]) / (ends - places)
    if reach >= 1 or model.spectrum.residual:
        of_all = (tails[places] + model.spectrum.residual / model.spectrum.total) / (width - places)
        means = np.where((ends == model.rank), of_all, means)
    # In a table of few distinct rows, a limit a hair under one of them would flag all its like.
    return np.asarray(np.where(means > _NEARLY_ALL * ratios, 1 + _HAIR, means / ratios))


def _copies(rows: Rows) -> NDArray[np.intp]:
    """How often each row occurs, if that is seldom. Rows that occur often will do so in new data too."""
    probe = np.cos(np.arange(rows.shape[1]) ** 2.0)
    keys = (
        rows.sum_rows(rows.values * probe[rows.columns])
        if isinstance(rows, SparseRows)
        else np.einsum("ij,j", rows, probe)
    )
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(np.where(counts > _MOST_COPIES, 1, counts)[which])


def _weights_of_copies(copies: NDArray[np.intp], shares: Floats, n: int) -> Floats:
    """A row's copies are held out together, as one row of this weight. Its leverage still cannot pass 1."""
    weights = np.clip(1 / np.maximum(shares.sum(axis=0), EPSILON), 1, copies * (n - 1) / (n - copies))
    return np.asarray(weights, shares.dtype)
