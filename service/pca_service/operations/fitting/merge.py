"""Adding up the rows of several models, or of a model and a table, when that equals one fit of them all."""

from dataclasses import replace

import numpy as np

from pca_core import InvalidOption, Moments, Settings
from pca_core.interruption import checkpoint
from pca_service.errors import IncompatibleModels, quote
from pca_service.limits import Limits
from pca_service.operations.fitting.build import as_stored, order_of, whole_model
from pca_service.operations.fitting.row_set import RowSet
from pca_service.registry.registry import Registry
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import AnyFitOptions, KOptions, MergeOptions


def merge(options: MergeOptions, registry: Registry, limits: Limits) -> StoredModel:
    first = registry.get(options.model_ids[0], limits)
    rows, layout = RowSet.of(first), first.columns
    orders = {first.id: np.arange(first.model.moments.width)}
    for name in options.model_ids[1:]:
        checkpoint()
        other = registry.get(name, limits)
        more = RowSet.of(other)
        _require_same(first, _settings_of(other), repr(other.id))
        order = order_of(layout, other)
        if other.columns.named and not layout.named:  # the first names seen are those that the rest must match
            layout = other.columns
        orders[other.id] = np.append(order, len(order)) if other.model.has_target else order
        rows = add(rows, replace(more, moments=more.moments.select(orders[other.id])), limits)
    reference = registry.get(options.align_to, limits) if options.align_to else None
    # Fetched again one at a time, since together they might not fit in memory.
    models = ((registry.get(model_id, limits).model, order) for model_id, order in orders.items())
    parts = ((model, model.moments.select(order)) for model, order in models)
    return as_stored(options, whole_model(rows, _with_k(first, options), parts), rows, reference)


def settings_for_extending(base: StoredModel, options: AnyFitOptions) -> Settings:
    """The base's own. A request may repeat them, but not contradict them."""
    if options.robust:
        raise InvalidOption("robust needs all the rows, and base_model has none. Fit the new rows alone, then merge.")
    _require_same(base, options.model_dump(include=options.model_fields_set), "the request")
    features = {name.casefold() for name in base.columns.features}
    features |= {name.rpartition("[")[0] for name in features if name.endswith("]")}
    named, excluded = (
        {name.strip().casefold() for name in names or ()} for names in (options.features, options.exclude)
    )
    left_out = named and any(name not in named and name.rpartition("[")[0] not in named for name in features)
    if left_out or named - features - excluded or excluded & features:
        raise IncompatibleModels(f"{base.id!r} settles the features, so features and exclude cannot change them.")
    return _with_k(base, options)


def add(rows: RowSet[Moments], more: RowSet[Moments], limits: Limits) -> RowSet[Moments]:
    for part in (rows, more):
        if part.filled_cells:
            raise IncompatibleModels(
                f"{_name(part)} had missing cells filled from its own rows (missing={part.fills}), so the sum would "
                "not equal one fit of all the rows. Use missing=drop."
            )
    if not set(rows.batches).isdisjoint(more.batches):
        raise IncompatibleModels(
            f"{_name(more)} is repeated, or shares rows with a model before it. They would count twice."
        )
    if sum(part.moments.count + part.dropped_rows for part in (rows, more)) >= 2**53:
        raise IncompatibleModels("Together the models have more rows than can be counted exactly.")
    limits.check_fit(rows.moments.count + more.moments.count, len(rows.columns.features))
    return replace(
        rows,
        moments=rows.moments + more.moments,
        count=rows.count + more.count,
        columns=rows.columns.model_copy(update={"na_values": rows.columns.markers(more.columns.na_values)}),
        batches=rows.batches + more.batches,
        parents=rows.parents + more.parents,
        dropped_rows=rows.dropped_rows + more.dropped_rows,
        set_aside_rows=rows.set_aside_rows + more.set_aside_rows,
    )


def _name(rows: RowSet[Moments]) -> str:
    return repr(rows.parents[0]) if rows.parents else "The new table"


def _settings_of(stored: StoredModel) -> dict[str, object]:
    settings = stored.model.settings
    return {
        "scaling": settings.scaling,
        "ddof": settings.ddof,
        "whiten": settings.whiten,
        "center": settings.center,
        "target": stored.columns.target,
        "preprocess": stored.columns.preprocess,
    }


def _require_same(stored: StoredModel, given: dict[str, object], giver: str) -> None:
    for name, value in _settings_of(stored).items():
        if str(given.get(name, value)).strip().casefold() != str(value).casefold():
            ours, theirs = (str(each) if isinstance(each, list) else quote(each) for each in (value, given[name]))
            raise IncompatibleModels(f"{name} is {ours} in {stored.id!r} but {theirs} in {giver}. They must agree.")


def _with_k(stored: StoredModel, options: KOptions) -> Settings:
    if options.n_components is None and options.variance is None:
        return stored.model.settings
    return replace(stored.model.settings, n_components=options.n_components, variance=options.variance)
