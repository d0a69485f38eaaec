"""The rows of a delimited file, by the quickest reader that is sure of them.

simdjson takes bare numbers for as long as they last. Then Polars takes the regular stretches of a large file. The
csv module takes the rest, and explains what is wrong.
"""

from collections.abc import Iterator, Set
from itertools import islice

import numpy as np

from pca_core.arrays import Array
from pca_service.errors import InvalidTable
from pca_service.limits import Limits
from pca_service.schemas.table_options import ColumnOptions, TableOptions
from pca_service.suggestions import suggest
from pca_service.tables.body import Body, line_at
from pca_service.tables.cells import looks_like_vector
from pca_service.tables.formats.delimited import lines, totals
from pca_service.tables.formats.delimited.held import HeldPieces
from pca_service.tables.formats.delimited.layout import Layout, detect
from pca_service.tables.formats.delimited.sample import is_number, is_text
from pca_service.tables.formats.plain_matrix import RUN_BYTES, plain_matrix
from pca_service.tables.table import Piece, Pieces, Table
from pca_service.tables.vectors import expand_vectors, vector_lengths

CAREFUL_BYTES = 1 << 16
BULK_BYTES = 1 << 23
# Polars uses every core, but is slow to load and pays for each column. It beats simdjson only on large, narrow files.
_BULK_PAYS_BYTES, _BULK_PAYS_WIDTH = BULK_BYTES, 1000
# A column with anything but numbers costs about as much in each piece as this many bytes do to parse.
_CAREFUL_BYTES_PER_COLUMN = 512
_FEWEST_ROWS = 2  # that can be fitted


def read(body: Body, options: TableOptions, limits: Limits) -> Table:
    layout = detect(body, options, limits)
    held = HeldPieces(layout.start, limits) if options.reads_rows_again else None
    may_have_totals = options.skip_footer != 0

    def pieces(keep: frozenset[int], unused: Set[int] = frozenset()) -> Iterator[Piece]:
        nonlocal may_have_totals
        found = Pass(body, layout, keep, held).pieces(unused)
        if may_have_totals:
            # In a fit such a row spoils everything. Among new rows it only gets a result of its own.
            is_fit = isinstance(options, ColumnOptions)
            found = totals.refuse_totals(found, layout.skipped_footer, even_unlabelled=is_fit)
        yield from found
        may_have_totals = may_have_totals and bool(unused)

    return as_table(layout, pieces, limits, body.size)


def as_table(layout: Layout, pieces: Pieces, limits: Limits, sent_bytes: int) -> Table:
    table = Table(
        layout.names, layout.width, pieces, is_text_file=True, skipped_notes=layout.skipped_notes, sent_bytes=sent_bytes
    )
    return expand_vectors(table, vector_lengths(_bracketed_cells(layout)), limits)


def _bracketed_cells(layout: Layout) -> dict[int, str]:
    """Each column's first cell that may be a vector."""
    rows = [row[: layout.width] for row in reversed(layout.sample) if "[" in (text := "".join(row)) or "{" in text]
    return {j: cell for row in rows for j, cell in enumerate(row) if looks_like_vector(cell)}


