"""A column that is no feature, such as the one that colours a plot, read by the same rules as a feature."""

import sys
from collections.abc import Sequence

from pca_service.tables.missing import mark_missing
from pca_service.tables.table import CellKind, Piece

Value = float | str | None
"""A finite number, some text, or a gap."""


def column_values(piece: Piece, position: int, na_values: Sequence[str]) -> list[Value]:
    alone = mark_missing(piece.rearranged([position]), na_values, [0])
    numbers = alone.numbers[:, 0].tolist()
    if (column := alone.columns.get(0)) is None:
        return list(map(_finite, numbers))
    return list(map(_value, numbers, column.cells, column.kinds.tolist()))


def _value(number: float, cell: object, kind: int) -> Value:
    if kind > CellKind.MISSING:
        return str(cell).strip()
    return _finite(cell if isinstance(cell, int | float) else number)  # beside sparse vectors there are only cells


def _finite(number: float) -> float | None:
    return float(number) if abs(number) <= sys.float_info.max else None
