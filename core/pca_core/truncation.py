"""Fitting only the leading components, from products with blocks of rows."""

import operator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from pca_core import lanczos
from pca_core.arrays import Array
from pca_core.decomposition import orient
from pca_core.interruption import checkpoint
from pca_core.leave_one_out import Floats
from pca_core.marginals import Marginals
from pca_core.model import Model
from pca_core.row_blocks import Blocks, RowBlock, shared_product
from pca_core.scaling import Settings, scales_of
from pca_core.vectors import Vectors

# Vectors at a time. Twice as many take a third fewer products, but make a larger basis to keep orthogonal, which pays
# only where the table has this many cells for each dimension of the basis.
_NARROW_BLOCK, _WIDE_BLOCK, _CELLS_FOR_WIDE_BLOCK = 8, 16, 500

# float32 finds vectors well enough while the eigenvalues are within this ratio, and the data within this range.
_FLOAT32_RATIO, _FLOAT32_RANGE = 1e-4, 1e9
# It cannot part values that are closer than this share of their own size, plus this share of the largest.
_FLOAT32_GAP, _FLOAT32_NOISE = 1e-4, 1e-6
_TIED = 1e-5
_NO_VARIANCE = 1e-11  # of the largest eigenvalue: the products' rounding would show in whitened scores
_DIRECT_STEP = 64
_PRODUCT_CELLS = 1 << 20


@np.errstate(all="ignore")
def fit_leading(
    blocks: Blocks, pool: Executor, settings: Settings, count: int, vectors: Vectors | None = None
) -> Model:
    """The model of at most `count` components."""
    marginals, counts, cells = _marginals(blocks)
    deviations, scale, tolerance = scales_of(marginals, settings, marginals.width, vectors)
    spreads = deviations / scale
    unit = float(np.linalg.norm(spreads / spreads.max()) * spreads.max())
    # The products have a trace of 1, whatever the units.
    weights = np.where(deviations > 0, 1 / scale, 0) / (unit * np.sqrt(marginals.count - settings.ddof))
    centre = marginals.mean if settings.center else np.zeros(marginals.width)
    table = _Table(blocks, counts, centre, weights)
    sizes = np.append(deviations[deviations > 0], np.maximum(np.abs(marginals.mean).max(), 1))
    suits_float32 = sizes.min() > 1 / _FLOAT32_RANGE and sizes.max() < _FLOAT32_RANGE

    product = lanczos.Operator(table.size, table.square_times, pool)
    block = _WIDE_BLOCK if cells >= _CELLS_FOR_WIDE_BLOCK * table.size else _NARROW_BLOCK
    found = _eigenvectors(product, min(count, table.size), block, np.float32 if suits_float32 else np.float64)
    values, components = table.components(found, pool)
    components[:, deviations == 0] = 0
    for component in components:  # one by one, as orienting takes a copy
        orient(component[None])
    model = Model(settings, marginals, scale, values * unit**2, components, tolerance=tolerance)
    model.resolve_k()
    return model


def truncate(model: Model, count: int) -> Model:
    """A whole model, cut to its leading components."""
    if calibration := model.calibration:
        calibration = replace(
            calibration, quantiles=calibration.quantiles[:, :count], overlap=calibration.overlap[:count]
        )
    values, components = model.eigenvalues[:count], model.components[:count].copy()
    model = Model(model.settings, model.marginals, model.scale, values, components, None, calibration, model.tolerance)
    model.resolve_k()
    return model


def _marginals(blocks: Blocks) -> tuple[Marginals, list[int], int]:
    """Those of all the rows, the number of rows in each block, and the number of stored cells."""
    each = blocks.map(operator.attrgetter("marginals", "cells"))
    whole, cells = next(each)
    counts = [whole.count]
    for more, more_cells in each:
        whole, cells = whole + more, cells + more_cells
        counts.append(more.count)
    return whole, counts, cells


