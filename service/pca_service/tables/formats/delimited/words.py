"""Rows that are mostly words. A cell's first two bytes show that it is text, so only the other cells need parsing."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cache
from itertools import product
from string import ascii_letters, digits

import numpy as np
from numpy.typing import NDArray

from pca_service.tables.cells import NOT_WORDS
from pca_service.tables.table import CellKind, CellKinds

UNKNOWN = CellKind.NUMBER.value
_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
# NumPy goes over the bytes several times, so they should stay in the processor's cache.
_BLOCK_BYTES = 1 << 18

Bytes = NDArray[np.uint8]
Places = NDArray[np.intp]


@dataclass(frozen=True)
class SplitRows:
    """Whole lines of `stride` cells each, which are numbered row after row."""

    data: bytes
    delimiter: str
    stride: int
    starts: NDArray[np.int32]
    """Of each cell, and then the end of the data."""

    @property
    def nbytes(self) -> int:
        return len(self.data) + self.starts.nbytes

    def as_lines(self, places: Places) -> bytes:
        """These cells as they were written, one on each line."""
        starts = self.starts[places]
        lengths = self.starts[places + 1] - starts
        ends = np.cumsum(lengths, dtype=np.int32)
        sources = np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1], dtype=np.int32)
        picked: Bytes = np.frombuffer(self.data, np.uint8)[sources]
        picked[ends - 1] = _NEWLINE
        return picked.tobytes()

    def row(self, row: int) -> list[object]:
        line = self.data[self.starts[row * self.stride] : self.starts[(row + 1) * self.stride]].decode()
        if '"' in line:
            return self._cells(range(row * self.stride, (row + 1) * self.stride))
        return list(map(str.strip, line.split(self.delimiter)))

    def column(self, position: int, rows: slice) -> list[object]:
        return self._cells(range(position, len(self.starts) - 1, self.stride)[rows])

    def find(self, words: Set[str]) -> NDArray[np.bool]:
        """(rows, stride): which cells are one of these. Their first byte rules most of them out."""
        codes, starts = np.frombuffer(self.data, np.uint8), self.starts[:-1]
        may_start = np.ones(256, bool)
        may_start[list(f"{ascii_letters}{digits}{self.delimiter.strip()}\n".encode())] = False
        may_start[[word.encode()[0] for word in words if word]] = True
        found: NDArray[np.bool] = may_start.take(codes.take(starts + (codes.take(starts) == _QUOTE)))
        if found.any():
            cells = self.as_lines(np.flatnonzero(found)).split(b"\n")[:-1]
            matches = {cell for cell in set(cells) if _unquoted(cell) in words}
            found[found] = np.fromiter(map(matches.__contains__, cells), bool)
        return found.reshape(-1, self.stride)

    def _cells(self, places: range) -> list[object]:
        starts, ends = (self.starts[places.start + i : places.stop + i : places.step].tolist() for i in (0, 1))
        return [_unquoted(self.data[start : end - 1]) for start, end in zip(starts, ends, strict=False)]


def _unquoted(written: bytes) -> str:
    cell = written.decode().strip()
    return cell[1:-1].replace('""', '"').strip() if cell[:1] == '"' else cell


def is_plain_word(cell: str) -> bool:
    return cell[:1].isalpha() and cell[0].isascii() and cell.lower() not in NOT_WORDS


def split(data: bytes, delimiter: str, stride: int) -> tuple[SplitRows, CellKinds] | None:
    """The cells, and each one's kind at a glance, which may be UNKNOWN. None unless every line is regular."""
    starts, kinds, begin = [], [], 0
    while begin < len(data):
        stop = data.find(b"\n", begin + _BLOCK_BYTES) + 1 or len(data)
        if (found := _cell_starts(block := data[begin:stop], ord(delimiter), stride)) is None:
            return None
        kinds.append(_glance(block, found, ord(delimiter)))
        starts.append(np.add(found, begin, dtype=np.int32))
        begin = stop
    return SplitRows(data, delimiter, stride, np.concatenate([*starts, [begin]], dtype=np.int32)), np.concatenate(kinds)


def _cell_starts(block: bytes, delimiter: int, stride: int) -> Places | None:
    codes = np.frombuffer(block, np.uint8)
    ends_line = codes == _NEWLINE
    if not _is_utf8(block) or (b"\r" in block and ((codes[:-1] == _RETURN) & ~ends_line[1:]).any()):
        return None
    is_start = np.ones(len(codes) + 1, bool)
    np.logical_or(codes == delimiter, ends_line, out=is_start[1:])
    if b'"' in block:
        if (is_quoted := _within_quotes(codes, is_start)) is None:
            return None
        is_start[1:] &= ~is_quoted
    starts = np.flatnonzero(is_start)
    is_regular = len(starts) == np.count_nonzero(ends_line) * stride + 1 and ends_line[starts[stride::stride] - 1].all()
    return starts[:-1] if is_regular else None


def _within_quotes(codes: Bytes, is_start: NDArray[np.bool]) -> NDArray[np.bool] | None:
    """None if a quote neither opens a cell, closes one, nor is doubled."""
    is_quote = codes == _QUOTE
    is_within = np.logical_xor.accumulate(is_quote)
    may_open = is_start[1:-1] | is_quote[:-1]
    may_close = is_start[2:] | is_quote[1:] | (codes[1:] == _RETURN)
    is_stray = (is_quote[1:] & is_within[1:] & ~may_open) | (is_quote[:-1] & ~is_within[:-1] & ~may_close)
    return None if is_stray.any() else is_within


def _glance(block: bytes, starts: Places, delimiter: int) -> CellKinds:
    codes = np.frombuffer(block + b"\n\n", np.uint8)
    first, second = codes.take(starts), codes[1:].take(starts)
    kinds: CellKinds = _kinds_by_start(delimiter).take(first * np.uint16(256) + second)
    if b'"' in block:
        inner = _kinds_by_start(delimiter).take(second * np.uint16(256) + codes[2:].take(starts))
        kinds[(first == _QUOTE) & (inner == CellKind.TEXT.value)] = CellKind.TEXT
    return kinds


@cache
def _kinds_by_start(delimiter: int) -> CellKinds:
    """For each pair of bytes, what a cell that starts with them must be."""
    kinds = np.full((256, 256), UNKNOWN, np.uint8)
    kinds[list(ascii_letters.encode())] = CellKind.TEXT
    for word in NOT_WORDS:
        for first, second in product(*(letter + letter.upper() for letter in word[:2])):
            kinds[ord(first), ord(second)] = UNKNOWN
    kinds[[delimiter, _NEWLINE, _RETURN]] = CellKind.MISSING
    return kinds.ravel()


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
