"""Running rows through a model. Each function takes a model, a table, options and limits."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from pca_core import InvalidOption
from pca_core.arrays import Array
from pca_core.outliers import MOST_CAUSES, find_outliers
from pca_core.preprocessing import undo
from pca_core.regression import regress
from pca_core.scores import scores_of
from pca_core.sparse import Rows, as_dense
from pca_service.limits import Limits
from pca_service.operations.causes import Causes
from pca_service.operations.rows import RowResults, new_rows, outlier_limits, reduced_k
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import InverseOptions, OutlierOptions, RowOptions, TransformOptions
from pca_service.schemas.replies import OutlierScores, Predictions, Reconstruction, Scores
from pca_service.tables.labels import Labels
from pca_service.tables.packed import pack_rows
from pca_service.tables.rows import FeatureRows, score_names, score_positions
from pca_service.tables.selection import Selection
from pca_service.tables.sparse import require_width
from pca_service.tables.table import Table


def transform(stored: StoredModel, table: Table, options: TransformOptions, limits: Limits) -> RowResults[Scores]:
    model, rows = stored.model, new_rows(stored, table, options, limits)
    k = model.n_scores(options.n_components, options.variance)
    names, in_base64 = score_names(k), options.encoding_format == "base64"
    dtype = "float32" if in_base64 else options.dtype
    if dtype != options.dtype and "dtype" in options.model_fields_set:
        raise InvalidOption("encoding_format=base64 always holds float32. Leave out dtype, or ask for npy.")

    def compute(matrix: Rows) -> Array:
        return scores_of(model, matrix, k, dtype, normalize=options.normalize)

    def describe(results: Array) -> Scores:
        scores = pack_rows(results) if in_base64 else results
        return Scores(
            model_id=stored.id, columns=names, scores=scores, index=rows.labels.all(), imputed_rows=rows.incomplete
        )

    return RowResults(rows, names, compute, describe)


def inverse_transform(
    stored: StoredModel, table: Table, options: InverseOptions, limits: Limits
) -> RowResults[Reconstruction]:
    names, labels = stored.columns.features, Labels(table, options.index_column, limits)
    require_width(table)
    positions = score_positions(table, labels.columns)
    selection = Selection(table, positions, 0, "Every score is needed.", options.na_values or ())
    rows = FeatureRows(table, selection, labels, None, limits)

    def describe(data: Array) -> Reconstruction:
        return Reconstruction(model_id=stored.id, columns=names, data=data, index=labels.all(), imputed_rows=[])

    def compute(scores: Rows) -> Array:
        return undo(stored.model.inverse_transform(as_dense(scores)), stored.columns.preprocess)

    return RowResults(rows, names, compute, describe)


def predict(stored: StoredModel, table: Table, options: RowOptions, limits: Limits) -> RowResults[Predictions]:
    regression = regress(stored.model, options.n_components, options.variance)
    rows = new_rows(stored, table, options, limits)

    def describe(results: Array) -> Predictions:
        return Predictions(
            model_id=stored.id,
            n_components=regression.n_components,
            predictions=results[:, 0],
            index=rows.labels.all(),
            imputed_rows=rows.incomplete,
        )

    return RowResults(rows, ["prediction"], lambda matrix: regression.predict(matrix)[:, None], describe)


def outliers(stored: StoredModel, table: Table, options: OutlierOptions, limits: Limits) -> RowResults[OutlierScores]:
    k, _ = reduced_k(stored, options)
    control, rows = outlier_limits(stored, k, options), new_rows(stored, table, options, limits, may_default=False)
    blamed: list[NDArray[np.int32]] = []

    def compute(matrix: Rows, *, with_causes: bool = False) -> Array:
        found = find_outliers(stored.model, matrix, k, control, with_causes=with_causes)
        blamed.append(found.blamed)
        return np.column_stack([found.t2, found.q, found.is_outlier])

    def describe(results: Array) -> OutlierScores:
        t2, q, flags = results.T
        causes = Causes(np.flatnonzero(flags), np.concatenate(blamed), stored.columns.features)
        limits.check_text(causes.characters())
        return OutlierScores(
            model_id=stored.id,
            n_components=k,
            t2=t2,
            q=q,
            t2_limit=control.t2,
            q_limit=control.q,
            limits=control.kind,
            is_outlier=flags.astype(bool),
            causes=causes,
            index=rows.labels.all(),
            imputed_rows=rows.incomplete,
        )

    names = ["t2", "q", "is_outlier"]
    return RowResults(rows, names, compute, describe, ("is_outlier",), MOST_CAUSES, partial(compute, with_causes=True))
