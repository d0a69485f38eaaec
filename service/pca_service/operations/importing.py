"""Making a model from the arrays of a PCA that was fitted elsewhere."""

from collections import Counter

import numpy as np
from pydantic import TypeAdapter

from pca_core import InvalidData, Settings
from pca_core.arrays import Array
from pca_core.importing import from_arrays
from pca_service.findings import FitWarning
from pca_service.limits import Limits
from pca_service.registry.stored import History, StoredModel, new_model_id
from pca_service.schemas.base import Items
from pca_service.schemas.options import ArrayOptions
from pca_service.tables.columns import Columns
from pca_service.tables.names import duplicate

_ROWS = TypeAdapter(Items[Items[float]])


def import_arrays(options: ArrayOptions, limits: Limits) -> StoredModel:
    components = _matrix(options.components)
    count, width = components.shape
    limits.check_leading(count, count, width)
    model = from_arrays(
        np.array(options.mean) if options.mean else np.zeros(width),
        np.array(options.scale) if options.scale else np.ones(width),
        components,
        np.array(options.eigenvalues),
        options.total_variance,
        options.n_samples,
        Settings("none", options.ddof, options.whiten, options.n_components, options.variance, options.center),
    )
    detail = f"Only {model.rank:,} of the {count:,} components have variance to whiten, and the rest were left out."
    warnings = [FitWarning(code="empty_components", detail=detail)] if len(model.axes) < count else []
    history = History(model_id=options.model_id or new_model_id(), batches=[], warnings=warnings, tags=options.tags)
    return StoredModel(model, _columns(options, width), history)


def _matrix(components: object) -> Array:
    """From an npz file's array, or from JSON's lists."""
    refusal = InvalidData("components must be a matrix of numbers, with a row for each component.")
    try:
        is_array = isinstance(components, np.ndarray)
        matrix = np.asarray(components if is_array else _ROWS.validate_python(components, strict=True))
    except ValueError:
        raise refusal from None
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise refusal
    return np.ascontiguousarray(matrix, np.float64)


def _columns(options: ArrayOptions, width: int) -> Columns:
    names = [name.strip() for name in options.features] if options.features else [f"x{j + 1}" for j in range(width)]
    if len(names) != width:
        raise InvalidData(f"features has {len(names):,} names, but each component has {width:,} values.")
    if len(set(names)) < width:
        raise duplicate(Counter(names).most_common(1)[0][0])
    return Columns(features=names, named=bool(options.features), source_width=width, preprocess=options.preprocess)
