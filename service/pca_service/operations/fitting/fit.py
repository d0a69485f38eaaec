"""Fitting rows from any source: every component from their moments, or the leading ones from products with them."""

from dataclasses import replace

from pca_core import InvalidOption, Model, Moments, Settings
from pca_core.calibrating import calibrate
from pca_core.fitting import repays_iterating
from pca_core.lanczos import BASIS_PER_VECTOR
from pca_core.truncation import fit_leading, truncate
from pca_service.blas import blas_threads
from pca_service.errors import LimitExceeded
from pca_service.limits import Limits
from pca_service.operations.fitting import merge
from pca_service.operations.fitting.build import as_stored, vectors_among, whole_model
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.reading import check_rows, read_rows
from pca_service.operations.fitting.row_set import RowSet
from pca_service.operations.fitting.source import Source
from pca_service.registry.registry import Registry
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import AnalysisOptions, AnyFitOptions, KOptions

Fit = tuple[Model, RowSet[Moments | None], Plan]

# However few components are wanted, the search may take as much memory as this many cells in each dimension would.
_FEWEST_SEARCHED = 64


def fit(source: Source, options: AnyFitOptions, registry: Registry, limits: Limits) -> tuple[StoredModel, Plan]:
    """A model, not yet stored, and the plan that its rows were read by."""
    reference = registry.get(options.align_to, limits) if options.align_to else None
    if options.base_model:
        model, rows, plan = _extend(registry.get(options.base_model, limits), source, options, limits)
    else:
        model, rows, plan = _fit(source, options, options.settings(), limits, validate=True, sample=options.calibrate)
    return as_stored(options, model, rows, reference), plan


def analyse(source: Source, options: AnalysisOptions, limits: Limits, *, validate: bool) -> Model:
    """A model that will not be stored."""
    settings = Settings(options.scaling, options.ddof, center=options.center)
    return _fit(source, options, settings, limits, validate=validate, sample=False)[0]


def _fit(
    source: Source, options: AnalysisOptions, settings: Settings, limits: Limits, *, validate: bool, sample: bool
) -> Fit:
    most, table = options.max_components, source.table
    _check_truncation(most, settings, has_target=options.target is not None)
    needs_moments = options.target is not None or options.robust or options.missing == "estimate"
    k = options.n_components if isinstance(options, KOptions) else None
    wanted = 0 if needs_moments else most or k or 0
    is_quicker = bool(most and table.matrix is not None and repays_iterating(len(table.matrix), table.width, most))
    if not (wanted and (table.is_sparse or (is_quicker and (table.n_rows or 0) * table.width <= limits.max_cells))):
        try:
            rows, plan = read_rows(source, options, settings, limits, validate=validate, sample=sample)
            whole = whole_model(rows, settings)
            return _cut(whole, most), rows, replace(plan, estimator=whole if plan.missing == "estimate" else None)
        except LimitExceeded:  # how many rows there are may show only as they are read
            if not wanted or source.table.width <= limits.max_eigen_size:
                raise
    checked, plan = check_rows(source, options, settings, limits, sample=sample)
    return calibrate(_search(source, checked, plan, settings, wanted, limits), checked.sample), checked, plan


def _search(source: Source, rows: RowSet[None], plan: Plan, settings: Settings, wanted: int, limits: Limits) -> Model:
    side = min(rows.count, plan.n_features)
    searched = min(max(BASIS_PER_VECTOR * wanted, _FEWEST_SEARCHED), side)
    advice = "Ask for fewer components." if searched > _FEWEST_SEARCHED else "Use fewer rows or fewer features."
    limits.check("max_cells", searched * side, "The number of cells in the vectors to be searched", advice)
    limits.check_leading(wanted, rows.count, plan.n_features)
    with blas_threads().replaced_by_pool() as pool, source.blocks(plan, pool) as blocks:
        return fit_leading(blocks, pool, settings, wanted, vectors_among(rows.columns))


def _extend(base: StoredModel, source: Source, options: AnyFitOptions, limits: Limits) -> Fit:
    earlier, settings = RowSet.of(base), merge.settings_for_extending(base, options)
    _check_truncation(options.max_components, settings, has_target=base.model.has_target)
    added, plan = read_rows(source, options, settings, limits, base.columns, sample=options.calibrate)
    rows = replace(
        merge.add(earlier, added, limits), columns=added.columns, warnings=added.warnings, sample=added.sample
    )
    parts = [(base.model, base.model.moments)] if options.calibrate else []
    return _cut(whole_model(rows, settings, parts), options.max_components), rows, plan


def _cut(model: Model, most: int | None) -> Model:
    return truncate(model, most) if most else model


def _check_truncation(most: int | None, settings: Settings, *, has_target: bool) -> None:
    if most and has_target:
        raise InvalidOption("A truncated model holds too little to predict a target. Leave out max_components.")
    if most and (settings.n_components or 0) > most:
        raise InvalidOption(f"n_components is {settings.n_components}, but max_components keeps only {most}.")
