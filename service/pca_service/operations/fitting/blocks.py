"""A table's features as blocks of rows, for a fit that needs only their products. Sparse ones stay sparse."""

import contextlib
from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from pca_core.arrays import Array
from pca_core.interruption import checkpoint
from pca_core.preprocessing import RefusedRow, keeps_sparse, preprocess
from pca_core.row_blocks import core_count, split
from pca_core.sampling import Sample
from pca_core.sparse import Rows, SparseRows
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import Scan, repair
from pca_service.tables.preprocessing import preprocess_block
from pca_service.tables.table import CellKind, Table, in_batches
from pca_service.tables.tally import Tally

_FEWEST_ROWS = 128  # in a block made of pieces: with fewer, its product would take longer to add than to make


def feature_blocks(table: Table, plan: Plan) -> Iterator[Rows]:
    """Of a table that has been scanned by this plan."""
    selection, row, whole = plan.selection(table), 0, _whole(table, plan)
    steps = plan.preprocess
    if _has_gaps(whole):
        whole, steps = _repaired(whole, plan), ()
    if whole is None:
        yield from in_batches(_by_pieces(table, plan), _FEWEST_ROWS)
        return
    for block in split(whole, core_count()):
        checkpoint()
        yield preprocess_block(block, steps, row, selection.name)
        row += len(block)


def scan_matrix(table: Table, plan: Plan, part: int = 0) -> Scan | None:
    """What `scan` would find, without a pass over the pieces. None unless the table came as one matrix."""
    if not (plan.leading and plan.positions) or (whole := _whole(table, plan)) is None:
        return None
    result = Scan(Tally.of_matrix(table), part_rows=(len(whole),))
    if _has_gaps(whole):
        return _with_gaps(result, whole, plan, part)
    with contextlib.suppress(RefusedRow):  # its block will name the row
        if plan.samples:
            sample = Sample.of(whole, part=part)
            result.samples = [Sample(preprocess(sample.rows, plan.preprocess), sample.places, sample.drawn_from)]
    return result


def _whole(table: Table, plan: Plan) -> Rows | None:
    return plan.selection(table).whole() if keeps_sparse(plan.preprocess) else None


def _has_gaps(rows: Rows | None) -> TypeGuard[SparseRows]:
    return isinstance(rows, SparseRows) and bool(np.isnan(rows.values.min(initial=0)))


def _with_gaps(result: Scan, sent: SparseRows, plan: Plan, part: int) -> Scan | None:
    if (rows := _repaired(sent, plan)) is None:
        return None
    gaps = np.bincount(sent.columns[np.isnan(sent.values)], minlength=sent.width)
    counts, used = result.tally.counts, plan.positions
    counts[CellKind.NUMBER, used] = np.minimum(counts[CellKind.NUMBER, used], len(sent) - gaps)
    counts[CellKind.MISSING, used] = gaps
    result.part_rows, result.dropped_rows = (len(rows),), len(sent) - len(rows)
    if plan.fill is not None:
        sums = np.bincount(rows.columns, rows.values, rows.width)
        result.filled, result.from_fill = gaps, sums - len(rows) * np.array(plan.fill)
    result.samples = [Sample.of(rows, part=part)] if plan.samples and len(rows) else []
    return result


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
