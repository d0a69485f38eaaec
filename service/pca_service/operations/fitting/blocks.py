"""A table's features as blocks of rows, for a fit that needs only their products. Sparse ones stay sparse."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pca_core.arrays import Array
from pca_core.interruption import checkpoint
from pca_core.preprocessing import RefusedRow, Step, keeps_sparse, preprocess
from pca_core.row_blocks import core_count, split
from pca_core.sampling import Sample
from pca_core.sparse import Rows, SparseRows
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import Scan, repair
from pca_service.tables.preprocessing import preprocess_block
from pca_service.tables.selection import Selection
from pca_service.tables.table import CellKind, Table, in_batches
from pca_service.tables.tally import Tally

_FEWEST_ROWS = 128  # in a block made of pieces: with fewer, its product would take longer to add than to make


class _Whole(NamedTuple):
    rows: Rows
    steps: Sequence[Step]
    """The preprocessing that they still need."""


def feature_blocks(table: Table, plan: Plan) -> Iterator[Rows]:
    """Of a table that has been scanned by this plan."""
    if (whole := _whole(table, plan)) is None:
        return in_batches(_by_pieces(table, plan), _FEWEST_ROWS)
    return _in_blocks(whole, plan.selection(table))


def scan_matrix(table: Table, plan: Plan, part: int = 0) -> Scan | None:
    """What `scan` would find, without a pass over the pieces. None unless the table came as one matrix."""
    if not (plan.leading and plan.positions) or (whole := _whole(table, plan)) is None:
        return None
    count, tally = len(whole.rows), Tally.of_matrix(table, plan.na_values)
    result = Scan(tally, part_rows=(count,), dropped_rows=(table.n_rows or 0) - count)
    if plan.fill is not None:  # another part may have gaps, even if this has none
        result.filled = tally.counts[CellKind.MISSING, plan.positions]
        sums = sum(map(_column_sums, _in_blocks(whole, plan.selection(table))))
        result.from_fill = sums - count * np.array(plan.fill)
    with contextlib.suppress(RefusedRow):  # its block will name the row
        if plan.samples and count:
            sample = Sample.of(whole.rows, part=part)
            result.samples = [Sample(preprocess(sample.rows, whole.steps), sample.places, sample.drawn_from)]
    return result


def _whole(table: Table, plan: Plan) -> _Whole | None:
    rows = plan.selection(table).whole() if keeps_sparse(plan.preprocess) else None
    if isinstance(rows, SparseRows) and rows.has_gaps:
        return None if (rows := _repaired(rows, plan)) is None else _Whole(rows, ())
    return None if rows is None else _Whole(rows, plan.preprocess)


def _in_blocks(whole: _Whole, selection: Selection) -> Iterator[Rows]:
    row = 0
    for block in split(whole.rows, core_count()):
        checkpoint()
        yield preprocess_block(block, whole.steps, row, selection.name)
        row += len(block)


def _column_sums(rows: Rows) -> Array:
    if isinstance(rows, SparseRows):
        return np.asarray(np.bincount(rows.columns, rows.values, rows.width), np.float64)
    return np.asarray(rows.sum(axis=0, dtype=np.float64))


def _repaired(rows: SparseRows, plan: Plan) -> SparseRows | None:
    """Preprocessed, with their gaps dropped or filled. None if a step refuses a row, which the pieces will name."""
    if plan.missing == "drop":
        rows = rows[np.flatnonzero(rows.sum_rows(np.isnan(rows.values)) == 0)]
    try:
        prepared = preprocess(rows, plan.preprocess)
    except RefusedRow:
        return None
    assert isinstance(prepared, SparseRows)
    if plan.fill is None:
        return prepared
    return prepared.with_values(np.where(np.isnan(rows.values), np.array(plan.fill)[rows.columns], prepared.values))


def _by_pieces(table: Table, plan: Plan) -> Iterator[Array]:
    selection, row = plan.selection(table), 0
    for piece in table.pieces(frozenset()):
        checkpoint()
        matrix, missing = selection.take(piece, row)
        row += len(matrix)
        yield matrix if missing is None else repair(plan, matrix, missing)
