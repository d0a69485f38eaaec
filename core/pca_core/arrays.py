"""The one array type, and the checks on arrays that enter and leave the core."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pca_core.errors import InvalidData

Array: TypeAlias = NDArray[np.float64]

EPSILON = float(np.finfo(np.float64).eps)
# Leaves room to square a value and add up many such squares.
LARGEST_VALUE = 1e150
# A block of this many values stays in the processor's cache.
BLOCK_CELLS = 1 << 16
# OpenBLAS shares a longer dot product among its threads, and waking them takes far longer than the product.
_ONE_THREAD_CELLS = 10_000


def as_matrix(rows: ArrayLike, width: int | None = None) -> Array:
    """Return `rows` as a float64 matrix, without a copy if it is one."""
    try:
        matrix = np.asarray(rows)
    except ValueError:
        raise InvalidData("The rows differ in length. Give a rectangular matrix.") from None
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub" or not matrix.shape[1]:
        raise InvalidData(f"Expected a 2-D matrix of real numbers, got {matrix.dtype} of shape {matrix.shape}.")
    if width is not None and matrix.shape[1] != width:
        raise InvalidData(f"Expected {width} columns, got {matrix.shape[1]}.")
    return matrix.astype(np.float64, copy=False)


def all_below(values: Array, bound: float = LARGEST_VALUE) -> bool:
    """Whether every value is a number smaller in magnitude than `bound`."""
    flat = values.ravel("K")
    # One BLAS pass settles the usual case: NaN and infinity spread to the sum of squares.
    squares = _sum_of_squares(flat)
    return squares < bound * bound or (not math.isnan(squares) and bool((np.abs(flat) < bound).all()))


def _sum_of_squares(flat: Array) -> float:
    if len(flat) <= _ONE_THREAD_CELLS:
        return float(np.vdot(flat, flat))
    runs = flat[len(flat) % _ONE_THREAD_CELLS :].reshape(-1, _ONE_THREAD_CELLS)
    with np.errstate(all="ignore"):
        return float(np.vecdot(runs, runs).sum()) + _sum_of_squares(flat[: len(flat) % _ONE_THREAD_CELLS])


def require_finite(result: Array) -> Array:
    if not (all_below(result) or np.isfinite(result).all()):
        raise InvalidData(
            "The result is not finite: the rows hold NaN, infinity or values too large to compute with. "
            "Remove those values, or use larger units."
        )
    return result
