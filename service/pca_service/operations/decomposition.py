"""A fit that is handed to the caller instead of being stored."""

from pca_service.limits import Limits
from pca_service.operations.fitting.fit import fit
from pca_service.operations.fitting.source import TableSource
from pca_service.operations.views import components
from pca_service.registry.registry import Registry
from pca_service.schemas.options import AnyFitOptions, DecompositionOptions
from pca_service.schemas.replies import Decomposition
from pca_service.tables.table import Table


def decompose(table: Table, options: DecompositionOptions, registry: Registry, limits: Limits) -> Decomposition:
    uncalibrated = AnyFitOptions(**options.model_dump(exclude_unset=True), calibrate=False)
    unstored, _ = fit(TableSource(table, limits), uncalibrated, registry, limits)
    model, leading = unstored.model, components(unstored, options, limits)
    return Decomposition(
        features=leading.features,
        n_samples=model.n_samples,
        mean=model.mean,
        scale=model.scale,
        components=leading.components,
        eigenvalues=model.eigenvalues[: len(leading.components)],
        total_variance=model.spectrum.total,
    )
