"""From the moments of rows, however they were come by, to a model ready to store."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pca_core import Model, Moments, Settings
from pca_core.alignment import align
from pca_core.calibrating import calibrate
from pca_core.regression import cross_validate, require_varying_target
from pca_core.units import dominant_feature
from pca_core.vectors import Vectors
from pca_service.errors import IncompatibleModels, InvalidTable, quote, quote_some
from pca_service.findings import FitWarning
from pca_service.operations.fitting.row_set import RowSet
from pca_service.registry.stored import History, StoredModel, new_model_id
from pca_service.schemas.options import NewModel
from pca_service.tables.columns import Columns
from pca_service.tables.names import Names

# Past these shares, the rows that remain may be unlike the rest, and the mean's filling shrinks eigenvalues by 2%.
_MANY_DROPPED, _MANY_FILLED = 0.1, 0.025
_NO_DIGITS = str.maketrans("", "", "0123456789")


def whole_model(rows: RowSet[Moments], settings: Settings, parts: Iterable[tuple[Model, Moments]] = ()) -> Model:
    """`parts` are the earlier models among the rows, whose outlier limits are to carry over."""
    if has_target := rows.columns.target is not None:
        require_varying_target(rows.moments)
    vectors = vectors_among(rows.columns)
    model = Model.from_moments(rows.moments, settings, has_target=has_target, vectors=vectors)
    if rows.folds:
        model = replace(model, cv_rmse=cross_validate(rows.folds, model, vectors))
    return calibrate(model, rows.sample, parts)


def as_stored(
    options: NewModel, model: Model, rows: RowSet[Moments | None], reference: StoredModel | None
) -> StoredModel:
    alignment = None
    if reference:
        model, cosines = align(model, reference.model.components[:, order_of(rows.columns, reference)])
        alignment = cosines.tolist()
    history = History(
        model_id=options.model_id or new_model_id(),
        batches=rows.batches,
        parents=rows.parents,
        dropped_rows=rows.dropped_rows,
        filled_cells=rows.filled_cells,
        set_aside_rows=rows.set_aside_rows,
        fills=rows.fills,
        warnings=[*rows.warnings, *_about_gaps(rows), *_warnings(model, rows.columns.features)],
        alignment=alignment,
        tags=options.tags,
    )
    return StoredModel(model, rows.columns, history)


def order_of(columns: Columns, other: StoredModel) -> NDArray[np.intp]:
    """Where each of these features is among another model's, which must be the same ones."""
    ours, theirs = columns.features, other.columns.features
    by_position = columns.named != other.columns.named
    if ours == theirs or (by_position and len(ours) == len(theirs)):
        return np.arange(len(ours))
    if len(ours) == len(theirs):
        with contextlib.suppress(InvalidTable):
            return np.array(Names(theirs).require(ours, ""))
    unshared = quote_some(sorted(set(ours).symmetric_difference(theirs)))
    raise IncompatibleModels(f"{other.id!r} has other features. Only one side has {unshared}.")


def vectors_among(columns: Columns) -> Vectors | None:
    """Features whose names differ only in their digits, as x1, x2 or v[0], v[1] do, may be one vector."""
    if not columns.named:
        return None
    groups = defaultdict(list)
    for position, name in enumerate(columns.features):
        groups[name.translate(_NO_DIGITS)].append(position)
    return list(groups.values())


def _about_gaps(rows: RowSet[Moments | None]) -> Iterator[FitWarning]:
    count = rows.count
    if rows.fills is None and rows.dropped_rows > _MANY_DROPPED * (
        sent := count + rows.set_aside_rows + rows.dropped_rows
    ):
        yield FitWarning(
            code="many_dropped_rows",
            detail=f"{rows.dropped_rows:,} of {sent:,} rows were dropped for their gaps, and the rest may give a "
            "different answer. missing=estimate uses them all.",
        )
    if rows.fills == "mean" and (share := rows.filled_cells / (count * len(rows.columns.features))) > _MANY_FILLED:
        yield FitWarning(
            code="many_filled_cells",
            detail=f"{share:.0%} of the cells were filled with their column's mean, which weakens the correlations "
            "and the leading components. missing=estimate does not.",
        )


def _warnings(model: Model, features: list[str]) -> Iterator[FitWarning]:
    if constant := [features[j] for j in np.flatnonzero(model.deviations == 0)]:
        yield FitWarning(
            code="constant_column", detail=f"Constant, so no component uses it: {quote_some(constant, 20)}."
        )
    if dominant := dominant_feature(model):
        position, share = dominant
        yield FitWarning(
            code="dominant_column",
            detail=f"{quote(features[position])} holds {share:.1%} of the variance only because of its units. "
            "Unless the columns share a unit, use scaling=standard.",
        )
