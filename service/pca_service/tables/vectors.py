"""A column `v` whose cells are lists of numbers becomes the columns `v[0]`, `v[1]`, ..."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_service.errors import InvalidTable, quote, shorten
from pca_service.limits import Limits
from pca_service.tables.cells import TextCells, TypedCells, looks_like_vector
from pca_service.tables.formats.plain_matrix import plain_matrix
from pca_service.tables.packed import unpack_rows
from pca_service.tables.table import PIECE_CELLS, CellKind, Column, Piece, Table

_TEXT, _TYPED = TextCells(), TypedCells()
_without_numpy = partial(re.compile(r"np\.\w+\(|\)").sub, "")
_split = re.compile(r"\s*,\s*|\s+").split
# Above its first vector, a column may have this many different words for a gap.
_MOST_MARKERS = 2


class StrayCell(str):
    """What a column of vectors holds in place of one, such as ND."""


def past_markers(cells: Iterable[object]) -> object:
    """The first filled cell that is not a word, unless the column turns out to be text before it."""
    words = set()
    for cell in cells:
        if (kind := _TYPED.read(cell)[0]) == CellKind.TEXT:
            words.add(cell)
        elif kind != CellKind.MISSING:
            return cell
        if len(words) > _MOST_MARKERS:
            break
    return None


def vector_lengths(first_cells: Mapping[int, object]) -> dict[int, int]:
    """Given the first filled cell of some columns, the length of those that are vectors."""
    lengths = {j: _sparse_size(cell) or len(_entries(cell) or ()) for j, cell in first_cells.items()}
    return {position: length for position, length in lengths.items() if length}


def vector_names(names: Sequence[str], lengths: Mapping[int, int]) -> list[str]:
    spread = ([f"{name}[{i}]" for i in range(lengths[j])] if j in lengths else [name] for j, name in enumerate(names))
    return list(chain.from_iterable(spread))


def unspread(names: Sequence[str], lengths: Mapping[str, int]) -> dict[int, int]:
    """Of these vectors, those that stand among the names as one column, by position."""
    present = set(names)
    found = {name for name in present.intersection(lengths) if f"{name}[0]" not in present}
    return {position: lengths[name] for position, name in enumerate(names) if name in found} if found else {}


def expecting_vectors(table: Table, lengths: Mapping[str, int], limits: Limits) -> Table:
    """Spread the columns that are known to hold vectors, though this table's first rows do not show it."""
    if lengths.keys() - table.vectors.keys() and table.may_hold_vectors:
        return expand_vectors(table, unspread(table.all_names(), lengths), limits)
    return table


def vectors_used(table: Table, names: Iterable[str]) -> dict[str, int]:
    """Those of the table's vectors that have an entry among these names, each with its length."""
    stems = (name.rpartition("[")[0] for name in names) if table.vectors else ()
    return {stem: table.vectors[stem] for stem in stems if stem in table.vectors}


def require_lengths(table: Table, lengths: Mapping[str, int], used: Iterable[str], whose: str) -> None:
    """Matched by name alone, a longer vector would lose its last entries without a word."""
    if table.vectors.items() <= lengths.items():
        return
    for name, length in vectors_used(table, used).items():
        if lengths.get(name, length) != length:
            detail = f"The vectors in {quote(name)} have {length:,} entries, but {whose} {lengths[name]:,}."
            raise InvalidTable(detail, column=shorten(name))


def ragged_column(numbers: Array, is_ragged: NDArray[np.bool], sent: Sequence[object] = ()) -> Column:
    """A list that does not fit is a stray cell of the vector's first column: an error only if that is used."""
    kinds = np.where(is_ragged, CellKind.MISSPELT, np.isnan(numbers[:, 0])).astype(np.uint8)
    cells: list[object] = [[]] * len(numbers)
    for row, cell in compress(enumerate(sent), is_ragged):
        if not isinstance(cell, list | dict):
            cells[row] = StrayCell(cell)
    return Column(cells, kinds)


