"""Fitting rows that are all in memory."""

from typing import Any

from pca_core.errors import InvalidOption
from pca_core.model import Model
from pca_core.moments import Moments
from pca_core.row_blocks import BlocksInMemory, threads
from pca_core.scaling import Scaling, Settings
from pca_core.sparse import Rows, SparseRows, as_dense, as_rows
from pca_core.truncation import fit_leading, truncate

# Finding every component of dense rows is as quick if there are this few, or this many for each one wanted.
_FEW_COMPONENTS, _FOR_EACH_WANTED = 1000, 16


def fit(
    rows: Any,
    *,
    scaling: Scaling = "standard",
    ddof: int = 1,
    whiten: bool = False,
    n_components: int | None = None,
    variance: float | None = None,
    center: bool = True,
    max_components: int | None = None,
) -> Model:
    """Fit a model to (n, p) rows. For a SciPy sparse matrix, `n_components` implies `max_components`."""
    settings, matrix = Settings(scaling, ddof, whiten, n_components, variance, center), as_rows(rows)
    is_sparse = isinstance(matrix, SparseRows)
    if is_sparse and not (max_components := max_components or n_components):
        raise InvalidOption("Sparse rows need max_components or n_components.")
    if max_components is not None and max_components < 1:
        raise InvalidOption(f"max_components must be at least 1, not {max_components}.")
    if max_components and (is_sparse or repays_iterating(len(matrix), matrix.shape[1], max_components)):
        return fit_leading_of([matrix], settings, max_components)
    model = Model.from_moments(Moments.of(as_dense(matrix), bounds=settings.needs_bounds), settings)
    return truncate(model, max_components) if max_components else model


def repays_iterating(rows: int, features: int, wanted: int) -> bool:
    return min(rows, features) > max(_FEW_COMPONENTS, _FOR_EACH_WANTED * wanted)


def fit_leading_of(parts: list[Rows], settings: Settings, count: int) -> Model:
    with threads() as pool:
        blocks = BlocksInMemory(parts, pool, bounds=settings.needs_bounds)
        return fit_leading(blocks, pool, settings, count)
