"""JSON rows that list only the cells that are not zero: {"indices": [3, 17], "values": [0.5, 2]}."""

import struct
from typing import Any

import numpy as np

from pca_core.arrays import all_below
from pca_core.sparse import SparseRows
from pca_service.errors import InvalidTable, quote
from pca_service.limits import Limits
from pca_service.tables.sparse import position_type, sparse_table, widened
from pca_service.tables.table import Table

_KEYS = frozenset(["indices", "values", "id"])
_NUMBERS = frozenset([int, float])
_FORM = 'A sparse row is like {"indices": [3, 17], "values": [0.5, 2]}, and may have an "id".'


def is_sparse_row(row: dict[str, Any]) -> bool:
    return type(row.get("indices")) is list and type(row.get("values")) is list


def plain_rows(rows: list[Any], width: int, limits: Limits) -> SparseRows | None:
    """None if they have ids or gaps, or anything else that would need a closer look."""
    records = SparseRecords(limits)
    records.add(rows)
    if records.has_ids or (matrix := records.matrix()).width > width or not all_below(np.asarray(matrix.values)):
        return None
    return SparseRows(matrix.starts, matrix.columns, matrix.values, width)


class SparseRecords:
    """Gathers such rows. They show only the least width that the table could have."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._starts, self._columns, self._values = [0], bytearray(), bytearray()
        self._ids: list[object] = []

    def add(self, rows: list[Any]) -> None:
        for row in rows:
            if not (type(row) is dict and is_sparse_row(row) and _KEYS.issuperset(row)):
                raise self._refusal(f"is {quote(row)}. {_FORM}")
            self._add_cells(row["indices"], row["values"])
            self._ids.append(row.get("id"))
        self._limits.check_sparse(len(self._ids), 1, self._starts[-1])

    @property
    def has_ids(self) -> bool:
        return self._ids.count(None) < len(self._ids)

    def matrix(self) -> SparseRows:
        columns = np.frombuffer(self._columns, np.uint64)
        width = int(columns[columns.argmax()]) + 1 if len(columns) else 1
        self._limits.check("max_sparse_features", width, "The number of columns")
        kind = position_type((width,), len(columns))
        return SparseRows(np.array(self._starts, kind), columns.astype(kind), np.frombuffer(self._values), width)

    def table(self, names: list[str] | None, index: list[object] | None) -> Table:
        table = sparse_table(self.matrix(), self._limits, names, self._ids if index is None and self.has_ids else index)
        table.is_open_ended = True
        return table if names is None else widened(table, len(names), "columns gives", self._limits)

    def _add_cells(self, indices: list[Any], values: list[Any]) -> None:
        if len(indices) != len(values):
            raise self._refusal(f"has {len(indices)} indices, but {len(values)} values.")
        if not _NUMBERS.issuperset(map(type, values)):
            values = [np.nan if value is None else value for value in values]
            if strays := [value for value in values if type(value) not in _NUMBERS]:
                raise self._refusal(f"has the value {quote(strays[0])}. Values are numbers, or null for a gap.")
        try:
            self._columns += struct.pack(f"{len(indices)}Q", *indices)
            self._values += struct.pack(f"{len(values)}d", *values)
        except struct.error:
            self._require_whole_numbers(indices)
            raise self._refusal("has a number that is far too large.") from None
        distinct = set(indices)
        if 0 in distinct or 1 in distinct:  # struct takes false and true for these
            self._require_whole_numbers(indices)
        if len(distinct) < len(indices):
            raise self._refusal("has an index twice. Give each cell once.")
        self._starts.append(self._starts[-1] + len(indices))

    def _require_whole_numbers(self, indices: list[Any]) -> None:
        if strays := [index for index in indices if type(index) is not int or index < 0]:
            raise self._refusal(f"has the index {quote(strays[0])}. Indices are whole numbers, counted from 0.")

    def _refusal(self, fault: str) -> InvalidTable:
        return InvalidTable(f"Row {len(self._ids)} of data {fault}", row=len(self._ids))
