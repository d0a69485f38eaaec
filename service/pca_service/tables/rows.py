"""Rows to be run through a model: matched to its features, with their gaps dealt with, and their labels."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import BLOCK_CELLS, Array
from pca_core.preprocessing import keeps_sparse
from pca_core.sparse import Rows, SparseRows
from pca_service.errors import InvalidTable, shorten
from pca_service.limits import Limits
from pca_service.tables.columns import Columns
from pca_service.tables.labels import Labels
from pca_service.tables.names import Names
from pca_service.tables.preprocessing import preprocess_block
from pca_service.tables.role_rules import recognise
from pca_service.tables.selection import Selection
from pca_service.tables.sparse import columns_of, widened
from pca_service.tables.table import PIECE_CELLS, Piece, Table, in_batches
from pca_service.tables.tally import text_columns
from pca_service.tables.values import Value
from pca_service.tables.vectors import require_lengths

Repair = Callable[[Array, NDArray[np.bool]], Array]
"""Makes a matrix whole, given which cells are missing."""

# Rows with few entries still have a full row of results.
_MOST_SPARSE_ROWS = 1 << 14
_FEWEST_ROWS = 64  # in a batch, to repay reading all of a wide model's weights
_is_score = re.compile(r"\s*PC\d+\s*", re.IGNORECASE).fullmatch


class FeatureRows:
    """Iterate for blocks of rows. Afterwards `labels`, `incomplete` and `extra` describe the rows that went by.

    Sparse rows stay sparse and float32 stays float32, wherever no cell needs a closer look.
    """

    def __init__(
        self,
        table: Table,
        selection: Selection,
        labels: Labels,
        repair: Repair | None,
        limits: Limits,
        extra: int | None = None,
        *,
        has_target: bool = False,
    ) -> None:
        """With `has_target`, the last column selected is checked and repaired like the others, and then left out."""
        self._table, self._selection, self._repair, self._extra = table, selection, repair, extra
        self._features = slice(len(selection.positions) - has_target)
        self._limits, self._cells_made_dense = limits, 0
        self.labels = labels
        self.count = 0
        self.incomplete: list[int] = []
        self.extra: list[Value] = []

    def __iter__(self) -> Iterator[Rows]:
        table, keep = self._table, self.labels.start(self._selection.positions)
        if table.matrix is not None and not self._needs_pieces():
            if isinstance(table.matrix, SparseRows):
                if isinstance(rows := self._selection.whole(), SparseRows):
                    return self._sparse_blocks(table.matrix, rows)
            elif table.matrix.dtype == np.float32:
                return self._dense_blocks(table.matrix)
        return in_batches(self._matrices(keep), max(_FEWEST_ROWS, BLOCK_CELLS // table.width))

    @property
    def expected(self) -> int:
        """How many rows there will be, as far as is known yet."""
        return self._table.n_rows or self.count

    @property
    def width(self) -> int:
        return self._table.width

    def were_verbatim(self, sent: object) -> bool:
        """Whether the rows that went by were those of the table `sent`, whole, unchanged and unlabelled."""
        ours, theirs = self._table.matrix, getattr(sent, "matrix", None)
        is_widened = isinstance(ours, SparseRows) and isinstance(theirs, SparseRows) and ours.values is theirs.values
        is_whole = (self._table is sent or is_widened) and self._selection.takes_all
        return is_whole and self._selection.changes_nothing and not self.incomplete and self.labels.all() is None

    def _needs_pieces(self) -> bool:
        """For the cells of a column of the matrix itself, or for a step that makes sparse rows dense."""
        table, steps = self._table, self._selection.preprocessing
        if steps and table.is_sparse and not keeps_sparse(steps.steps):
            return True
        looked_at = self.labels.columns if self._extra is None else [*self.labels.columns, self._extra]
        return bool(looked_at) and not (table.beside or {}).keys() >= set(looked_at)

    def _sparse_blocks(self, matrix: SparseRows, rows: SparseRows) -> Iterator[Rows]:
        """`rows` are the selected columns of the table's `matrix`."""
        if beside := self._table.beside:
            first = next(self._table.pieces(frozenset()))
            others = Piece(np.broadcast_to(np.nan, (len(rows), self._table.width)), beside)
            self.labels.add(first)
            if self.labels.consulted():
                self.labels.add(others.part(len(first.numbers), len(rows)))
            self.extra += () if self._extra is None else self._selection.values(others, self._extra)
        step = max(1, min(PIECE_CELLS * len(rows) // max(1, len(rows.values)), _MOST_SPARSE_ROWS))
        for start in range(0, len(rows), step):
            block = rows if len(rows) <= step else rows[start : start + step]
            if self._repair and block.has_gaps:
                yield from self._around_gaps(matrix[start : start + step], block)
            else:
                yield self._preprocessed(columns_of(block, self._features))

    def _around_gaps(self, matrix: SparseRows, rows: SparseRows) -> Iterator[Rows]:
        """Only the pieces that have a gap are made dense."""
        step = max(1, PIECE_CELLS // matrix.width)
        pieces = [slice(start, start + step) for start in range(0, len(rows), step)]
        have_gaps = [rows[piece].has_gaps for piece in pieces]
        self._cells_made_dense += min(sum(have_gaps) * step, len(rows)) * matrix.width
        self._limits.check_filled_in(self._cells_made_dense)
        for piece, has_gap in zip(pieces, have_gaps, strict=True):
            if not has_gap:
                yield self._preprocessed(columns_of(rows[piece], self._features))
            elif len(repaired := self._repaired(Piece(matrix[piece].dense()))):
                yield repaired

    def _dense_blocks(self, matrix: NDArray[np.floating[Any]]) -> Iterator[Rows]:
        step = max(_FEWEST_ROWS, PIECE_CELLS // self._table.width)
        for start in range(0, len(matrix), step):
            block = matrix[start : start + step]
            if (rows := self._selection.of_dense(block)) is not None:
                yield self._preprocessed(rows[:, self._features])
            else:
                with np.errstate(invalid="ignore"):
                    piece = Piece(block.astype(np.float64))
                yield self._completed(piece)
            if self._table.release:
                self._table.release()

    def _preprocessed(self, rows: Rows) -> Rows:
        first_row, steps = self.count, self._selection.preprocessing
        self.count += len(rows)
        return preprocess_block(rows, steps.steps, first_row, self._selection.name) if steps else rows

    def _matrices(self, keep: frozenset[int]) -> Iterator[Array]:
        unused = self._unused()
        for piece in self._table.pieces(keep, unused):
            piece = self.labels.add(piece)
            if not self.count:  # the first rows show which columns cannot be the labels
                unused |= self._unused()
            if len(piece.numbers):
                yield self._completed(piece)

    def _completed(self, piece: Piece) -> Array:
        matrix = self._repaired(piece)
        if self._extra is not None:
            self.extra += self._selection.values(piece, self._extra)
        return matrix

    def _repaired(self, piece: Piece) -> Array:
        matrix, missing = self._selection.take(piece, self.count)
        if missing is not None and self._repair:
            self.incomplete += (self.count + np.flatnonzero(missing.any(axis=1))).tolist()
            matrix = self._repair(matrix, missing)
        self.count += len(piece.numbers)
        return matrix if matrix.shape[1] == self._features.stop else matrix[:, self._features]

    def _unused(self) -> set[int]:
        positions, width = self._selection.positions, self._table.width
        if len(positions) == width:
            return set()
        return set(range(width)).difference(positions, self.labels.consulted(), [self._extra])


def with_model_width(table: Table, columns: Columns, limits: Limits) -> Table:
    """Sparse rows that came without n_features."""
    chosen_out = (column.reason in ("not in features", "excluded") for column in columns.ignored)
    if columns.positions or (columns.named and any(chosen_out)):
        raise InvalidTable(
            "The model leaves out some columns of the table that it was fitted to, so the indices could count "
            "either. Give n_features."
        )
    return widened(table, len(columns.features) if columns.named else columns.source_width, "the model has", limits)


def feature_positions(table: Table, columns: Columns, labels: Sequence[int], *, with_target: bool) -> Sequence[int]:
    """Where a model's features are in a table, followed by its target if that is wanted."""
    wanted = columns.with_target if with_target else columns.features
    if table.names is not None and columns.named:
        require_lengths(table, columns.vectors, wanted, "the model's have")
        if table.names == wanted:
            return range(table.width)
        return Names(table.names).require(wanted, f"the model needs{_transpose_advice(table, columns)}")
    # Laid out like the table that was fitted.
    if not (columns.named or table.names) and table.width == columns.source_width:
        positions = (columns.positions or range(table.width))[: len(wanted)]
        if not labels or set(labels).isdisjoint(positions):
            return positions
    others = [j for j in range(table.width) if j not in labels] if labels else range(table.width)
    if len(others) > len(wanted) and not table.numbers_only:
        first = next(table.pieces(frozenset()))
        ignored = {*text_columns(first, others), *recognise(table, first, others)}
        others = [j for j in others if j not in ignored]
    if len(others) != len(wanted):
        raise InvalidTable(
            f"The rows have {len(others)} columns, labels aside, but the model needs {len(wanted)}"
            f"{_transpose_advice(table, columns)}. "
            "Unless both the rows and the model have column names, columns are matched by position."
        )
    return others


def _transpose_advice(table: Table, columns: Columns) -> str:
    if not columns.transposed:
        return ""
    options = ["transpose=true"] if table.set_aside is None else []
    options += [f"index_column={shorten(columns.index_column)}"] if columns.index_column else []
    return f". If the samples are in columns, as at the fit, give {' and '.join(options)}" if options else ""


def score_positions(table: Table, labels: Sequence[int]) -> Sequence[int]:
    """Where the scores are: under the names PC1, PC2, ..., or else in every column that is not a label."""
    if table.names and (count := sum(map(bool, map(_is_score, table.names)))):
        return Names(table.names).require(score_names(count), "must come before the later components")
    if positions := [j for j in range(table.width) if j not in labels]:
        return positions
    raise InvalidTable("The table has row labels but no scores.")


@lru_cache(maxsize=64)
def score_names(count: int) -> tuple[str, ...]:
    return tuple(f"PC{number}" for number in range(1, count + 1))
