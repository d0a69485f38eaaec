"""Reading a fit's rows: guess the plan from the first piece, and scan again only if it was wrong."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pca_core import InvalidData, Moments, Settings
from pca_core.preprocessing import RefusedRow, Step, preprocess
from pca_core.sampling import Sample
from pca_service.errors import InvalidCell, quote, shorten
from pca_service.findings import FitWarning
from pca_service.limits import Limits
from pca_service.operations.fitting.build import vectors_among
from pca_service.operations.fitting.held_rows import sum_held_rows
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.row_set import RowSet
from pca_service.operations.fitting.scan import Scan, total
from pca_service.operations.fitting.source import Source
from pca_service.schemas.options import AnalysisOptions
from pca_service.tables.columns import Columns
from pca_service.tables.roles import Roles
from pca_service.tables.table import CellKind, Piece, Table
from pca_service.tables.vectors import expand_vectors, expecting_vectors

_Taken = TypeVar("_Taken", Moments, None)


def read_rows(
    source: Source,
    options: AnalysisOptions,
    settings: Settings,
    limits: Limits,
    fixed: Columns | None = None,
    *,
    validate: bool = False,
    sample: bool = False,
) -> tuple[RowSet[Moments], Plan]:
    """`fixed` columns are looked for; otherwise they are chosen. To `validate` a target, rows are dealt into folds."""
    if fixed and (table := expecting_vectors(source.table, fixed.vectors, limits)) is not source.table:
        source.start_from(table)
    plan, result, columns, warnings = _scan(source, options, settings, limits, fixed, validate=validate, sample=sample)
    sent = sum(result.part_rows) + result.dropped_rows
    moments, plan = sum_held_rows(result, plan, vectors_among(columns)) if plan.holds_rows else (total(result), plan)
    rows = _row_set(moments, plan, result, columns, warnings)
    return replace(rows, set_aside_rows=sent - rows.dropped_rows - rows.count), plan


def check_rows(
    source: Source, options: AnalysisOptions, settings: Settings, limits: Limits, *, sample: bool
) -> tuple[RowSet[None], Plan]:
    """Like `read_rows`, but takes no moments: the leading components are to be found from products with the rows."""
    plan, result, columns, warnings = _scan(source, options, settings, limits, None, sample=sample, leading=True)
    return _row_set(None, plan, result, columns, warnings), plan


def _scan(
    source: Source,
    options: AnalysisOptions,
    settings: Settings,
    limits: Limits,
    fixed: Columns | None,
    *,
    sample: bool,
    validate: bool = False,
    leading: bool = False,
) -> tuple[Plan, Scan, Columns, list[FitWarning]]:
    table, roles = source.table, Roles(source.table, source.first, options, fixed)

    def plan_for(positions: list[int]) -> Plan:
        has_target, steps = bool(positions) and (fixed or options).target is not None, (fixed or options).preprocess
        # Any of a column's own values will do to begin with: the scan shows how far the mean is from it.
        fills = options.missing == "mean" and not options.robust
        fill = _some_values(roles.first, positions, steps, len(positions) - has_target) if fills else None
        folds = options.cv_folds if validate and has_target else None
        return Plan(
            positions,
            has_target,
            options.missing,
            settings.needs_bounds,
            fill,
            folds,
            roles.na_values,
            sample,
            options.robust,
            steps,
            leading,
            extends=fixed is not None,
        )

    plan = plan_for(roles.guess())
    result = source.scan(plan)
    if table.may_hold_vectors and (late := result.tally.late_vectors()):
        source.start_from(expand_vectors(table, late, limits))
        return _scan(source, options, settings, limits, fixed, sample=sample, validate=validate, leading=leading)
    positions, columns, warnings = roles.settle(result.tally)
    if positions != plan.positions:
        result = source.scan(plan := plan_for(positions))
    _require_usable(table, plan, result)
    if not plan.holds_rows and (settled := _settle(plan, result)) != plan:
        result = source.scan(plan := settled)
        _require_usable(table, plan, result)
    return plan, result, columns, warnings


def _row_set(moments: _Taken, plan: Plan, result: Scan, columns: Columns, warnings: list[FitWarning]) -> RowSet[_Taken]:
    return RowSet(
        moments,
        moments.count if moments else sum(result.part_rows),
        columns,
        batches=[secrets.token_hex(8)],
        dropped_rows=result.dropped_rows,
        filled_cells=int(np.sum(result.filled)),
        fills=plan.fills,
        warnings=warnings,
        folds=list(result.folds.values()) if plan.folds else (),
        sample=Sample.joined(result.samples) if result.samples else None,
    )


def _some_values(piece: Piece, positions: list[int], steps: Sequence[Step], n_features: int) -> list[float]:
    numbers = piece.numbers[:, positions]
    row = numbers[np.isfinite(numbers).argmax(axis=0), range(len(positions))]
    with contextlib.suppress(RefusedRow), np.errstate(invalid="ignore"):  # the scan will name the row
        row[None, :n_features] = preprocess(row[None, :n_features], steps)
    values: list[float] = np.nan_to_num(row).tolist()
    return values


def _settle(plan: Plan, result: Scan) -> Plan:
    """Fill in what only a whole pass can tell: the columns' means, and the number of rows."""
    if plan.fill is not None and np.any(result.filled):
        count, sums = sum(result.part_rows), result.from_fill
        if not plan.leading:
            moments = total(result)
            sums = ((moments.shift - plan.fill) + moments.offset) * count
        plan = replace(plan, fill=np.add(plan.fill, sums / np.subtract(count, result.filled)).tolist())
    return replace(plan, part_rows=result.part_rows) if plan.folds == "contiguous" else plan


def _require_usable(table: Table, plan: Plan, result: Scan) -> None:
    if result.fault:
        raise result.fault
    numbers, booleans = result.tally.counts[np.ix_([CellKind.NUMBER, CellKind.BOOLEAN], plan.positions)] > 0
    for faulty, fault in [
        (numbers & booleans, "mixes numbers with true and false"),
        (~numbers & ~booleans, "is empty"),
    ]:
        if faulty.any():
            name = table.name(plan.positions[faulty.argmax()])
            raise InvalidCell(f"Column {quote(name)} {fault}. Correct it, or leave it out.", column=shorten(name))
    if not any(result.part_rows):
        raise InvalidData(f"All {result.dropped_rows:,} rows have a missing cell. Exclude the emptiest columns.")
