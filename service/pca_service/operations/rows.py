"""What every use of a model on rows needs: the rows as its features, a k, and results that come batch by batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pca_core import Model
from pca_core.arrays import Array
from pca_core.imputation import estimate
from pca_core.interruption import checkpoint
from pca_core.limits import ControlLimits, control_limits
from pca_core.rules import recommend
from pca_core.sparse import Rows
from pca_core.spectrum import DEFAULT_VARIANCE
from pca_service.limits import Limits
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import KOptions, OutlierOptions, RowOptions
from pca_service.schemas.replies import Schema
from pca_service.tables.formats import Frame
from pca_service.tables.labels import Labels
from pca_service.tables.names import Names
from pca_service.tables.preprocessing import Preprocessing
from pca_service.tables.rows import FeatureRows, Repair, feature_positions, with_model_width
from pca_service.tables.selection import Selection
from pca_service.tables.table import Table, stack
from pca_service.tables.vectors import expecting_vectors

ReplyT = TypeVar("ReplyT", bound=Schema, covariant=True)

_MISSING_ADVICE = "Give missing=estimate to infer it from its row, or missing=mean to fill in the model's mean."
_MOST_KNOWN_LIMITS = 64


@dataclass(slots=True)
class RowResults(Generic[ReplyT]):
    """A row of results for each row of a table, not yet computed.

    `map(compute, rows)` streams them by batch in flat memory. The methods gather them into one reply.
    """

    rows: FeatureRows
    names: Sequence[str]
    compute: Callable[[Rows], Array]
    """From a batch of rows to its (n, len(names)) results."""
    describe: Callable[[Array], ReplyT]
    """From all the results to the JSON reply."""
    booleans: tuple[str, ...] = ()
    extra_cells: int = 0
    """What each row adds to the JSON reply, beyond its results."""
    compute_for_reply: Callable[[Rows], Array] | None = None
    """In place of `compute`, where it has those extra cells to note."""

    def as_frame(self, limits: Limits) -> Frame:
        values = gather(self.rows, self.compute, len(self.names), limits)
        return Frame(self.names, values, self.rows.labels.all(), self.booleans)

    def as_reply(self, limits: Limits) -> ReplyT:
        compute = self.compute_for_reply or self.compute
        return self.describe(gather(self.rows, compute, len(self.names) + self.extra_cells, limits))


def gather(rows: FeatureRows, compute: Callable[[Rows], Array], cells_per_row: int, limits: Limits) -> Array:
    """Every batch's results as one matrix, refused as soon as it is clear that it will be too large."""
    # Where the count is known, batches go straight to their place: joining them would take twice the memory.
    promised, filled, room = rows.expected, 0, None
    others: list[Array] = []
    for matrix in rows:
        checkpoint()
        limits.check_result(rows.expected * cells_per_row)
        result = compute(matrix)
        if others or len(result) == promised or filled + len(result) > promised:
            others.append(result)
            continue
        if room is None:
            room = np.empty((promised, result.shape[1]), result.dtype)
        room[filled : filled + len(result)] = result
        filled += len(result)
    return stack(others if room is None else [room[:filled], *others])


def new_rows(
    stored: StoredModel,
    table: Table,
    options: RowOptions,
    limits: Limits,
    *,
    may_default: bool = True,
    extra: str | None = None,
    repair: Repair | None = None,
) -> FeatureRows:
    """The table's rows as the model's features. `extra` names one more column to gather.

    `repair` deals with gaps in place of the usual `filling`.
    """
    if table.is_open_ended:
        table = with_model_width(table, stored.columns, limits)
    table = expecting_vectors(table, stored.columns.vectors, limits)
    missing: str = options.missing or (may_default and stored.history.fills) or "error"
    labels = Labels(table, options.index_column or stored.columns.index_among(table.names), limits)
    positions = feature_positions(table, stored.columns, labels.columns, with_target=False)
    may_lack = 0 if missing == "error" else len(positions)
    preprocess, markers = stored.columns.preprocess, stored.columns.markers(options.na_values)
    steps = Preprocessing(preprocess, len(positions), missing == "drop") if preprocess else None
    selection = Selection(table, positions, may_lack, _MISSING_ADVICE, markers, steps, ("estimate", "mean"))
    repair = None if missing == "error" else repair or filling(stored.model, missing)
    position = None if extra is None else Names(table.all_names()).require([extra], "color_by names")[0]
    return FeatureRows(table, selection, labels, repair, limits, position)


def reduced_k(stored: StoredModel, options: KOptions) -> tuple[int, float | None]:
    """k for work that is pointless with every component, and the variance that chose it, if one did."""
    model = stored.model
    if named := model.named_k(options.n_components, options.variance):
        return model.resolve_k(*named), named[1]
    return model.spectrum.usual_k, DEFAULT_VARIANCE if model.spectrum.reaches(DEFAULT_VARIANCE) else None


def recommended_k(stored: StoredModel, options: KOptions) -> int:
    """k for reading a model: the one named in the request or at the fit, or else the recommended one."""
    named = stored.model.named_k(options.n_components, options.variance)
    return stored.model.resolve_k(*named) if named else recommend(stored.model.spectrum).n_components


def outlier_limits(stored: StoredModel, k: int, options: OutlierOptions) -> ControlLimits:
    key = (k, options.confidence, options.limits)
    if (limits := stored.known_limits.get(key)) is None:
        if len(stored.known_limits) >= _MOST_KNOWN_LIMITS:
            stored.known_limits.clear()
        limits = stored.known_limits[key] = control_limits(stored.model, *key)
    return limits


def filling(model: Model, missing: str) -> Repair:
    if missing == "mean":
        mean = model.fitted_mean
        return lambda matrix, absent: np.where(absent, mean, matrix)
    return lambda matrix, absent: estimate(model, matrix)
