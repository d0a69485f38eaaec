"""What stored models hold."""

from pca_core.interruption import checkpoint
from pca_core.loadings import communalities, describe, varimax
from pca_core.regression import regress
from pca_service.errors import DamagedModel
from pca_service.limits import Limits
from pca_service.operations.rows import recommended_k
from pca_service.registry.model_file import Metadata
from pca_service.registry.registry import Registry
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import CovarianceOptions, KOptions, LoadingsOptions, PageOptions
from pca_service.schemas.replies import Coefficients, Components, Covariance, LoadingTables, ModelEntry, ModelPage


def components(stored: StoredModel, options: KOptions, limits: Limits) -> Components:
    k = stored.model.n_scores(options.n_components, options.variance)
    _check_tables(stored, k, limits)
    return Components(model_id=stored.id, features=stored.columns.features, components=stored.model.axes[:k])


def covariance(stored: StoredModel, options: CovarianceOptions, limits: Limits) -> Covariance:
    model = stored.model
    limits.check_result(model.n_features**2, "The components and eigenvalues hold the same information.")
    matrix = model.covariance() if options.kind == "covariance" else model.correlation()
    return Covariance(model_id=stored.id, features=stored.columns.features, matrix=matrix)


def loadings(stored: StoredModel, options: LoadingsOptions, limits: Limits) -> LoadingTables:
    model = stored.model
    if options.rotation == "none":
        k = model.resolve_k(options.n_components, options.variance)
        _check_tables(stored, k, limits, tables=4)
        tables = vars(describe(model, k))
        if not model.knows_variances:
            tables = tables | {"correlations": None, "cos2": None}
    else:
        k = recommended_k(stored, options)
        _check_tables(stored, k, limits)
        tables = {"loadings": varimax(model, k)}
    features, shares = stored.columns.features, communalities(model, k) if model.knows_variances else None
    return LoadingTables(model_id=stored.id, features=features, n_components=k, communalities=shares, **tables)


def regression(stored: StoredModel, options: KOptions) -> Coefficients:
    fitted = regress(stored.model, options.n_components, options.variance)
    return Coefficients(
        model_id=stored.id,
        features=stored.columns.features,
        target=str(stored.columns.target),
        n_components=fitted.n_components,
        intercept=fitted.intercept,
        coefficients=fitted.coefficients,
        r_squared=fitted.r_squared,
        cv_rmse=stored.model.cv_rmse,
    )


def page_of_models(registry: Registry, options: PageOptions) -> ModelPage:
    """With tags, it reads on until the page is full, so only the last page is short."""
    ids, wanted = registry.ids_after(options.cursor or ""), set(options.tags)
    entries: list[ModelEntry] = []
    for model_id, metadata in registry.each_metadata(ids):
        checkpoint()
        if wanted.issubset((entry := _entry(model_id, metadata)).tags or ()):
            entries.append(entry)
        if len(entries) == options.limit and model_id != ids[-1]:
            return ModelPage(models=entries, next_cursor=model_id)
    return ModelPage(models=entries, next_cursor=None)


def _entry(model_id: str, metadata: Metadata | DamagedModel) -> ModelEntry:
    if isinstance(metadata, DamagedModel):
        return ModelEntry(model_id=model_id, error=str(metadata))
    history = metadata.history
    model_id = history.model_id if history.model_id.lower() == model_id else model_id
    sizes = metadata.model_dump(include={"n_samples", "n_features", "rank", "n_components"})
    return ModelEntry(model_id=model_id, created_at=history.created_at, **sizes, tags=history.tags)


def _check_tables(stored: StoredModel, k: int, limits: Limits, tables: int = 1) -> None:
    """That so many (k, p) tables fit in a reply."""
    limits.check_result(tables * k * stored.model.n_features, "Ask for fewer components.")
