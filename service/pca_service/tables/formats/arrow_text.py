"""Many columns of text, read as one array: what Arrow and Python pay for each column is most of their cost."""

from collections.abc import Mapping, Sequence, Set
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_service.tables.formats import arrow_cells
from pca_service.tables.grid import CellGrid
from pca_service.tables.table import CellKind, CellKinds, Column

# With fewer columns than this, or more bytes, joining them costs more than it saves.
_FEWEST_COLUMNS, _MOST_BYTES = 32, 1 << 27


class JoinedText:
    """Equally long arrays of strings, as one array of values and each cell's place in it."""

    def __init__(self, arrays: Sequence[Any], values: Sequence[Any]) -> None:
        runs = [pa.chunked_array(run).cast(pa.large_string()) for _, run in groupby(values, attrgetter("type"))]
        null = pa.nulls(1, pa.large_string())  # the last value, for a dictionary's null indices
        self._values = pa.concat_arrays([*(chunk for run in runs for chunk in run.chunks), null])
        self._places = np.empty((len(arrays), len(arrays[0])), np.int32)
        start, in_order = 0, np.arange(len(arrays[0]), dtype=np.int32)
        for places, array, its_values in zip(self._places, arrays, values, strict=True):
            if array is its_values:
                np.add(in_order, start, out=places)
            else:
                indices = array.indices
                if indices.null_count:
                    indices = indices.cast(pa.int32()).fill_null(len(self._values) - 1 - start)
                np.add(indices.to_numpy(), np.int32(start), out=places, casting="unsafe")
            start += len(its_values)

    @classmethod
    def of(cls, arrays: Sequence[Any]) -> "JoinedText | None":
        if len(arrays) < _FEWEST_COLUMNS:
            return None
        values = [array.dictionary if isinstance(array, pa.DictionaryArray) else array for array in arrays]
        return cls(arrays, values) if sum(map(arrow_cells.text_bytes, values)) <= _MOST_BYTES else None

    def kinds(self) -> CellKinds:
        """(columns, rows)."""
        of_values = arrow_cells.string_kinds(self._values)
        if (of_values[:-1] == CellKind.TEXT).all():  # comparing is several times quicker than looking up
            is_null = self._places == len(of_values) - 1
            return np.where(is_null, np.uint8(CellKind.MISSING), np.uint8(CellKind.TEXT))
        return of_values.take(self._places)

    def cells(self, columns: int | slice, rows: int | slice) -> list[object]:
        """A value that is used twice is one string, however long."""
        used, order = np.unique(self._places[columns, rows], return_inverse=True)
        return list(map(self._values.take(used).to_pylist().__getitem__, order.tolist()))

    def find(self, words: Set[str]) -> NDArray[np.bool]:
        """(columns, rows): which cells are one of these."""
        found = pc.is_in(pc.utf8_trim_whitespace(self._values), pa.array(list(words), pa.large_string()))
        return np.asarray(found.to_numpy(zero_copy_only=False).take(self._places))

    @property
    def nbytes(self) -> int:
        return int(self._values.nbytes + self._places.nbytes)


def as_grid(numbers: Array, text: JoinedText, positions: Sequence[int], others: Mapping[int, Column]) -> CellGrid:
    """A piece's odd columns: the text, which is at these positions, and the others."""
    kinds = np.empty(numbers.shape, np.uint8, order="F")
    rest = np.setdiff1d(np.arange(numbers.shape[1]), positions)
    kinds[:, rest] = np.where(np.isnan(numbers[:, rest]), CellKind.MISSING, CellKind.NUMBER)
    kinds.T[positions] = text.kinds()
    for position, other in others.items():
        kinds[:, position] = other.kinds
    joined_at = {position: place for place, position in enumerate(positions)}

    def row(index: int) -> list[object]:
        cells = numbers[index].astype(object)
        cells[positions] = text.cells(slice(None), index)
        for position, other in others.items():
            cells[position] = other.cells[index]
        return list(cells)

    def column(position: int, rows: slice) -> list[object]:
        return list(others[position].cells[rows]) if position in others else text.cells(joined_at[position], rows)

    def find(words: Set[str]) -> NDArray[np.bool]:
        found = np.zeros(kinds.shape, bool, order="F")
        found.T[positions] = text.find(words)
        for position, other in others.items():
            if (other.kinds >= CellKind.MISSPELT).any():
                found[:, position] = [str(cell).strip() in words for cell in other.cells]
        return found

    return CellGrid(kinds, row, column, find, text.nbytes, frozenset([*positions, *others]))
