"""Checking a model that was not fitted here."""

import numpy as np

from pca_core.arrays import Array, all_below
from pca_core.calibration import TAILS
from pca_core.errors import InvalidData
from pca_core.importing import check_orthonormal
from pca_core.model import Model
from pca_core.moments import Moments

_TOLERANCE = 1e-5


@np.errstate(all="ignore")
def verify_shapes(model: Model, width: int, rank: int, n_empty: int = 0) -> None:
    """Raise InvalidData unless the arrays have the shapes and ranges of a model of `width` features."""
    moments, count, calibration = model.statistics, model.n_samples, model.calibration
    columns = moments.shift.size
    _require(columns in (width, width + 1) and 1 <= rank <= min(width, model.degrees), "its sizes disagree")
    _require((moments.bounds is not None) == model.settings.needs_bounds, "its ranges do not suit its scaling")
    _require(columns == width or (model.settings.center and not model.is_truncated), "it cannot have a target")
    _require(model.is_truncated or not model.is_imported, "an imported model has no cross-products")
    _require(model.is_imported or (model.knows_variances and model.settings.scaling != "given"), "it was not imported")
    _require((model.empty_components is None) == (n_empty == 0), "its empty components are miscounted")
    _require(not n_empty or (model.is_imported and not model.settings.whiten), "it cannot have empty components")
    spread: tuple[str, Array, tuple[int, ...]]
    if isinstance(moments, Moments):
        spread = ("spread", moments.spread, (min(count - 1, columns), columns))
    else:
        spread = ("squares", moments.squares, (columns,))
    curve = 0 if model.cv_rmse is None else max(1, min(model.cv_rmse.size, rank))
    for name, array, shape in [
        ("shift", moments.shift, (columns,)),
        ("offset", moments.offset, (columns,)),
        spread,
        ("bounds", moments.bounds, (2, columns)),
        ("scale", model.scale, (width,)),
        ("eigenvalues", model.eigenvalues, (rank,)),
        ("components", model.components, (rank, width)),
        ("empty_components", model.empty_components, (n_empty, width)),
        ("cv_rmse", model.cv_rmse, (curve,)),
        ("tolerance", model.tolerance, (width,)),
        ("quantiles", calibration.quantiles if calibration else None, (2, rank, len(TAILS))),
        ("overlap", calibration.overlap if calibration else None, (rank,)),
    ]:
        if array is not None:
            _require(array.shape == shape, f"{name} has shape {array.shape}, not {shape}")
            _require(all_below(array, np.inf), f"{name} is not finite")
    _require(all_below(moments.mean) and model.scale.min() > 0, "a mean or a scale is out of range")
    _require(model.eigenvalues[-1] > 0 and np.diff(model.eigenvalues).max(initial=0) <= 0, "eigenvalues must descend")
    _require(model.deviations.any() and (columns == width or moments.squares[-1] > 0), "it has no variance")
    _require(model.tolerance is None or model.tolerance.min() >= 0, "a tolerance is negative")
    if calibration:
        _require(np.diff(calibration.quantiles, prepend=0).min() >= 0, "quantiles must ascend from 0")
        _require(0 <= calibration.overlap.min() <= calibration.overlap.max() <= 1, "an overlap is not a share")
    model.resolve_k()


@np.errstate(all="ignore")
def verify_components(model: Model) -> None:
    """A wrong matrix fails on almost any vector, so one probe stands in for a refit."""
    width = model.n_features
    probe = np.cos(np.arange(model.rank))
    direction = probe @ model.components
    if model.is_imported:
        check_orthonormal(model.axes)
    else:
        _require(np.abs(model.components @ direction - probe).max() < _TOLERANCE, "components are not orthonormal")
    if model.is_truncated:
        total = np.sum((model.deviations / model.scale) ** 2)
        _require(model.eigenvalues.sum() <= total * (1 + _TOLERANCE), "its eigenvalues exceed its variance")
        return
    moments = model.moments if model.settings.center else model.moments.about_origin()
    image = moments.products(np.pad(direction / model.scale, (0, moments.width - width)))[:width] / model.scale
    error = model.components @ image / model.divisor - model.eigenvalues * probe
    _require(np.abs(error).max() < _TOLERANCE * model.eigenvalues[0], "components do not match its cross-products")


def _require(holds: bool | np.bool, fault: str) -> None:
    if not holds:
        raise InvalidData(fault)
