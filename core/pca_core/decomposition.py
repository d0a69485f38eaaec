"""From moments to eigenvalues and components, by the cheapest route that is accurate."""

import numpy as np

from pca_core.arrays import EPSILON, Array
from pca_core.moments import Moments

# `eigh` errs by EPSILON times the largest eigenvalue. Within this ratio that leaves the smallest one accurate,
# and components recovered from the rows' Gram matrix orthogonal.
_WELL_CONDITIONED = 1e-6
_TIED = 1e-8


def rounding_error(mean: Array) -> Array:
    """A bound on how far storing a column as float64 moves its values."""
    return 2 * EPSILON * np.abs(mean)


def decompose(moments: Moments, weights: Array) -> tuple[Array, Array]:
    """Eigendecompose the correlation matrix with its rows and columns multiplied by `weights`.

    `weights` (p,) are the scaled features' standard deviations, all positive. Returns the (rank,)
    eigenvalues, descending, and the (rank, p) unit eigenvectors.
    """
    norms = np.sqrt(moments.squares)
    noise = (rounding_error(moments.mean) * np.sqrt(moments.count) / norms) ** 2
    if moments.is_wide:  # few rows gather the noise of many columns in few directions
        noise *= moments.width / len(moments.spread)
    unit = weights.max()
    weights = weights / unit
    standardised = bool(weights.min() == 1)

    values, vectors = _eigenpairs(moments, norms, weights)
    if values[-1] > max(_WELL_CONDITIONED * values[0], noise.max()):
        return values * unit**2, vectors

    # Rank is judged on the correlation matrix, where units play no part.
    if not standardised:
        values, vectors = _eigenpairs(moments, norms, np.ones_like(weights))
    real = values > max(len(values), 64) * EPSILON * values[0] + np.einsum("ij,ij,j->i", vectors, vectors, noise)
    values, vectors = values[real], vectors[real]
    if real.any() and (not standardised or (moments.is_wide and values[-1] < _WELL_CONDITIONED * values[0])):
        values, vectors = _squared_svd(np.sqrt(values)[:, None] * vectors * weights, np.argsort(-weights))
    return values * unit**2, vectors


def orient(components: Array) -> Array:
    """Flip components in place so that the first of each one's largest entries is positive."""
    size = np.abs(components)
    leading = (size >= size.max(axis=1, keepdims=True) * (1 - _TIED)).argmax(axis=1)
    components *= np.sign(components[np.arange(len(components)), leading])[:, None]
    return components


def _eigenpairs(moments: Moments, norms: Array, weights: Array) -> tuple[Array, Array]:
    factors = weights / norms
    scaled = moments.spread * factors
    if moments.is_wide:
        values, left = np.linalg.eigh(scaled @ scaled.T)
        lengths = np.sqrt(np.maximum(values, EPSILON * values[-1]))
        return values[::-1], np.ascontiguousarray((left / lengths).T[::-1]) @ scaled
    scaled *= factors[:, None]
    np.fill_diagonal(scaled, weights**2)  # exact, so that entries which should tie do
    values, vectors = np.linalg.eigh(scaled)
    return values[::-1], np.ascontiguousarray(vectors.T[::-1])


def _squared_svd(root: Array, largest_first: np.ndarray) -> tuple[Array, Array]:
    """Small singular values survive when the columns are taken in order of size."""
    graded = root.T[largest_first]
    vectors, singular, _ = np.linalg.svd(graded, full_matrices=False)
    if singular[-1] < _WELL_CONDITIONED * singular[0]:
        singular = np.linalg.svdvals(graded)  # without vectors, LAPACK keeps each value's own digits
    return singular**2, np.ascontiguousarray(vectors[np.argsort(largest_first)].T)
