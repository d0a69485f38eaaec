"""Reading megabytes of regular rows at once. Whatever this declines, the careful reader takes or explains."""

from collections.abc import Iterable, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pca_core.arrays import Array
from pca_service.ahead import map_ahead
from pca_service.tables.body import count_byte
from pca_service.tables.cells import NOT_TEXT, TextCells
from pca_service.tables.formats.delimited import lines, words
from pca_service.tables.formats.delimited.layout import Layout
from pca_service.tables.grid import CellGrid
from pca_service.tables.table import CellKind, CellKinds, Column, LazyCells, Piece

# Polars decompresses whatever starts like gzip, zlib or zstd, and drops a byte-order mark.
_MISREAD_STARTS = (b"\x1f\x8b", b"x\x01", b"x^", b"x\x9c", b"x\xda", b"(\xb5", b"\xef\xbb\xbf")
_VIEW_BYTES = 16
_ROW_END, _NO_SEPARATOR = "\x01", "\x02"
# Past this width, what Polars pays for each column outweighs parsing numbers in place.
WIDE = 1000
# Fewer cells than this are fetched sooner one by one than by a Polars operation.
_FEW_CELLS = 32
# From this many columns of words, if they are most of the table, it pays to pick out the other cells.
MANY_WORDS = 32


class BulkReader:
    def __init__(self, layout: Layout, keep: frozenset[int], unused: Set[int]) -> None:
        self._layout, self._keep, self._unused = layout, keep, unused
        self._as_text = {*keep, *range(layout.width, layout.cells_per_line)}
        sample = layout.sample if layout.width < WIDE else ()
        # The file's own word for a gap, which Polars can take among numbers.
        self._marker = next((cell for row in sample for cell in row if cell and cell in layout.gap_words), "")
        for row in sample:
            filled = ((j, cell) for j, cell in enumerate(row[: layout.width]) if cell not in ("", self._marker))
            self._as_text.update(j for j, cell in filled if not layout.cell_reader.is_plain(cell))
        count = sum(map(words.is_plain_word, layout.sample[0]))
        self._is_wordy = count >= MANY_WORDS and 2 * count > layout.width

    def read_ahead(self, stretches: Iterable[tuple[int, int, bytes]]) -> Iterator[tuple[int, int, Piece | None]]:
        """Each stretch's start, stop and piece. The next is parsed while the caller works on that one."""

        def read(stretch: tuple[int, int, bytes]) -> tuple[int, int, Piece | None]:
            start, stop, data = stretch
            return start, stop, self.read(data[: stop - start])

        with ThreadPoolExecutor(1) as thread:
            yield from map_ahead(thread, read, stretches, 1)

    def read(self, data: bytes) -> Piece | None:
        layout = self._layout
        if not data.endswith(b"\n"):
            data += b"\n"  # or Polars would overlook a last, extra separator
        if layout.delimiter == " " and b'"' not in data:
            data = lines.single_spaced(data)
        if b'"' in data and self._has_padded_quote(data):
            return None
        piece = self._past_words(data) if self._is_wordy else None
        piece = piece or (self._by_column(data) if layout.width < WIDE else self._by_cell(data))
        if not (piece or self._is_wordy) and layout.width >= WIDE:  # as when a quoted cell holds the separator
            piece = self._past_words(data)
        if piece and not _has_vacant_row(piece, self._unused):
            return piece
        found, padding = data.split(b"\n")[:-1], lines.padding(layout.delimiter)
        if not (blank := {line for line in found if not line.strip(padding + b'"')}):
            return piece or (self._by_cell(data) if layout.width < WIDE else None)
        filled = [line for line in found if line not in blank]
        is_doubtful = any(b'"' in line or (layout.keeps_bare_rows and line.strip(b"\r")) for line in blank)
        # A line break within quotes is always declined, so these lines were not part of a cell.
        return None if is_doubtful or not filled else self.read(b"\n".join(filled))

    def _has_padded_quote(self, data: bytes) -> bool:
        """Polars takes a quote that follows a space for part of the cell."""
        if self._layout.delimiter == " ":
            return data.startswith(b" ") or any(run in data for run in (b"\t", b"  ", b"\n ", b" \n", b" \r"))
        starts = (b"\n", self._layout.delimiter.encode())
        return b' "' in data and (data.startswith(b" ") or any(start + b" " in data for start in starts))

    def _past_words(self, data: bytes) -> Piece | None:
        """Polars sees only the cells that may be something other than text."""
        layout = self._layout
        if _NO_SEPARATOR.encode() in data or not (found := words.split(data, layout.delimiter, layout.cells_per_line)):
            return None
        split, kinds = found
        numbers: Array = np.full(len(kinds), np.nan)
        if len(places := np.flatnonzero(kinds == words.UNKNOWN)):
            frame = _parse(split.as_lines(places), {"column_0": pl.String}, separator=_NO_SEPARATOR)
            if frame is None or len(frame) != len(places):
                return None
            numbers[places], kinds[places] = _read_cells(frame.to_series(), layout.cell_reader)
        numbers, kinds = numbers.reshape(-1, split.stride), kinds.reshape(-1, split.stride)
        if any(any(split.column(j, slice(None))) for j in range(layout.width, layout.cells_per_line)):
            return None
        used = slice(layout.width)
        grid = CellGrid(kinds[:, used], split.row, split.column, lambda some: split.find(some)[:, used], split.nbytes)
        return self._piece(numbers[:, used], grid)

    def _piece(self, numbers: Array, grid: CellGrid) -> Piece:
        return Piece(numbers, grid.with_odd_columns().including(self._keep) or {})

    def _by_column(self, data: bytes) -> Piece | None:
        """The quickest way, while it is known which columns hold plain numbers."""
        layout, as_text = self._layout, sorted(self._as_text)
        schema = {f"column_{j}": pl.String if j in self._as_text else pl.Float64 for j in range(layout.cells_per_line)}
        gaps = {name: self._marker for name, kind in schema.items() if self._marker and kind == pl.Float64} or None
        is_comma = layout.cell_reader.decimal == ","
        frame = _parse(data, schema, separator=layout.delimiter, decimal_comma=is_comma, null_values=gaps)
        if frame is None:
            return None
        texts = {j: frame.to_series(j) for j in as_text}
        cells = pl.concat(texts.values()) if texts else pl.Series(dtype=pl.String)
        if not self._is_faithful(frame, cells, data):
            return None
        columns = {}
        if texts:
            numbers, kinds = _read_cells(cells, layout.cell_reader)
            numbers, kinds = numbers.reshape(len(texts), -1), kinds.reshape(len(texts), -1)
            frame = frame.with_columns(map(pl.Series, (text.name for text in texts.values()), numbers))
            for (position, text), its_kinds in zip(texts.items(), kinds, strict=True):
                if position >= layout.width:
                    if not _is_blank(text):
                        return None
                elif position in self._keep or its_kinds.max() >= CellKind.BOOLEAN:
                    lazy = LazyCells(len(text), partial(_fetch, text, range(len(text))), partial(_characters, text))
                    columns[position] = Column(lazy, its_kinds)
        return Piece(frame.to_numpy()[:, : layout.width], columns)

    def _is_faithful(self, frame: pl.DataFrame, text: pl.Series, data: bytes) -> bool:
        """Polars lets a stray quote join lines, pads a short row with nulls, and takes a point for a decimal comma."""
        layout, is_quoted = self._layout, b'"' in data

        def outside_text(mark: str) -> int:
            inside = text.str.count_matches(mark, literal=True).sum() if is_quoted or mark == "." else 0
            return count_byte(data, mark.encode()) - int(inside)

        if is_quoted and len(frame) != count_byte(data, b"\n"):
            return False
        if frame.to_series(layout.width - 1).null_count() and (
            layout.delimiter == layout.cell_reader.decimal
            or outside_text(layout.delimiter) != len(frame) * (layout.cells_per_line - 1)
        ):
            return False
        return not (layout.cell_reader.decimal == "," and b"." in data and outside_text("."))

    def _by_cell(self, data: bytes) -> Piece | None:
        """All the cells as one column of text, so that neither width nor surprises cost anything more."""
        layout, rows, stride = self._layout, count_byte(data, b"\n"), self._layout.cells_per_line + 1
        if _ROW_END.encode() in data or _NO_SEPARATOR.encode() in data or b"\r" + layout.delimiter.encode() in data:
            return None
        marked = data.replace(b"\n", f"{layout.delimiter}{_ROW_END}{layout.delimiter}".encode())
        frame = _parse(marked, {"column_0": pl.String}, separator=_NO_SEPARATOR, eol_char=layout.delimiter)
        if frame is None or len(frame) != rows * stride:
            return None
        cells = frame.to_series()
        if not cells.gather_every(stride, stride - 1).eq_missing(_ROW_END).all():
            return None
        if not all(_is_blank(cells.gather_every(stride, j)) for j in range(layout.width, stride - 1)):
            return None
        if 2 * len(self._unused) > layout.width:
            used = [j for j in range(layout.width) if j not in self._unused]
            numbers, kinds = np.full((rows, layout.width), np.nan), np.zeros((rows, layout.width), np.uint8)
            found = _read_cells(cells.gather(np.add.outer(np.arange(rows) * stride, used).ravel()), layout.cell_reader)
            numbers[:, used], kinds[:, used] = (each.reshape(rows, -1) for each in found)
        else:
            numbers, kinds = _read_cells(cells, layout.cell_reader)
            numbers, kinds = numbers.reshape(rows, -1)[:, : layout.width], kinds.reshape(rows, -1)[:, : layout.width]
        if layout.width < WIDE:
            self._marker = self._marker or next(filter(None, cells.filter(cells.is_in(layout.gap_words)).head(1)), "")
            is_filled = (cells != self._marker).fill_null(False).to_numpy().reshape(rows, stride)[:, : layout.width]
            self._as_text.update(np.flatnonzero((is_filled & (kinds != CellKind.NUMBER)).any(axis=0)).tolist())

        def row(index: int) -> list[object]:
            return _fetch(cells, range(index * stride, len(cells)), slice(layout.width))

        def column(position: int, some_rows: slice) -> list[object]:
            return _fetch(cells, range(position, len(cells), stride), some_rows)

        def find(some: Set[str]) -> NDArray[np.bool]:
            found = _on_all_cores(cells, pl.first().str.strip_chars().is_in(list(some)).fill_null(False))
            return found.to_numpy().reshape(rows, stride)[:, : layout.width]

        return self._piece(numbers, CellGrid(kinds, row, column, find, len(marked) + _VIEW_BYTES * len(cells)))


