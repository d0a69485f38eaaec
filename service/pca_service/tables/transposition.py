"""A table whose samples are in columns, turned so that they are rows."""

import operator
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import reduce
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_core.sparse import SparseRows
from pca_service.errors import AmbiguousFile, InvalidTable, quote, quote_some, shorten
from pca_service.limits import Limits
from pca_service.schemas.table_options import ColumnOptions, TableOptions
from pca_service.suggestions import suggest
from pca_service.tables import sparse
from pca_service.tables.grid import CellGrid
from pca_service.tables.labels import label_columns
from pca_service.tables.sample_rules import describe_variables, is_sorted_alone, names_variables
from pca_service.tables.table import CellKind, Column, Piece, Table
from pca_service.tables.tally import Tally


def transposed(table: Table, options: TableOptions, limits: Limits) -> Table:
    """Its labels become names, and its names labels. Columns of notes, such as a gene's description, are set aside."""
    if isinstance(table.matrix, SparseRows) and not table.beside:
        sparse.require_width(table)
        sparse.check_size(table.matrix.shape, len(table.matrix.values), limits, transpose=True)
        return sparse.from_scipy(table.matrix.as_scipy(), limits, table.names, table.index, transpose=True)
    labels = label_columns(table, options.index_column)
    pieces = list(_within_limits(table, frozenset(labels[:1]), limits))
    tally = reduce(operator.add, (Tally.of(piece, options.na_values or ()) for piece in pieces))
    excluded = _excluded(table, options)
    notes = dict.fromkeys(() if table.numbers_only else tally.prose(), "text")
    text = [] if table.numbers_only else tally.text()
    numeric = [j for j in range(table.width) if j not in notes and j not in labels]
    described = describe_variables(table, pieces[0], numeric)
    reasons = notes | described
    if not labels and table.index is None:
        labels = _find_labels(table, pieces, [j for j in [*text, *sorted(described)] if j not in excluded])
        if not labels and table.names and 0 not in excluded and is_sorted_alone(pieces[0]):
            raise _unsure_of_axis(table.names[0])
    if table.names:  # without names to line results up by, even an empty sample keeps its place
        reasons |= dict.fromkeys(tally.empty(), "empty")
    reasons |= dict.fromkeys(excluded, "excluded") | dict.fromkeys(labels, "feature names")
    if not (samples := [j for j in range(table.width) if j not in reasons]):
        left_out = quote_some([f"{shorten(table.name(j), 40)}: {reasons[j]}" for j in sorted(reasons)])
        advice = " If the file's columns ran together, give delimiter." if table.is_text_file else ""
        raise InvalidTable(f"No column is left to be a sample ({left_out}).{advice}")

    names = chain.from_iterable(piece.cells(labels[0]) for piece in pieces) if labels else table.index
    matrix = np.concatenate([piece.numbers[:, samples] for piece in pieces])
    whole = Piece(matrix.T, _odd_cells(pieces, samples, matrix.T))
    return Table(
        names=None if names is None else list(map(str, names)),
        width=len(matrix),
        pieces=lambda keep, unused=frozenset(): iter([whole]),
        n_rows=len(samples),
        index=[table.names[j] for j in samples] if table.names else None,
        numbers_only=table.numbers_only,
        is_text_file=table.is_text_file,
        set_aside={table.name(j).strip(): reasons[j] for j in sorted(reasons)},
    )


def _within_limits(table: Table, keep: frozenset[int], limits: Limits) -> Iterator[Piece]:
    rows = 0
    for piece in table.pieces(keep):
        rows += len(piece.numbers)
        limits.check("max_features", table.n_rows or rows, "Once transposed, the number of columns")
        limits.check(
            "max_cells", (table.n_rows or rows) * table.width, "Transposing takes memory, and the number of cells"
        )
        yield piece


def _excluded(table: Table, options: TableOptions) -> set[int]:
    names = {name.strip() for name in options.exclude or ()} if isinstance(options, ColumnOptions) else set()
    return {j for j, name in enumerate(table.names or ()) if name.strip() in names}


def _find_labels(table: Table, pieces: Sequence[Piece], offered: list[int]) -> list[int]:
    """Failing a column whose values all differ, one that repeats a name is better refused than passed over."""
    ranked = sorted(offered, key=lambda j: not names_variables(table, j))
    count = sum(len(piece.numbers) for piece in pieces)
    different = (j for j in ranked if len({str(cell) for piece in pieces for cell in piece.cells(j)}) == count)
    return list(islice(chain(different, ranked), 1))


def _unsure_of_axis(name: str) -> AmbiguousFile:
    return AmbiguousFile(
        f"The column {quote(name)} is in order, so it could be an axis or a sample. If it names the features, give "
        f"index_column={shorten(name)}. If it is a sample, add a column of feature names.",
        column=shorten(name),
        suggestions=suggest("index_column", name) if shorten(name) == name else None,
    )


def _odd_cells(pieces: Sequence[Piece], samples: list[int], numbers: Array) -> Mapping[int, Column]:
    """The cells that are not numbers, in the columns that their rows become. `numbers` has been turned already."""
    kinds, start = np.isnan(numbers).astype(np.uint8), 0
    odd: dict[tuple[int, int], object] = {}
    for piece in pieces:
        for sample, column in ((i, piece.columns[j]) for i, j in enumerate(samples) if j in piece.columns):
            if (rows := np.flatnonzero(column.kinds >= CellKind.BOOLEAN)).size:
                kinds[sample, start + rows], sent = column.kinds[rows], list(column.cells)
                odd |= {(sample, start + row): sent[row] for row in rows.tolist()}
        start += len(piece.numbers)

    def cell(sample: int, feature: int) -> object:
        return odd.get((sample, feature), numbers.item(sample, feature))

    def of_sample(sample: int) -> list[object]:
        return [cell(sample, feature) for feature in range(numbers.shape[1])]

    def of_feature(feature: int, some: slice) -> list[object]:
        return [cell(sample, feature) for sample in range(len(numbers))[some]]

    def find(words: Set[str]) -> NDArray[np.bool]:
        found = np.zeros(kinds.shape, bool)
        for place, text in odd.items():
            found[place] = str(text).strip() in words
        return found

    return CellGrid(kinds, of_sample, of_feature, find, 0).with_odd_columns() if odd else {}
