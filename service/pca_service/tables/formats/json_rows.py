"""Runs of JSON rows or records, as pieces. JSON and JSON Lines both come through here."""

from collections.abc import Callable, Iterator, Set
from itertools import chain
from typing import Any

import jiter
import numpy as np
from numpy.typing import NDArray

from pca_service.errors import InvalidTable, quote
from pca_service.limits import Limits
from pca_service.tables import packed
from pca_service.tables.body import count_byte
from pca_service.tables.cells import TypedCells
from pca_service.tables.formats.json_sparse import SparseRecords, is_sparse_row
from pca_service.tables.formats.plain_matrix import plain_matrix
from pca_service.tables.table import CellKind, Piece, Table
from pca_service.tables.vectors import expand_vectors, past_markers, vector_lengths

_CELLS = TypedCells()
# A column of text costs about as much in each piece as this many bytes do to parse.
_BYTES_PER_TEXT_COLUMN = 1 << 12
_LONGEST_TEXT_RUN = 1 << 23


def parse_run(run: bytes) -> list[Any]:
    rows: list[Any] = jiter.from_json(run)
    # Looking for duplicate keys doubles the time, and there are none if every colon made a key.
    if count_byte(run, b":") != sum(len(row) for row in rows if isinstance(row, dict)):
        jiter.from_json(run, catch_duplicate_keys=True)
    return rows


