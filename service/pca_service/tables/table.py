"""What every format is read into: a table that comes in pieces, so that its size does not matter."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import compress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.sparse import Rows, SparseRows

PIECE_CELLS = 1 << 20
EXACT_INTEGERS = 2.0**53


class CellKind(IntEnum):
    NUMBER = 0
    MISSING = 1
    BOOLEAN = 2
    MISSPELT = 3
    """Meant as a number, but not one we can be sure of: `1,234`, `12%`, or `"2"` in JSON."""
    TEXT = 4


CellKinds = NDArray[np.uint8]


@dataclass(frozen=True)
class LazyCells(Sequence[object]):
    """Cells that stay in their parser's compact form until they are looked at."""

    length: int
    fetch: Callable[[slice], list[object]]
    characters: Callable[[], int] | None = None
    """Counts without fetching. None if the cells are not worth holding in this form, as they pin a whole piece."""
    array: Any = None
    """The Arrow array that they came as, if they did."""

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[object]:
        return iter(self.fetch(slice(0, self.length)))

    def __getitem__(self, index: Any) -> Any:
        return self.fetch(index) if isinstance(index, slice) else self.fetch(slice(index, index + 1))[0]


class Column:
    """Cells as they were sent. Their kinds may be given as a function, which runs only if they are needed."""

    def __init__(self, cells: Sequence[object], kinds: CellKinds | Callable[[], CellKinds]) -> None:
        self.cells, self._kinds = cells, kinds

    @property
    def kinds(self) -> CellKinds:
        if callable(self._kinds):
            self._kinds = self._kinds()
        return self._kinds


@dataclass(slots=True)
class Piece:
    """Consecutive rows."""

    numbers: Array
    """(rows, width), with NaN where a cell is missing or text."""
    columns: Mapping[int, Column] = field(default_factory=dict)
    """The cells as sent, of the columns that `numbers` does not do justice to."""
    line: Callable[[int], int] | None = None
    """Finds the line of the file that holds a row of this piece."""
    bare: NDArray[np.bool] | None = None
    """Which rows of a text file are nothing but separators, if any are."""

    def cells(self, position: int) -> Sequence[object]:
        if position in self.columns:
            return self.columns[position].cells
        values = self.numbers[:, position].tolist()
        return [None if x != x else int(x) if x.is_integer() and abs(x) < EXACT_INTEGERS else x for x in values]

    def rearranged(self, sources: Sequence[int | None]) -> "Piece":
        """With column `sources[j]` at position j. None stands for an empty column."""
        numbers = self.numbers[:, [source or 0 for source in sources]]
        numbers[:, [source is None for source in sources]] = np.nan
        columns = {j: self.columns[s] for j, s in enumerate(sources) if s is not None and s in self.columns}
        return Piece(numbers, columns, self.line, self.bare)

    def part(self, start: int, stop: int) -> "Piece":
        rows, line = slice(start, stop), self.line
        columns = {j: Column(column.cells[rows], column.kinds[rows]) for j, column in self.columns.items()}
        bare = self.bare[rows] if self.bare is not None and self.bare[rows].any() else None
        return Piece(self.numbers[rows], columns, (lambda row: line(start + row)) if line else None, bare)

    def without(self, unwanted: NDArray[np.bool]) -> "Piece":
        rows, line = np.flatnonzero(~unwanted), self.line
        columns = {j: Column(list(compress(c.cells, ~unwanted)), c.kinds[rows]) for j, c in self.columns.items()}
        return Piece(self.numbers[rows], columns, (lambda row: line(int(rows[row]))) if line else None)


class Pieces(Protocol):
    def __call__(self, keep: frozenset[int], unused: Set[int] = frozenset(), /) -> Iterator[Piece]:
        """Start a pass over the rows.

        The columns in `keep` keep their cells as sent, to serve as labels. Those in `unused`, which may grow
        as the pass goes on, need not be read.
        """


@dataclass(slots=True)
class Table:
    names: list[str] | None
    width: int
    pieces: Pieces
    n_rows: int | None = None
    """If known before reading them."""
    index: Sequence[object] | None = None
    """Row labels sent beside the columns."""
    index_columns: tuple[int, ...] = ()
    """Columns that the file itself marks as row labels."""
    numbers_only: bool = False
    """Text is an error here, never a text column."""
    is_text_file: bool = False
    """The format has no null of its own, so a number may stand for one."""
    skipped_notes: int = 0
    """How many rows under a text file's header were left out on request."""
    set_aside: dict[str, str] | None = None
    """If the table was transposed: the file's columns that did not become rows, each with the reason."""
    matrix: Rows | None = None
    """The whole table, if it arrived as one matrix. Whatever their names, its columns are measurements."""
    beside: dict[int, Column] | None = None
    """Except for these, which stood beside sparse vectors and may hold anything."""
    is_open_ended: bool = False
    """Sparse rows came without their width, so any number of columns of zeros may follow."""
    release: Callable[[], None] | None = None
    """Lets the system take back the memory that reading `matrix` has used."""
    vectors: Mapping[str, int] = field(default_factory=dict)
    """The named columns that have been spread into their vectors' entries, each with its length."""
    sent_bytes: int = 0
    """Where there may be vectors. It bounds how many cells they may be spread into."""

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.matrix, SparseRows)

    @property
    def may_hold_vectors(self) -> bool:
        return bool(self.names) and self.matrix is None and self.set_aside is None

    def open_to_doubt(self, among: Sequence[int]) -> Sequence[int]:
        """The columns whose names or values could show that they are not measurements."""
        if self.matrix is None or not (self.names or self.is_sparse):
            return among
        return [position for position in self.beside or () if position in among]

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position + 1}"

    def all_names(self) -> list[str]:
        return self.names or [self.name(position) for position in range(self.width)]


def in_batches(matrices: Iterable[Array], least_rows: int) -> Iterator[Array]:
    """Join small matrices, since BLAS does better on few large ones."""
    held: list[Array] = []
    rows = 0
    for matrix in matrices:
        held.append(matrix)
        rows += len(matrix)
        if rows >= least_rows:
            batch, held, rows = stack(held), [], 0
            yield batch
    if rows:
        batch, held = stack(held), []
        yield batch


def stack(matrices: list[Array]) -> Array:
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)
