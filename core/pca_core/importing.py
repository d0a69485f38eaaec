"""A model from the arrays of a PCA that was fitted elsewhere."""

from dataclasses import replace

import numpy as np

from pca_core.arrays import Array, all_below
from pca_core.decomposition import faintest_share
from pca_core.errors import InvalidData
from pca_core.interruption import checkpoint
from pca_core.marginals import Marginals
from pca_core.model import Model
from pca_core.scaling import Settings

# float32 holds seven digits, and a solver's long sums lose up to three of them.
_ROUNDING = 1e-4
_FLOAT32_STEP = float(np.finfo(np.float32).eps)
# An approximate solver can miss a component that is somewhat larger than the last one that it found.
_SOLVER_SLACK = 2
_STEP_ROWS = 256


@np.errstate(all="ignore")
def from_arrays(
    mean: Array,
    scale: Array,
    components: Array,
    eigenvalues: Array,
    total_variance: float,
    n_samples: int,
    settings: Settings,
) -> Model:
    """The model whose scores are `(rows - mean) / scale @ components.T`. The arrays settle its `scaling`.

    Components without variance still give scores, unless those are to be whitened: there is nothing to divide by.
    """
    _check_arrays(mean, scale, components, eigenvalues)
    check_orthonormal(components)
    given, degrees = len(eigenvalues), n_samples - settings.center
    nothing = faintest_share(len(mean)) * eigenvalues[0]
    rank = min(int(np.count_nonzero(eigenvalues > nothing)), degrees)
    if eigenvalues[rank:].sum() > _ROUNDING * eigenvalues[0]:
        raise InvalidData(f"n_samples is {n_samples}, and so few rows have at most {degrees} components with variance.")
    residual = _residual(eigenvalues, total_variance, min(degrees, len(mean)) - given if rank == given else 0)
    empty = None if rank == given or settings.whiten else components[rank:]
    components, eigenvalues = components[:rank], eigenvalues[:rank]
    variances, are_known = _variances(components, eigenvalues, residual, nothing, n_samples)

    is_standard = are_known and _is_standardised(variances[variances > 0], n_samples)
    settings = replace(settings, scaling="none" if (scale == 1).all() else "standard" if is_standard else "given")
    if settings.whiten and rank < (settings.n_components or 0) <= given:
        settings = replace(settings, n_components=rank)
    marginals = Marginals(n_samples, mean, np.zeros_like(mean), variances * scale**2 * (n_samples - settings.ddof))
    # The mean of a constant feature may have been rounded, and a row that holds the constant has not moved it.
    tolerance = np.where(variances > 0, 0, _FLOAT32_STEP * np.abs(mean))
    model = Model(settings, marginals, scale, eigenvalues, components, tolerance=tolerance if tolerance.any() else None)
    model = replace(model, is_imported=True, knows_variances=are_known, empty_components=empty)
    if not all_below(marginals.squares, np.inf) or not model.deviations.any():
        raise InvalidData("scale and eigenvalues give variances too large to hold, or too small to tell from mean.")
    model.resolve_k()
    return model


def _check_arrays(mean: Array, scale: Array, components: Array, eigenvalues: Array) -> None:
    count, width = components.shape
    for name, array, size in (("mean", mean, width), ("scale", scale, width), ("eigenvalues", eigenvalues, count)):
        if len(array) != size:
            raise InvalidData(
                f"{name} has {len(array):,} values, but needs {size:,}: components has shape ({count}, {width}), "
                "with a row for each component and a column for each feature."
            )
    for name, array in {"mean": mean, "scale": scale, "components": components, "eigenvalues": eigenvalues}.items():
        if not all_below(array):
            raise InvalidData(f"{name} must hold finite numbers under 1e150.")
    if scale.min() <= 0:
        raise InvalidData(f"scale[{scale.argmin()}] is {scale.min():g}, but must be positive. Give a constant 1.")
    if eigenvalues[0] <= 0 or eigenvalues.min() < -_FLOAT32_STEP * eigenvalues[0]:
        raise InvalidData(f"eigenvalues are variances and must be positive, but one is {eigenvalues.min():g}.")
    if (rises := np.flatnonzero(np.diff(eigenvalues) > 0)).size:
        raise InvalidData(f"eigenvalues must descend, but rise after eigenvalues[{rises[0]}]. Sort the components too.")


def check_orthonormal(components: Array) -> None:
    for start in range(0, len(components), _STEP_ROWS):
        checkpoint()
        products = components[start : start + _STEP_ROWS] @ components[start:].T
        errors = np.abs(products - np.eye(*products.shape))
        row, column = np.unravel_index(errors.argmax(), errors.shape)
        if not errors[row, column] <= _ROUNDING:
            fault = (
                f"row {start + row} has length {np.sqrt(products[row, row]):.6g}"
                if row == column
                else f"rows {start + row} and {start + column} have a dot product of {products[row, column]:.3g}"
            )
            raise InvalidData(
                f"components must be orthonormal, but {fault}. Give the unit eigenvectors as rows, with all their "
                "digits: not loadings, and not rotated or whitened."
            )


def _residual(eigenvalues: Array, total: float, left_out: int) -> float:
    """The variance in the components that were not given, of which there are at most `left_out`."""
    held = float(eigenvalues.sum())
    most = held + max(left_out, 0) * _SOLVER_SLACK * float(eigenvalues[-1])
    if not held * (1 - _ROUNDING) <= total <= most * (1 + _ROUNDING):
        reason = "" if total < held else ", and no other components could hold the rest"
        raise InvalidData(
            f"total_variance is {total:.6g}, but the eigenvalues add up to {held:.6g}{reason}. "
            "Give the leading components, and the sum of the scaled features' variances with the same divisor."
        )
    return max(total - held, 0) if left_out > 0 else 0


def _variances(
    components: Array, eigenvalues: Array, residual: float, nothing: float, n_samples: int
) -> tuple[Array, bool]:
    """Those of the scaled features, and whether they are known. If not, each direction left out has an even share."""
    squares = np.square(components)
    explained, outside = eigenvalues @ squares, np.maximum(1 - squares.sum(axis=0), 0)
    varying = explained > nothing
    if residual and np.count_nonzero(varying) <= len(components):  # the residual must lie somewhere
        varying[:] = True
    explained, outside = explained * varying, outside * varying
    if not residual:
        return explained, True
    even = varying * (eigenvalues.sum() + residual) / np.count_nonzero(varying)
    if _is_standardised(even[varying], n_samples) and (explained <= even * (1 + _ROUNDING)).all():
        return even, True
    return explained + residual * outside / outside.sum(), False


def _is_standardised(variances: Array, n_samples: int) -> bool:
    """The scale and the eigenvalues may have different divisors, as they do in scikit-learn."""
    ratio = n_samples / (n_samples - 1)
    return any(np.allclose(variances, unit, rtol=_ROUNDING, atol=0) for unit in (1, ratio, 1 / ratio))
