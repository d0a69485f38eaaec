"""A model as replies describe it, and a fit's reply with the scores of its rows."""

from functools import partial

from pca_service.limits import Limits
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import repair
from pca_service.operations.fitting.source import TableSource
from pca_service.operations.rows import gather
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import AnyFitOptions
from pca_service.schemas.replies import Fitted, Summary
from pca_service.tables.formats import Frame
from pca_service.tables.labels import Labels
from pca_service.tables.rows import FeatureRows, score_names


def summary(stored: StoredModel) -> Summary:
    model, columns, history = stored.model, stored.columns, stored.history
    described = Summary(
        model_id=stored.id,
        created_at=history.created_at,
        n_samples=model.n_samples,
        n_features=model.n_features,
        rank=model.rank,
        truncated=bool(model.spectrum.residual) if model.is_imported else model.is_truncated,
        imported=model.is_imported,
        n_components=model.n_scores(),
        features=columns.features,
        named=columns.named,
        na_values=columns.na_values,
        preprocess=columns.preprocess,
        scaling=model.settings.scaling,
        ddof=model.settings.ddof,
        whiten=model.settings.whiten,
        center=model.settings.center,
        target=columns.target,
        mean=model.mean,
        scale=model.scale,
        eigenvalues=model.spectrum.eigenvalues,
        explained_variance_ratio=model.spectrum.ratios,
        cumulative_variance_ratio=model.spectrum.cumulative,
        total_variance=model.spectrum.total,
        ignored_columns=columns.ignored,
        dropped_rows=history.dropped_rows,
        filled_cells=history.filled_cells,
        set_aside_rows=history.set_aside_rows,
        parents=history.parents,
        tags=history.tags,
        warnings=history.warnings,
    )
    if history.alignment is not None:
        described.alignment = history.alignment
    return described


def with_scores(described: Summary, scores: Frame) -> Fitted:
    fields = {name: getattr(described, name) for name in described.model_fields_set}
    return Fitted(**fields, columns=scores.names, scores=scores.values, index=scores.index)


def fitted_scores(
    stored: StoredModel, source: TableSource, plan: Plan, options: AnyFitOptions, limits: Limits, *, labelled: bool
) -> Frame:
    """The scores of the rows that a fit used, read again by its own plan."""
    model, k, table = stored.model, stored.model.resolve_k(), source.table
    limits.check_result(source.rows_used * k, "Leave out return_scores, and send the rows to /transform in parts.")
    index_column = options.index_column or stored.columns.index_among(table.names)  # a base_model may have named it
    labels = Labels(table, index_column, limits, source.first, wanted=labelled)
    rows = FeatureRows(table, plan.selection(table), labels, partial(repair, plan), limits, has_target=plan.has_target)
    scores = gather(rows, model.transform, 0, limits)
    index = rows.labels.all()
    if labelled and plan.missing == "drop":
        dropped = set(rows.incomplete)
        index = [label for row, label in enumerate(index or range(rows.count)) if row not in dropped]
    return Frame(score_names(k), scores, index)
