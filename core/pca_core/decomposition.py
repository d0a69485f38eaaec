"""From moments to eigenvalues and components, by the cheapest route that is accurate."""

import numpy as np

from pca_core.arrays import EPSILON, Array
from pca_core.moments import Moments

# `eigh` errs by EPSILON times the largest eigenvalue. Within this ratio that leaves the smallest one accurate,
# and components recovered from the rows' Gram matrix orthogonal.
_WELL_CONDITIONED = 1e-6
_FEWEST_ROUNDINGS = 64  # even in a small matrix, the sums that made its entries have been rounded
_TIED = 1e-8  # entries within this share of each other count as equally large
_MOST_CLEARINGS = 12  # each gains some 15 digits, and units may be 145 apart
_LEAST_UNCANCELLED = 1e-10  # leaves a score six digits


def rounding_error(mean: Array) -> Array:
    """A bound on how far storing a column as float64 moves its values."""
    return 2 * EPSILON * np.abs(mean)


def faintest_share(size: int) -> float:
    """In a matrix of this size, an eigenvalue under this share of the largest may be only the solver's rounding."""
    return max(size, _FEWEST_ROUNDINGS) * EPSILON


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
    real = values > faintest_share(len(values)) * values[0] + np.einsum("ij,ij,j->i", vectors, vectors, noise)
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
    """An SVD of columns in very different units, in which the small singular vectors are as good as the large.

    One SVD is accurate only relative to its largest value. So the small vectors are cleared of what they took from
    the large ones, and decomposed again among themselves.
    """
    left, singular, turn = np.linalg.svd(root.T[largest_first], full_matrices=False)
    vectors, scores = np.ascontiguousarray(left[np.argsort(largest_first)].T), turn
    done = _count_accurate(singular)
    while done < len(singular):
        for _ in range(_MOST_CLEARINGS):
            small = vectors[done:] @ root.T
            taken = small @ scores[:done].T
            vectors[done:] -= (taken / singular[:done]) @ vectors[:done]
            if np.all(np.abs(taken).max(axis=1) <= _WELL_CONDITIONED * np.abs(small).max(axis=1)):
                break
        turn, singular[done:], scores[done:] = np.linalg.svd(vectors[done:] @ root.T, full_matrices=False)
        vectors[done:] = turn.T @ vectors[done:]
        done += _count_accurate(singular[done:])
    # A score that is the small difference of large terms would be their rounding, and could not be whitened.
    usable = singular > _LEAST_UNCANCELLED * (np.abs(vectors) @ np.linalg.norm(root, axis=0))
    order = np.argsort(-singular[usable], kind="stable")
    return singular[usable][order] ** 2, vectors[usable][order]


def _count_accurate(singular: Array) -> int:
    return int(np.sum(singular >= _WELL_CONDITIONED * singular[0]))
