"""T² and Q of rows that a model was not fitted to, drawn from its eigenvalues alone.

In the basis of the components the cross-products are a diagonal matrix A, and for Gaussian data a training
row is x = sqrt(A) u, with u uniform on a sphere. Without that row they would be A - x xᵀ. So leave-one-out
cross-validation needs no rows, and with the resolvent of that matrix it needs no refits either.
"""

import numpy as np

from pca_core.arrays import Array

_BATCHES, _BATCH = 40, 500


def draw_held_out(eigenvalues: Array, degrees: int, k: int) -> tuple[Array, Array]:
    """Seeded draws of T² and Q for k < rank, from a covariance's eigenvalues and `degrees` of freedom."""
    random = np.random.default_rng(0)
    spare = degrees - len(eigenvalues)
    batches = []
    for _ in range(_BATCHES if len(eigenvalues) <= 1000 else _BATCHES // 2):
        squares = random.standard_normal((_BATCH, len(eigenvalues))) ** 2
        squares /= (squares.sum(axis=1) + random.gamma(spare / 2, 2, _BATCH))[:, None]
        batches.append(leave_out(squares, eigenvalues, k))
    t2, q = np.concatenate(batches, axis=1)
    return t2 * (degrees - 1), q * degrees


def leave_out(squares: Array, diagonal: Array, k: int) -> tuple[Array, Array]:
    """T² and Q of x = sqrt(diagonal * squares), for each row of `squares`, against diag(diagonal) - x xᵀ.

    By interlacing, a circle of radius diagonal[k] parts that matrix's first k eigenvalues from the rest,
    whatever x is. Cauchy's integrals around it then sum over either group without finding them.
    """
    # The nodes crowd where the circle crosses the spectrum, and the lower half mirrors the upper.
    logs = np.arange(-16, 12, 0.7)
    nodes, weights = np.exp(2j * np.arctan(np.exp(logs))), 1 / np.cosh(logs)
    weights /= weights.sum()
    relative = diagonal[:, None] / diagonal[k]
    full = (squares @ (relative / (relative - nodes)).view(np.float64)).view(np.complex128)
    resolvent = full / (1 - full)  # Sherman and Morrison
    return (resolvent @ weights).real, -(resolvent @ (weights * nodes)).real * diagonal[k]
