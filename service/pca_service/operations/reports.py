"""The scree plot and the report. The plotting library is imported only when one is asked for."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.outliers import MOST_CAUSES, Outliers, find_outliers
from pca_core.sparse import Rows
from pca_service.limits import Limits
from pca_service.operations.rows import filling, gather, new_rows, outlier_limits, recommended_k, reduced_k
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import KOptions, ReportOptions
from pca_service.tables.table import Table

if TYPE_CHECKING:
    from pca_service.pictures.report import ReportRows


def scree_plot(stored: StoredModel, options: KOptions, kind: Literal["svg", "png"]) -> bytes:
    from pca_service.pictures.scree import scree_image

    return scree_image(stored.model.spectrum, *reduced_k(stored, options), kind, stored.id)


def report(stored: StoredModel, options: KOptions, rows: "ReportRows | None" = None) -> str:
    from pca_service.pictures.report import Preparation, render_report

    columns, history = stored.columns, stored.history
    warnings = [warning.detail for warning in history.warnings]
    _, variance = stored.model.named_k(options.n_components, options.variance) or (None, None)
    k = recommended_k(stored, options)
    preparation = Preparation(
        columns.preprocess, history.dropped_rows, history.set_aside_rows, history.filled_cells, history.fills
    )
    return render_report(stored.id, stored.model, columns.features, k, variance, warnings, rows, preparation)


def report_rows(stored: StoredModel, table: Table, options: ReportOptions, limits: Limits) -> "ReportRows":
    """What the report draws of a table's rows. They go by in batches, so a table of any width can be tall."""
    from pca_service.pictures.report import ReportRows

    model, history = stored.model, stored.history
    missing = options.missing or history.fills or ("drop" if history.dropped_rows else "error")
    k, _ = reduced_k(stored, options)
    control, plane = outlier_limits(stored, k, options), model.projection_onto(model.components[:2])
    fill = filling(model, missing)
    gap_counts: list[int] = []
    blamed: list[NDArray[np.int32]] = []

    def count_and_fill(matrix: Array, absent: NDArray[np.bool]) -> Array:
        gap_counts.extend(absent.sum(axis=1)[absent.any(axis=1)].tolist())
        # A row that is to be dropped keeps its place until then.
        return np.where(absent, model.mean, matrix) if missing == "drop" else fill(matrix, absent)

    def measure(matrix: Rows) -> Array:
        found = find_outliers(model, matrix, k, control)
        blamed.append(found.blamed)
        return np.column_stack([found.t2, found.q, found.is_outlier, plane.of(matrix)])

    options = options.model_copy(update={"missing": missing})
    rows = new_rows(stored, table, options, limits, extra=options.color_by, repair=count_and_fill)
    results = gather(rows, measure, MOST_CAUSES, limits)
    gaps, flags = np.zeros(len(results), int), results[:, 2].astype(bool)
    gaps[rows.incomplete] = gap_counts
    # Filling in a row that has no measurement at all would only draw the mean.
    kept = gaps == 0 if missing == "drop" else gaps < model.n_features
    return ReportRows(
        at=np.flatnonzero(kept),
        scores=results[kept, 3:],
        outliers=Outliers(results[kept, 0], results[kept, 1], flags[kept], np.concatenate(blamed)[kept[flags]]),
        is_filled=gaps[kept] > 0,
        left_out=int(np.count_nonzero(~kept)),
        missing=missing,
        labels=rows.labels.all(),
        color_by=options.color_by,
        colors=rows.extra,
        limits=control,
        outlier_k=k,
        confidence=options.confidence,
    )
