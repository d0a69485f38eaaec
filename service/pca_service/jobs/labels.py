"""The labels of a scoring job's rows. The first rows settle what they are, so that every part has the same schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pca_service.errors import InvalidTable, shorten
from pca_service.jobs.parts import Part
from pca_service.limits import Limits
from pca_service.tables.formats import label_names
from pca_service.tables.formats.columnar import label_array, number_array
from pca_service.tables.labels import Labels
from pca_service.tables.names import Names
from pca_service.tables.table import LazyCells, Piece, Table

ROW = "source_row"


@dataclass(frozen=True)
class Labelling:
    types: tuple[Any, ...] = ()
    """One for each level. There is none if the rows have no labels."""
    names: tuple[str, ...] = ()
    """Of the columns that held them in the first file."""
    is_index: bool = False
    """They are the file's own index, which pandas stores as columns in one file and as a range in the next."""

    @classmethod
    def of(cls, table: Table, columns: Sequence[int], *, is_named: bool) -> Self:
        """`columns` are those that the table's first rows suggest."""
        if not columns:
            return cls() if table.index is None else cls((_common_type(_as_array(table.index[:1])),), is_index=True)
        first = next(table.pieces(frozenset(columns)))
        types = tuple(_common_type(_as_array(first.cells(j))) for j in columns)
        return cls(types, tuple(map(table.name, columns)), not is_named and tuple(columns) == table.index_columns)

    def columns_in(self, table: Table) -> Sequence[int]:
        names = table.all_names()
        if tuple(names[: len(self.names)]) == self.names and (self.names or not self.is_index):
            return range(len(self.names))  # the levels of an index may all have the same name, or none
        if self.is_index and not (self.names and set(self.names) <= set(names)):
            return () if table.index is not None else table.index_columns
        return Names(names).require(self.names, "labels the first file's rows")

    def index_of(self, table: Table, part: Part) -> Sequence[object] | None:
        """The labels of a part that has them in no column."""
        if not self.types:
            return None
        if table.index is None and part.groups and table.n_rows and pa.types.is_integer(self.types[0]):
            return range(part.first_row, part.first_row + table.n_rows)  # pandas does not store an index of 0, 1, 2
        return table.index


class PartLabels(Labels):
    """Holds labels only until their rows have been scored."""

    def __init__(self, labelling: Labelling, table: Table, part: Part, limits: Limits) -> None:
        super().__init__(table, None, limits, wanted=False)
        self.columns = list(labelling.columns_in(table))
        self._types = labelling.types
        self._own_index = None if self.columns else labelling.index_of(table, part)
        self._names = label_names(len(labelling.types))
        self._first_row = self.next_row = part.first_row
        self._waiting: list[Any] = []
        levels = len(self.columns) if self._own_index is None else 1
        if levels != len(self._types):
            raise InvalidTable(
                "Its rows are not labelled as the first file's are. Name a column that they all have with index_column."
            )

    def start(self, features: Sequence[int]) -> frozenset[int]:
        return frozenset(self.columns)

    def consulted(self) -> Sequence[int]:
        return self.columns

    def add(self, piece: Piece) -> Piece:
        if not self.columns:
            return piece
        rows = self._numbered(len(piece.numbers))
        if piece.bare is not None:
            rows, piece = rows[~piece.bare], piece.without(piece.bare)
        self._waiting.append(self._table_of([piece.cells(j) for j in self.columns], rows))
        return piece

    def take(self, count: int) -> Any:
        """The labels and the numbers of the next rows, as an Arrow table."""
        if not self.columns:
            start = self.next_row - self._first_row
            levels = [] if self._own_index is None else [self._own_index[start : start + count]]
            return self._table_of(levels, self._numbered(count))
        waiting = pa.concat_tables(self._waiting)
        self._waiting = [waiting.slice(count)]
        return waiting.slice(0, count)

    def _numbered(self, count: int) -> Any:
        self.next_row += count
        return np.arange(self.next_row - count, self.next_row)

    def _table_of(self, levels: Sequence[Sequence[object]], rows: Any) -> Any:
        arrays = [_cast(_as_array(cells), kind) for cells, kind in zip(levels, self._types, strict=True)]
        return pa.table([*arrays, number_array(rows)], [*self._names, ROW])


def _as_array(cells: Sequence[object]) -> Any:
    if isinstance(cells, LazyCells) and cells.array is not None:
        return cells.array
    if isinstance(cells, range):
        return number_array(np.arange(cells.start, cells.stop, cells.step))
    return label_array(list(cells))


def _common_type(array: Any) -> Any:
    """One that the labels of other files are likely to fit."""
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    is_kept = pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)
    return kind if is_kept else pa.string()


def _cast(array: Any, kind: Any) -> Any:
    try:
        if _is_unchanged(array, cast := array.cast(kind)):
            return cast
        reason = f"they are of type {array.type}, and would change"
    except pa.ArrowException as error:
        reason = str(error)
    raise InvalidTable(
        f"The first rows have labels of type {kind}, and later ones do not fit it ({shorten(reason, 150)}). "
        "Give the labels one type, or name other labels with index_column."
    )


def _is_unchanged(array: Any, cast: Any) -> bool:
    """Arrow's safe casts still turn "007" into 7, 2 into true, a count into a time, and a time into its day."""
    own, kind = _common_type(array), cast.type
    if kind in (own, pa.string()) or array.null_count == len(array):
        return True
    if own == pa.string():
        if not pa.types.is_integer(kind):
            return True  # a time or a fraction can be written in several ways
    elif pa.types.is_temporal(own) != pa.types.is_temporal(kind) or _has_zone(own) != _has_zone(kind):
        return False
    return bool(cast.cast(own).equals(array.cast(own)))


def _has_zone(kind: Any) -> bool:
    return getattr(kind, "tz", None) is not None