class Pass:
    def __init__(
        self, body: Body, layout: Layout, keep: frozenset[int], held: HeldPieces | None, first_row: int = 0
    ) -> None:
        self._body, self._layout, self._keep, self._held = body, layout, keep, held
        self._rows = first_row

    def pieces(self, unused: Set[int]) -> Iterator[Piece]:
        start, end = self._layout.start, self._layout.end
        for piece, begin, stop in self._held.replay(self._keep) if self._held else ():
            yield from self._placed(piece, begin, stop)
            start = stop
        prefers_bulk = self._keep or (end - start > _BULK_PAYS_BYTES and self._layout.width < _BULK_PAYS_WIDTH)
        for begin, stop, data in () if prefers_bulk else lines.stretches(self._body, start, end, RUN_BYTES):
            if (matrix := self._plainly(data[: stop - begin])) is None:
                break
            yield from self._offered(Piece(matrix), begin, stop)
            start = stop
        if end - start <= CAREFUL_BYTES:
            yield from self._carefully(start, end)
            return
        from pca_service.tables.formats.delimited.bulk import BulkReader

        bulk = BulkReader(self._layout, self._keep, unused)
        stretches = lines.stretches(self._body, start, end, BULK_BYTES, self._layout.delimiter)
        for begin, stop, found in bulk.read_ahead(stretches):
            if found is None:
                yield from self._carefully(begin, stop)
            else:
                yield from (self._placed if unused else self._offered)(found, begin, stop)

    def _offered(self, piece: Piece, start: int, stop: int) -> Iterator[Piece]:
        if self._held:
            self._held.offer(piece, start, stop)
        return self._placed(piece, start, stop)

    def _plainly(self, data: bytes) -> Array | None:
        """Lines of bare numbers are JSON but for their brackets."""
        delimiter, cell_reader = self._layout.delimiter.encode(), self._layout.cell_reader
        if b"]" in data:
            return None
        if delimiter == b" ":
            data = lines.single_spaced(data)
        if (delimiter, cell_reader.decimal) != (b",", "."):
            data = data.translate(bytes.maketrans(f".,{cell_reader.decimal}".encode() + delimiter, b"??.,"))
        matrix = plain_matrix(b"[[%b]]" % data.rstrip(b"\r\n").replace(b"\n", b"],["))
        return matrix if matrix is not None and matrix.shape[1] == self._layout.width else None

    def _carefully(self, start: int, end: int) -> Iterator[Piece]:
        layout, width = self._layout, self._layout.width
        size = max(CAREFUL_BYTES, min(BULK_BYTES, _CAREFUL_BYTES_PER_COLUMN * width))
        for begin, stop, data in lines.stretches(self._body, start, end, size, layout.delimiter):
            cells: list[str] = []
            bare: list[bool] = []
            for before, row in lines.rows(self._body, begin, data[: stop - begin], layout.delimiter):
                if (is_blank := lines.is_blank(row)) and not layout.is_row(row):
                    continue
                if len(row) != width and (len(row) < width or not lines.is_blank(row[width:])):
                    raise self._ragged(row, self._rows + len(bare), lines.after_lines(self._body, begin, before))
                cells += row[:width]
                bare.append(is_blank)
            if cells:
                piece = layout.cell_reader.piece(cells, width, self._keep)
                piece.bare = np.array(bare) if any(bare) else None
                yield from self._placed(piece, begin, stop)

    def _placed(self, piece: Piece, start: int, stop: int) -> Iterator[Piece]:
        body, layout = self._body, self._layout

        def line(row: int) -> int:
            rows = lines.rows(body, start, body.read(start, stop), layout.delimiter)
            counted = (before for before, cells in rows if layout.is_row(cells))
            return line_at(body, start) + next(islice(counted, row, None), 0)

        piece.line = line
        self._rows += len(piece.numbers)
        yield piece

    def _ragged(self, cells: list[str], row: int, start: int) -> InvalidTable:
        found, width, line = len(cells), self._layout.width, line_at(self._body, start)
        suggestions = []
        if found > width:
            advice = (
                "Quote any cell that holds the separator, such as a number with a thousands separator or decimal "
                "comma. The header needs a name for every column; if the first line is a title, give skip_rows."
            )
        elif row < _FEWEST_ROWS and self._starts_table(found):
            advice = "If the lines above are not part of the table, give skip_rows."
            suggestions = suggest("skip_rows", line - 1) if all(map(is_text, cells)) else []
        elif footer := self._footer_from(start):
            advice = f"The file may be truncated. If notes under the table begin there, give skip_footer={footer}."
            suggestions = suggest("skip_footer", footer)
        else:
            advice = "Give the row a cell for every column. If notes under the table begin there, give skip_footer."
        if self._layout.delimiter == "\t":
            advice += " If tabs only line the columns up, give a space as delimiter."
            suggestions += suggest("delimiter", " ")
        detail = f"Row {row} (line {line}) has {found} cells, but the table has {width}. {advice}"
        return InvalidTable(detail, row=row, suggestions=suggestions or None)

    def _starts_table(self, width: int) -> bool:
        """Whether most of the first rows are this wide, and have numbers."""
        sample = self._layout.sample
        return sum(len(row) == width and any(map(is_number, row)) for row in sample) > max(1, len(sample) / 2)

    def _footer_from(self, start: int) -> int | None:
        """The `skip_footer` that ends the table here, unless that would lose a whole row."""
        body, layout = self._body, self._layout
        if body.size - start > CAREFUL_BYTES:
            return None
        rest = body.read(start, layout.end)
        rows = (row for _, row in lines.rows(body, start, rest, layout.delimiter, strict=False))
        if any(len(row) == layout.width and not lines.is_blank(row) for row in rows):
            return None
        padding = lines.padding(layout.delimiter)
        return layout.skipped_footer + sum(bool(line.strip(padding)) for line in rest.split(b"\n"))
