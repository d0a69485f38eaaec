"""Taking the wanted columns out of a piece, as numbers, or naming the first cell that prevents it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import LARGEST_VALUE, Array, all_below
from pca_core.preprocessing import RefusedRow, needs_whole_rows
from pca_core.sparse import Rows, SparseRows
from pca_service.errors import InvalidCell, quote, shorten
from pca_service.suggestions import Suggestion, suggest
from pca_service.tables.cells import TextCells, looks_like_vector
from pca_service.tables.grid import CellGrid
from pca_service.tables.missing import are_gaps, as_numbers, mark_missing
from pca_service.tables.preprocessing import Preprocessing, as_invalid_cell
from pca_service.tables.sparse import columns_of, dense_piece, row_of
from pca_service.tables.table import CellKind, Piece, Table
from pca_service.tables.values import Value, column_values
from pca_service.tables.vectors import StrayCell


class Selection:
    """The first `may_lack` of the columns at `positions` may have missing cells.

    `advice` is for the others, and `advised` are the values of `missing` that it names.
    """

    def __init__(
        self,
        table: Table,
        positions: Sequence[int],
        may_lack: int,
        advice: str,
        na_values: Sequence[str] = (),
        preprocessing: Preprocessing | None = None,
        advised: Sequence[str] = (),
    ) -> None:
        self._na_values, self.preprocessing, self._advised = na_values, preprocessing, advised
        if preprocessing and needs_whole_rows(preprocessing.steps):  # the step refuses a gap, with advice that works
            may_lack = max(may_lack, preprocessing.n_features)
        self._table, self.positions, self._may_lack, self._advice = table, positions, may_lack, advice
        run = range(positions[0], positions[0] + len(positions))
        # A slice is a view, where a list of positions would copy.
        is_run = positions == run or list(positions) == list(run)
        self._index = slice(run.start, run.stop) if is_run else np.array(positions)

    def take(self, piece: Piece, first_row: int) -> tuple[Array, NDArray[np.bool] | None]:
        """The matrix, preprocessed, and which of its cells are missing, if any are."""
        matrix, missing = self._numbers(piece, first_row)
        try:
            return self.preprocessing.apply(matrix, missing) if self.preprocessing else matrix, missing
        except RefusedRow as refusal:
            raise as_invalid_cell(refusal, first_row, self.name, piece.line) from None

    @property
    def takes_all(self) -> bool:
        return isinstance(self._index, slice) and len(self.positions) == self._table.width

    @property
    def changes_nothing(self) -> bool:
        return not (self._na_values or self.preprocessing)

    def name(self, column: int) -> str:
        return self._table.name(self.positions[column])

    def values(self, piece: Piece, position: int) -> list[Value]:
        """Of any column of the table."""
        return column_values(piece, position, self._na_values)

    def _numbers(self, piece: Piece, first_row: int) -> tuple[Array, NDArray[np.bool] | None]:
        if self._na_values:
            piece = mark_missing(piece, self._na_values, self.positions)
        matrix = piece.numbers[:, self._index]
        strays = self._strays(piece) if piece.columns else {}
        if not strays and all_below(matrix):
            return matrix, None
        missing = np.isnan(matrix)
        wrong = np.abs(matrix) >= LARGEST_VALUE
        for column, mask in strays.items():
            wrong[:, column] |= mask
        if not wrong.any():  # a stray cell says more about what went wrong than a gap above it does
            wrong[:, self._may_lack :] = missing[:, self._may_lack :]
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), wrong.shape[1])
            raise self._fault(piece, first_row, row, self.positions[column], column in strays and strays[column][row])
        return matrix, missing

    def whole(self) -> Rows | None:
        """These columns of the table's `matrix`, not yet preprocessed. None if it has none, or only pieces will do.

        Sparse rows keep any gaps that are allowed, as NaN.
        """
        table, matrix = self._table, self._table.matrix
        if matrix is None:
            return None
        if not isinstance(matrix, SparseRows):
            return self.of_dense(matrix)
        rows = columns_of(matrix, self._index)
        markers = as_numbers(self._na_values) if self._na_values else ()
        if 0 in markers:
            return None
        if not markers and _all_usable(rows.values):
            return rows
        is_gap = are_gaps(rows.values, self._na_values)
        is_wrong = ~is_gap & (np.abs(rows.values) >= np.float64(LARGEST_VALUE))
        # Only the row at fault is made dense, for `take` to explain.
        for suspects in (is_wrong, is_gap & (rows.columns >= self._may_lack)):
            if suspects.any():
                row = row_of(rows, int(suspects.argmax()))
                self.take(dense_piece(matrix, table.beside, slice(row, row + 1)), row)
        with_strays = [j for j, column in (table.beside or {}).items() if column.kinds.max() >= CellKind.MISSPELT]
        if np.isin(with_strays, self.positions).any():  # they are NaN too, and pieces tell them from gaps
            return None
        return rows.with_values(np.where(is_gap, np.nan, rows.values))

    def of_dense(self, rows: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]] | None:
        """Like `whole`, for some rows of a dense `matrix`."""
        selected = None if self._na_values else rows[:, self._index]
        return selected if selected is not None and _all_usable(selected) else None

    def _strays(self, piece: Piece) -> dict[int, NDArray[np.bool]]:
        # Thousands of a grid's columns may have had nothing odd but markers.
        odd = set(piece.columns.odd_positions()) if isinstance(piece.columns, CellGrid) else piece.columns
        strays = {}
        for column, position in enumerate(self.positions):
            if position in odd:
                cells, kinds = piece.columns[position].cells, piece.columns[position].kinds
                is_flag = self._table.names and not (kinds == CellKind.NUMBER).any()
                mask = kinds >= (CellKind.MISSPELT if is_flag else CellKind.BOOLEAN)
                if self._table.numbers_only:
                    mask |= np.array([isinstance(cell, str) for cell in cells])
                if mask.any():
                    strays[column] = mask
        return strays

    def _fault(self, piece: Piece, first_row: int, row: int, position: int, is_stray: bool) -> InvalidCell:
        name, value = self._table.name(position), piece.numbers[row, position]
        line = f" (line {piece.line(row)})" if piece.line else ""
        if self._table.set_aside is not None and self._table.index is not None:
            line = f" (sample {quote(self._table.index[first_row + row])})"
        suggestions: list[Suggestion] = []
        if is_stray:
            remedy, suggestions = self._remedy(piece, position, row, first_row)
            fault = f"is {quote(piece.columns[position].cells[row])}, not a number. {remedy}"
        elif np.isnan(value):
            fault, suggestions = f"is missing. {self._advice}", suggest("missing", *self._advised)
        elif np.isinf(value):
            fault = "is infinite. Every value must be finite: correct it, or mark it as missing."
        else:
            fault = f"is {value:g}, which overflows when squared. Use larger units, to bring values under 1e150."
        row += first_row
        detail = f"Row {row}{line}, column {quote(name)} {fault}"
        return InvalidCell(detail, row=row, column=shorten(name), suggestions=suggestions or None)

    def _remedy(self, piece: Piece, position: int, row: int, first_row: int) -> tuple[str, list[Suggestion]]:
        """Only advice that would work for this cell."""
        cells, kinds = piece.columns[position].cells, piece.columns[position].kinds
        table, cell, text = self._table, cells[row], str(cells[row])
        if_marker = "If it marks a missing value, name it in na_values." if isinstance(cell, str) else ""
        can_be_named = if_marker and shorten(text) == text and text.isprintable()
        suggestions = suggest("na_values", [*self._na_values, text]) if can_be_named else []
        otherwise = "correct it, or leave the column out with exclude."
        if table.numbers_only:
            return f"In a matrix without column names, every cell is a number or null. {if_marker}".strip(), suggestions
        if kinds[row] == CellKind.BOOLEAN:
            return f"The column mixes numbers with true and false: {otherwise}", []
        if kinds[row] == CellKind.TEXT:
            if len(kinds) > 1 and (kinds == CellKind.TEXT).all():
                advice = "The column holds text, and features and targets must be numbers."
                is_one_word = all(each == cell for each in cells)  # or marking it would only bring up the next
                return (f"{advice} {if_marker}", suggestions) if is_one_word else (advice, [])
            if table.is_text_file and piece.line and table.names and table.set_aside is None and first_row + row == 0:
                notes, above = table.skipped_notes + 1, piece.line(row) - 1
                if_marker += f" For a units row give skip_after_header={notes}"
                suggestions += suggest("skip_after_header", notes)
                if not table.skipped_notes:
                    if_marker += f", and for a two-row header skip_rows={above}"
                    suggestions += suggest("skip_rows", above)
                if_marker += "."
            return f"{if_marker} If not, {otherwise}", suggestions
        if isinstance(cell, StrayCell) and not looks_like_vector(text):
            return f"The column holds lists, which must be equally long. {if_marker} If not, {otherwise}", suggestions
        if not isinstance(cell, str) or looks_like_vector(text):
            return f"Lists must be equally long, and hold only numbers: {otherwise}", []
        if not table.is_text_file:
            return f"Numbers must not be in strings: {otherwise}", []
        marks = [mark for mark in ".," if TextCells(mark, grouped=True).read(text)[0] == CellKind.NUMBER]
        if marks:
            choices = " or ".join(f"decimal={mark}" for mark in marks)
            advice = f"For a thousands separator or another decimal mark, give {choices} (the decimal mark)."
            return advice, suggest("decimal", *marks)
        return f"Write a plain number, with no unit or currency sign: {otherwise}", []


def _all_usable(values: NDArray[np.floating[Any]]) -> bool:
    """With no copy, whatever the array's size and strides. NaN spreads to both ends."""
    if values.flags.forc:
        flat = values.ravel("K")
        if float(np.vdot(flat, flat)) < LARGEST_VALUE**2:
            return True
    return float(values.min()) > -LARGEST_VALUE and float(values.max()) < LARGEST_VALUE