def _eigenvectors(product: lanczos.Operator, count: int, block: int, dtype: type[np.floating]) -> Floats:
    if product.size <= lanczos.basis_size(count, block) + 2 * block:  # the whole matrix costs no more
        steps = np.array_split(np.eye(product.size), -(-product.size // _DIRECT_STEP), axis=1)
        return np.linalg.eigh(np.hstack([product.times(step) for step in steps]))[1][:, ::-1][:, :count]
    values, found, gaps = lanczos.leading(product, count, block, dtype)
    if dtype == np.float32 and not _float32_resolves(values, gaps):
        return _eigenvectors(product, count, block, np.float64)
    # A value found once for each vector of the block may have more copies, which belong above those after it.
    tied = values[block - 1 :] >= values[: max(count - block + 1, 0)] * (1 - _TIED)
    if (tied & (values[block - 1 :] * (1 - _TIED) > values[-1] + _NO_VARIANCE * values[0])).any():
        return _eigenvectors(product, count, 2 * block, dtype)
    return found


def _float32_resolves(values: Array, gaps: Array) -> bool:
    are_apart = gaps > _FLOAT32_GAP * values + _FLOAT32_NOISE * values[0]
    return bool(values[-1] >= _FLOAT32_RATIO * values[0] and are_apart.all())


class _Table:
    """The centred and weighted rows Z. The eigenproblem is that of ZᵀZ or of ZZᵀ, whichever is smaller."""

    def __init__(self, blocks: Blocks, counts: list[int], centre: Array, weights: Array) -> None:
        self._blocks, self._cuts, self._centre, self._weights = (
            blocks,
            np.cumsum(counts[:-1], dtype=int),
            centre,
            weights,
        )
        self.size, self._is_wide = min(sum(counts), len(centre)), sum(counts) < len(centre)

    def square_times(self, vectors: Floats) -> Floats:
        checkpoint()
        if not self._is_wide:
            step = partial(RowBlock.there_and_back, vectors=self._weighted(vectors), centre=self._centre)
            return self._weighted(reduce(operator.iadd, self._blocks.map(step)))
        step = partial(RowBlock.times, vectors=self._weighted(self._transposed_times(vectors)), centre=self._centre)
        return np.concatenate(list(self._blocks.map(step)))

    def components(self, found: Floats, pool: Executor) -> tuple[Array, Array]:
        """Rayleigh and Ritz's step in float64, which squares the error of the vectors that were found."""
        upright = np.linalg.inv(np.linalg.cholesky(_gram(found))).T  # found @ upright is orthonormal
        if self._is_wide:
            products = _gram(found := self._to_features(found))
        else:
            products = self._score_products(np.multiply(found, self._weights[:, None], order="C"))
        values, turn = np.linalg.eigh(upright.T @ products @ upright)
        real = np.flatnonzero(values > _NO_VARIANCE * values[-1])[::-1]
        turn = turn[:, real] / np.sqrt(values[real]) if self._is_wide else turn[:, real]
        out = found.T[: len(real)] if self._is_wide else None
        return values[real], shared_product((upright @ turn).T, found.T, pool, out)

    def _to_features(self, scores: Floats) -> Array:
        """Zᵀ @ scores in float64, a few at a time, since every block at work holds a product of the result's size."""
        result = np.empty((scores.shape[1], len(self._centre)))
        step = max(_NARROW_BLOCK, _PRODUCT_CELLS // len(self._centre))
        for some in (slice(start, start + step) for start in range(0, len(result), step)):
            result[some] = self._transposed_times(scores[:, some].astype(np.float64, order="C")).T
        return result.T

    def _score_products(self, vectors: Array) -> Floats:
        step = partial(RowBlock.score_products, vectors=vectors, centre=self._centre)
        return reduce(operator.iadd, self._blocks.map(step))

    def _transposed_times(self, scores: Floats) -> Floats:
        step = partial(RowBlock.transposed_times, centre=self._centre)
        return self._weighted(reduce(operator.iadd, self._blocks.map(step, np.split(scores, self._cuts))))

    def _weighted(self, vectors: Floats) -> Floats:
        return np.multiply(vectors, self._weights.astype(vectors.dtype)[:, None], order="C")


def _gram(vectors: Floats) -> Floats:
    exact = vectors.astype(np.float64, copy=False)
    return np.asarray(exact.T @ exact)