def _parse(data: bytes, schema: Mapping[str, Any], **dialect: Any) -> pl.DataFrame | None:
    if data.startswith(_MISREAD_STARTS):
        return None
    try:
        return pl.read_csv(data, has_header=False, schema=schema, **dialect)
    except pl.exceptions.PolarsError:
        return None


def _read_cells(cells: pl.Series, reader: TextCells) -> tuple[Array, CellKinds]:
    """Polars settles plain numbers and plain text. `reader` sees each different cell of the rest once."""
    cell = pl.first()
    pointed = cell if reader.decimal == "." else cell.str.replace_many([".", ","], ["?", "."])
    parsed = _on_all_cores(cells, pointed.cast(pl.Float64, strict=False))
    numbers = parsed.to_numpy(writable=True)
    kinds = np.isnan(numbers).astype(np.uint8)
    if parsed.null_count() == cells.null_count():
        return numbers, kinds
    is_other = parsed.is_null() & cells.is_not_null()
    others, places = cells.filter(is_other), np.flatnonzero(is_other.to_numpy())
    kinds[places] = CellKind.TEXT
    is_doubtful = _on_all_cores(others, cell.str.contains(NOT_TEXT))
    if not is_doubtful.any():
        return numbers, kinds
    doubtful, places = others.filter(is_doubtful), places[is_doubtful.to_numpy()]
    if not (stripped := doubtful.str.strip_chars()).equals(doubtful):
        numbers[places], kinds[places] = _read_cells(stripped, reader)
    else:
        different = doubtful.unique()
        codes = doubtful.cast(pl.Enum(different)).to_physical().to_numpy()
        its_kinds, its_numbers = zip(*map(reader.read, different), strict=True)
        numbers[places], kinds[places] = np.array(its_numbers)[codes], np.array(its_kinds)[codes]
    return numbers, kinds


