"""Looking at a table through a model that is fitted to it and then forgotten."""

from pca_service.limits import Limits
from pca_service.operations.reports import report, report_rows
from pca_service.operations.rows import recommended_k
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import ReportOptions
from pca_service.schemas.preview import Preview, PreviewOptions
from pca_service.tables.table import Table


def preview(unstored: StoredModel, table: Table, options: PreviewOptions, limits: Limits) -> Preview:
    shared = options.model_dump(include=set(ReportOptions.model_fields)) | {"model_id": unstored.id}
    drawing = ReportOptions.model_validate(shared)
    return Preview(
        columns=table.all_names(),
        ignored_columns=unstored.columns.ignored,
        n_components=recommended_k(unstored, drawing),
        warnings=unstored.history.warnings,
        report=report(unstored, drawing, report_rows(unstored, table, drawing, limits)),
    )
