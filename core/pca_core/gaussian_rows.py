"""T² and Q of Gaussian rows that a model was not fitted to, drawn from its eigenvalues alone.

In the basis of the components the cross-products are a diagonal matrix A, and a Gaussian training row is
sqrt(A) u, with u uniform on a sphere. So leave-one-out cross-validation needs no rows.
"""

import numpy as np

from pca_core.arrays import Array
from pca_core.interruption import checkpoint
from pca_core.leave_one_out import circle

_BATCHES, _BATCH = 40, 500
_HIGH_RANK = 1000  # above this the draws are slow, so half as many are made


def draw_held_out(eigenvalues: Array, degrees: int, k: int) -> tuple[Array, Array]:
    """Seeded draws of T² and Q for k < rank, from a covariance's eigenvalues and `degrees` of freedom."""
    random = np.random.default_rng(0)
    spare = degrees - len(eigenvalues)
    batches = []
    for _ in range(_BATCHES if len(eigenvalues) <= _HIGH_RANK else _BATCHES // 2):
        checkpoint()
        squares = random.standard_normal((_BATCH, len(eigenvalues))) ** 2
        squares /= (squares.sum(axis=1) + random.gamma(spare / 2, 2, _BATCH))[:, None]
        batches.append(leave_out(squares, eigenvalues, k))
    t2, q = np.concatenate(batches, axis=1)
    return t2 * (degrees - 1), q * degrees


def leave_out(squares: Array, diagonal: Array, k: int) -> tuple[Array, Array]:
    """T² and Q of x = sqrt(diagonal * squares), for each row of `squares`, against diag(diagonal) - x xᵀ.

    These are the integrals of `leave_one_out`, for one k and with nodes enough for three digits.
    """
    nodes, weights = circle(np.arange(-16, 12, 0.7))
    relative = diagonal[:, None] / diagonal[k]
    full = (squares @ (relative / (relative - nodes)).view(np.float64)).view(np.complex128)
    resolvent = full / (1 - full)  # Sherman and Morrison
    return (resolvent @ weights).real, -(resolvent @ (weights * nodes)).real * diagonal[k]