class JsonRows:
    """Gathers runs of rows, or of records, as pieces."""

    def __init__(self, limits: Limits, sent_bytes: int) -> None:
        self.count = self._earlier = 0
        self.limits, self._sent_bytes = limits, sent_bytes
        self.pieces: list[Piece] = []
        self.width = 0
        self._has_odd_cells = False
        self.keys: dict[str, None] | None = None
        self.sparse: SparseRecords | None = None
        self._packed: NDArray[np.float32] | None = None

    def sequel(self, count: int) -> "JsonRows":
        """For rows of the same form that come after `count` others, and need not be held with them."""
        rows = JsonRows(self.limits, self._sent_bytes)
        rows.count = rows._earlier = count
        rows.width, rows.keys = self.width, None if self.keys is None else dict(self.keys)
        return rows

    def add_numeric(self, run: bytes) -> bool:
        """Take a run if it is a plain matrix. `add` explains whatever this declines."""
        matrix = plain_matrix(run) if self.keys is None else None
        if matrix is None or self.width not in (0, matrix.shape[1]):
            return False
        self._reserve(*matrix.shape)
        self.pieces.append(Piece(matrix))
        return True

    def add(self, rows: list[Any]) -> None:
        if not rows:
            return
        if not self.count and isinstance(rows[0], dict):
            self.keys = {}
            self.sparse = SparseRecords(self.limits) if is_sparse_row(rows[0]) else None
        if self.sparse:
            self.sparse.add(rows)
            self.count += len(rows)
            return
        if self.keys is None and type(rows[0]) is str:
            self._add_packed(rows)
            return
        kind = list if self.keys is None else dict
        if set(map(type, rows)) != {kind}:
            self._refuse(rows, lambda row: type(row) is not kind, "data is a list of rows, or else of records.")
        if self.keys is None:
            width = self.width or len(rows[0])
            if set(map(len, rows)) != {width}:
                self._refuse(rows, lambda row: len(row) != width, f"The first row has {width}; use null for a gap.")
        else:
            self.keys.update(dict.fromkeys(rows[0]))
            keys = list(self.keys)
            if not all(list(record) == keys for record in rows):
                self.keys.update(dict.fromkeys(chain.from_iterable(rows)))
                rows = [map(record.get, self.keys) for record in rows]
            else:
                rows = list(map(dict.values, rows))
            width = len(self.keys)
        if not width:
            raise InvalidTable(f"Row {self.count} of data is empty. A row needs at least one cell.", row=self.count)
        self._reserve(len(rows), width)
        self.pieces.append(_CELLS.piece(list(chain.from_iterable(rows)), width))
        self._has_odd_cells |= bool(self.pieces[-1].columns)

    def bytes_worth_a_run(self) -> int:
        return min(_LONGEST_TEXT_RUN, _BYTES_PER_TEXT_COLUMN * len(self.pieces[-1].columns)) if self.pieces else 0

    def table(self, columns: object, index: object) -> Table:
        if not self.count:
            raise InvalidTable("data has no rows. Send a list of rows such as [[1, 2], [3, 5]].")
        labels = None if index is None else _labels("index", index, self.count, "rows")
        if self.sparse:
            if columns is not None and not (isinstance(columns, list) and columns):
                raise InvalidTable(f"columns is {quote(columns)}, but it must be a list with a name for each column.")
            return self.sparse.table(list(map(str, columns)) if isinstance(columns, list) else None, labels)
        if self.keys is not None and columns is not None:
            raise InvalidTable("Records name their own columns, so leave out columns. To pick some, give features.")
        names = None if self.keys is None else list(self.keys)
        if columns is not None:
            names = list(map(str, _labels("columns", columns, self.width, "cells in a row")))
        table = Table(names, self.width, self.read, self.count, labels, numbers_only=names is None)
        if self._packed is not None and len(self.pieces) == 1:
            table.matrix = self._packed
        return self.with_vectors(table) if self._has_odd_cells else table

    def with_vectors(self, table: Table) -> Table:
        firsts: dict[int, object] = {}
        for piece in self.pieces if table.names else ():
            for position in piece.columns.keys() - firsts.keys():
                column = piece.columns[position]
                if (filled := column.kinds != CellKind.MISSING).any():
                    vector = past_markers(column.cells) if (column.kinds == CellKind.MISSPELT).any() else None
                    firsts[position] = vector or column.cells[int(filled.argmax())]
        in_base64 = {j: length for j, cell in firsts.items() if (length := packed.vector_length(table.name(j), cell))}
        lengths = vector_lengths(firsts) | in_base64
        table.sent_bytes = self._sent_bytes
        return expand_vectors(table, lengths, self.limits, in_base64.keys())

    def read(self, keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        for piece in self.pieces:
            known = piece.numbers.shape[1]  # later records may have brought new keys
            yield (piece if known == self.width else piece.rearranged([*range(known), *[None] * (self.width - known)]))

    @np.errstate(invalid="ignore")
    def _add_packed(self, rows: list[Any]) -> None:
        advice = "data is a list of rows: each a list of numbers, or little-endian float32 in base64."
        if not (width := self.width or packed.count_numbers(rows[0])):
            self._refuse(rows, lambda row: True, advice)
        self._packed, fits = packed.unpack_rows(rows, width)
        if not fits.all():
            advice = f"Like the first row, it must be {width} little-endian float32 in base64."
            self._refuse(rows, lambda row: packed.count_numbers(row) != width, advice)
        self._reserve(len(rows), width)
        self.pieces.append(Piece(self._packed.astype(np.float64)))

    def _reserve(self, rows: int, width: int) -> None:
        self.count += rows
        self.width = width
        self.limits.check_width(width)
        held = (self.count - self._earlier) * width
        self.limits.check("max_cells", held, "The number of cells", "CSV, JSON Lines, npy and Parquet stream.")

    def _refuse(self, rows: list[Any], is_wrong: Callable[[Any], bool], advice: str) -> None:
        number, row = next((number, row) for number, row in enumerate(rows, self.count) if is_wrong(row))
        found = f"has {len(row)} cells" if isinstance(row, list) and self.keys is None else f"is {quote(row)}"
        raise InvalidTable(f"Row {number} of data {found}. {advice}", row=number)


def _labels(name: str, labels: object, count: int, counted: str) -> list[object]:
    if not isinstance(labels, list) or len(labels) != count:
        found = f"has {len(labels)} entries" if isinstance(labels, list) else f"is {quote(labels)}"
        raise InvalidTable(f"{name} {found}, but it must be a list with one entry for each of the {count} {counted}.")
    return labels