def expand_vectors(
    table: Table, lengths: Mapping[int, int], limits: Limits, in_base64: Set[int] = frozenset()
) -> Table:
    if not lengths:
        return table
    starts = [0, *accumulate(lengths.get(j, 1) for j in range(table.width))]
    width = starts[-1]
    limits.check_width(width)
    sources = [j for j in range(table.width) for _ in range(lengths.get(j, 1))]

    def expand(piece: Piece) -> Piece:
        numbers = piece.numbers[:, sources]
        columns = {starts[j]: column for j, column in piece.columns.items() if j not in lengths}
        for position, length in lengths.items():
            block, is_ragged = (_read_packed if position in in_base64 else _read)(piece, position, length)
            numbers[:, starts[position] : starts[position + 1]] = block
            if is_ragged.any():
                columns[starts[position]] = ragged_column(block, is_ragged, piece.cells(position))
        return replace(piece, numbers=numbers, columns=columns)

    def pieces(keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        step, rows = max(1, PIECE_CELLS // width), 0
        for piece in table.pieces(frozenset(sources[j] for j in keep)):
            rows += len(piece.numbers)
            # A null or a sparse vector of a few bytes stands for a whole row of cells.
            limits.check_expansion(8 * rows * width, table.sent_bytes)
            for start in range(0, len(piece.numbers), step):
                yield expand(piece if len(piece.numbers) <= step else piece.part(start, start + step))

    names = vector_names(table.names, lengths) if table.names else None
    index_columns = tuple(starts[j] for j in table.index_columns)
    vectors = {**table.vectors, **{table.names[j]: length for j, length in lengths.items()}} if table.names else {}
    return replace(table, names=names, width=width, pieces=pieces, index_columns=index_columns, vectors=vectors)


def _read(piece: Piece, position: int, length: int) -> tuple[Array, NDArray[np.bool]]:
    """The vectors as a matrix, and which cells are neither such a vector nor missing."""
    cells: list[Any] = list(piece.cells(position))
    if (matrix := _all_at_once(cells, length)) is not None:
        return matrix, np.zeros(len(cells), bool)
    matrix, is_ragged = np.full((len(cells), length), np.nan), _is_filled(piece, position)
    for row in np.flatnonzero(is_ragged).tolist():
        entries = _densified(cells[row]) if _sparse_size(cells[row]) == length else _entries(cells[row])
        if entries is not None and len(entries) == length:
            matrix[row], is_ragged[row] = entries, False
    return matrix, is_ragged


@np.errstate(invalid="ignore")
def _read_packed(piece: Piece, position: int, length: int) -> tuple[Array, NDArray[np.bool]]:
    vectors, fits = unpack_rows(piece.cells(position), length)
    matrix = np.full((len(fits), length), np.nan)
    matrix[fits] = vectors
    return matrix, _is_filled(piece, position) & ~fits


def _is_filled(piece: Piece, position: int) -> NDArray[np.bool]:
    column = piece.columns.get(position)
    is_filled: NDArray[np.bool] = column.kinds != CellKind.MISSING if column else ~np.isnan(piece.numbers[:, position])
    return is_filled


def _all_at_once(cells: list[Any], length: int) -> Array | None:
    types, matrix = set(map(type, cells)), None
    if types == {str}:
        matrix = plain_matrix(f"[{','.join(cells)}]".encode())
    elif types == {list} and set(map(len, cells)) == {length}:
        numbers = _TYPED.plain_numbers(list(chain.from_iterable(cells)))
        matrix = None if numbers is None else numbers.reshape(-1, length)
    return matrix if matrix is not None and matrix.shape == (len(cells), length) else None


def _entries(cell: object) -> list[float] | None:
    """The numbers in a list, in its text, or in Spark's dense vector."""
    if isinstance(cell, dict) and cell.get("type") == 1:
        cell = cell.get("values")
    if isinstance(cell, str) and looks_like_vector(cell := cell.strip()):
        numbers = _TEXT.plain_numbers(_split(_without_numpy(cell[1:-1].strip().lower()).replace("null", "nan")))
        return None if numbers is None else numbers.tolist()
    if isinstance(cell, list) and all(entry is None or type(entry) in (int, float) for entry in cell):
        return [_TYPED.read(entry)[1] for entry in cell]
    return None


def _sparse_size(cell: object) -> int:
    """The length of Spark's sparse vector, or 0 for anything else."""
    size = cell.get("size") if isinstance(cell, dict) and cell.get("type") == 0 else 0
    return size if type(size) is int and size > 0 else 0


def _densified(sparse: dict[str, Any]) -> list[float] | None:
    size, indices, values = sparse["size"], sparse.get("indices"), _entries(sparse.get("values"))
    if values is None or not isinstance(indices, list) or len(indices) != len(values):
        return None
    dense = [0.0] * size
    for index, value in zip(indices, values, strict=True):
        if type(index) is not int or not 0 <= index < size:
            return None
        dense[index] = value
    return dense
