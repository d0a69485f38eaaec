"""One pass over rows, in bounded memory. Scans of parts add up, on one machine or across a cluster."""

import operator
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from pca_core import Moments
from pca_core.arrays import Array
from pca_core.imputation import estimate
from pca_core.interruption import checkpoint
from pca_core.regression import contiguous_folds, shuffled_folds
from pca_core.row_blocks import core_count
from pca_core.sampling import Sample, gathered
from pca_service.ahead import map_ahead
from pca_service.errors import InvalidCell
from pca_service.limits import Limits
from pca_service.operations.fitting.plan import Plan
from pca_service.tables.table import PIECE_CELLS, Piece, Table, in_batches
from pca_service.tables.tally import Tally

# A batch must repay its fixed costs and the adding of its square of products, without taking much memory.
_ROWS_PER_COLUMN, _FEWEST_BATCH_CELLS, _MOST_BATCH_CELLS = 4, PIECE_CELLS // 4, 4 * PIECE_CELLS
_MOST_UNDER_WAY = 4  # one thread reads batches about as fast as this many can sum them up


@dataclass
class Scan:
    tally: Tally
    folds: dict[int, Moments] = field(default_factory=dict)
    """Just one, unless the plan cross-validates."""
    samples: list[Sample] = field(default_factory=list)
    held: list[Array] = field(default_factory=list)
    """The rows themselves, gaps and all, in place of those two if the plan holds them."""
    part_rows: tuple[int, ...] = ()
    dropped_rows: int = 0
    filled: NDArray[np.int64] | int = 0
    """Cells filled in each column."""
    from_fill: Array | float = 0
    """How far the cells of each column are from the plan's fill, in sum."""
    fault: InvalidCell | None = None
    """The first bad cell. It is held back, since its column may yet turn out to be text."""

    @classmethod
    def of(cls, tally: Tally, plan: Plan, batch: Array, part: int = 0, first_row: int = 0, expected: int = 0) -> "Scan":
        """Of complete rows, from `first_row` on among the `expected` usable ones of this part."""
        taken = cls(tally)
        if not plan.leading:
            folds = _folds(plan, batch, sum(plan.part_rows[:part]) + first_row)
            taken.folds = {fold: Moments.of(rows, bounds=plan.bounds) for fold, rows in folds}
        elif plan.fill is not None:
            taken.from_fill = (batch - plan.fill).sum(axis=0)
        if plan.samples:
            taken.samples = [Sample.of(batch[:, : plan.n_features], first_row, part, expected)]
        return taken

    def include(self, later: "Scan") -> None:
        """What has been taken from the rows that come next."""
        self.from_fill += later.from_fill
        self.samples = gathered(self.samples + later.samples)
        self.held += later.held
        for fold, moments in later.folds.items():
            self.folds[fold] = self.folds[fold] + moments if fold in self.folds else moments


def scan(
    table: Table,
    pieces: Iterable[Piece],
    plan: Plan,
    limits: Limits,
    part: int = 0,
    first_row: int = 0,
    before: int = 0,
    pool: Executor | None = None,
) -> Scan:
    """Messages count rows from `first_row`. Folds and the sample count usable ones, and this part has had `before`.

    A `pool` sums up some batches while the next are read, with the same result.
    """
    result = Scan(Tally.none(table.width))
    width, features = len(plan.positions), plan.n_features
    selection = plan.selection(table) if features else None

    def matrices() -> Iterator[Array]:
        row, used = first_row, 0
        for piece in pieces:
            result.tally += Tally.of(piece, plan.na_values)
            if selection is None or result.fault:
                continue
            try:
                matrix, missing = selection.take(piece, row)
            except InvalidCell as fault:
                result.fault = fault.with_traceback(None)
                continue
            row += len(matrix)
            if missing is not None:
                matrix = repair(plan, matrix, missing)
                result.dropped_rows += len(missing) - len(matrix)
                result.filled += missing.sum(axis=0) * (plan.fills is not None)
            used += len(matrix)
            check_size(plan, used, limits)
            yield matrix

    done, expected = 0, 0 if plan.missing == "drop" else table.n_rows or 0

    def batches() -> Iterator[tuple[int, Array]]:
        nonlocal done
        for batch in in_batches(matrices(), 1 if plan.leading else _batch_rows(width or 1)):
            checkpoint()
            yield before + done, batch
            done += len(batch)

    def sum_up(placed: tuple[int, Array]) -> Scan:
        start, batch = placed
        if plan.holds_rows:
            return Scan(result.tally, held=[batch])
        return Scan.of(result.tally, plan, batch, part, start, expected)

    under_way = min(core_count(), _MOST_UNDER_WAY)
    for taken in map_ahead(pool, sum_up, batches(), under_way) if pool else map(sum_up, batches()):
        result.include(taken)
    result.part_rows = (done,)
    return result


def _batch_rows(width: int) -> int:
    """More rows than columns in a batch means that wide data is one batch, and is copied once."""
    return max(width + 1, min(_ROWS_PER_COLUMN * width, _MOST_BATCH_CELLS // width), _FEWEST_BATCH_CELLS // width)


def check_size(plan: Plan, rows: int, limits: Limits) -> None:
    if not plan.leading:
        limits.check_fit(rows, plan.n_features, could_truncate=not (plan.holds_rows or plan.has_target or plan.extends))
    if plan.holds_rows:
        what = f"{'robust' if plan.robust else 'missing=estimate'} holds the table in memory, and its number of cells"
        limits.check("max_cells", rows * len(plan.positions), what, "Fit a sample of the rows, or do without it.")


def _folds(plan: Plan, batch: Array, rows_before: int) -> Iterator[tuple[int, Array]]:
    if plan.folds is None:
        return iter([(0, batch)])
    rows, count = np.arange(len(batch)) + rows_before, sum(plan.part_rows)
    folds = contiguous_folds(rows, count) if count else shuffled_folds(rows)
    return ((fold, batch[folds == fold]) for fold in np.unique(folds).tolist())


def total(result: Scan) -> Moments:
    return reduce(operator.add, result.folds.values())


def repair(plan: Plan, matrix: Array, missing: NDArray[np.bool]) -> Array:
    if plan.missing == "drop":
        return matrix[~missing.any(axis=1)]
    if plan.estimator:
        return estimate(plan.estimator, matrix[:, : plan.n_features])
    return matrix if plan.fill is None else np.where(missing, plan.fill, matrix)


def combine(plan: Plan, limits: Limits, *scans: Scan) -> Scan:
    """The scan of consecutive parts, from those of each."""
    result = Scan(reduce(operator.add, (each.tally for each in scans)))
    result.part_rows = tuple(rows for each in scans for rows in each.part_rows)
    check_size(plan, sum(result.part_rows), limits)
    for each in scans:
        result.dropped_rows += each.dropped_rows
        result.filled += each.filled
        result.fault = result.fault or each.fault
        result.include(each)
    return result