def _on_all_cores(cells: pl.Series, expression: pl.Expr) -> pl.Series:
    return cells.to_frame().lazy().select(expression).collect().to_series()


def _fetch(cells: pl.Series, places: range, rows: slice) -> list[object]:
    if len(places := places[rows]) < _FEW_CELLS:
        found = list(map(cells.item, places))
    elif places.step == 1:
        found = cells.slice(places.start, len(places)).to_list()
    else:
        found = cells.gather(np.arange(places.start, places.stop, places.step)).to_list()
    return [cell.strip() if cell else "" for cell in found]


def _characters(cells: pl.Series) -> int:
    return int(cells.str.len_bytes().sum())


def _is_blank(cells: pl.Series) -> bool:
    return cells.null_count() == len(cells) or not _characters(cells.str.strip_chars())


def _has_vacant_row(piece: Piece, unused: Set[int]) -> bool:
    """Whether a row has no number and no label, and so may be a blank line."""
    used = [j for j in range(piece.numbers.shape[1]) if j not in unused] if unused else slice(None)
    numbers = piece.numbers[:, used]
    vacant = np.isnan(numbers[:, -1])
    for column in islice(piece.columns.values(), 1):
        vacant &= column.kinds == CellKind.MISSING
    return bool(np.isnan(numbers[vacant]).all(axis=1).any())
