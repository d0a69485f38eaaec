"""What a single cell means. Every format's quick reader must agree with this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import inf, nan
from typing import Any

import numpy as np

from pca_core.arrays import Array
from pca_service.tables.formats.plain_matrix import plain_matrix
from pca_service.tables.table import EXACT_INTEGERS, CellKind, Column, Piece

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A", "?", "-", ".")
_BOOLEANS = {"true": 1.0, "false": 0.0}
NOT_WORDS = frozenset(word.lower() for word in (*MISSING, *_BOOLEANS, "inf", "infinity") if word[:1].isalpha())
"""All that starts with a letter and may be something other than text."""
# Word processors and PDFs write a minus sign or a dash for the hyphen.
MINUS_SIGNS = "\u2212\u2013"
_SIGN = f"[-+{MINUS_SIGNS}]"
_EXPONENT = rf"(?:e{_SIGN}?[0-9]++)?"
_GROUP_MARKS = "'\u2019 \u00a0\u202f"
_ANY_NUMBER = (
    rf"(?:{_SIGN}|\()?[$€£]? ?-?(?:\d{{1,3}}(?:[.,{_GROUP_MARKS}]\d\d)*(?:[.,{_GROUP_MARKS}]\d{{3}})+(?:[.,]\d++)?"
    rf"|\d++(?:[.,]\d*+)?|[.,]\d++|inf|infinity|nan){_EXPONENT}\s?[%$€£]?\)?"
)
# Two or more numbers in brackets, as JSON, NumPy and PostgreSQL write them, or as Python writes NumPy's scalars.
_NUMPY_SCALAR = r"np\.[a-z]++[0-9]++\([-+0-9.ena]++\)"
_VECTOR = (
    r"[\[{]\s*+(?:-?[0-9.][-+0-9.e]*+|nan|null)[,\s][-+0-9.,\senaul]++[\]}]"
    rf"|\[{_NUMPY_SCALAR}(?:, ?{_NUMPY_SCALAR})++\]"
)
looks_numeric = re.compile(f"{_ANY_NUMBER}|{_VECTOR}", re.IGNORECASE).fullmatch
looks_like_vector = re.compile(_VECTOR, re.IGNORECASE).fullmatch
looks_like_date = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-./]\d\d?[-./]\d\d").match
# Text such as `<0.01`, `70.5 kg` and `10.2 p`, or what stands for an Arrow struct with fractions in it.
hides_number = re.compile(r"[<>≤≥] ?-?\d*[.,]\d+|-?\d*[.,]\d+ ?[^\d\s.,]{1,8}|<struct<(?=.*(double|float)).*").fullmatch

_NOT_TEXT = "|".join([_ANY_NUMBER, _VECTOR, *map(re.escape, MISSING), *_BOOLEANS])
# Most words are ruled out by their first letter, which is not that of false, inf, null or true.
_find_non_text = re.compile(rf"\n(?![a-eghj-mo-su-z])[^\S\n]*+(?:{_NOT_TEXT})[^\S\n]*+\n", re.IGNORECASE).search
NOT_TEXT = r"(?i)^[\s\pZ]*(?:{})[\s\pZ]*$".format(re.sub(r"(?<=[+*])\+", "", _NOT_TEXT))
"""For Polars and Arrow, which never backtrack: a cell that does not match is text, and needs no closer look."""


class CellReader(ABC):
    """How one family of formats writes its cells."""

    zero: object

    @abstractmethod
    def read(self, cell: Any) -> tuple[CellKind, float]: ...

    @abstractmethod
    def plain_numbers(self, cells: list[Any]) -> Array | None:
        """All the cells at once, if they are nothing but numbers."""

    def column(self, cells: Sequence[Any]) -> tuple[Array, Column]:
        if set(map(type, cells)) == {str} and not _find_non_text("\n".join(["", *set(cells), ""])):
            return np.full(len(cells), nan), Column(cells, np.full(len(cells), CellKind.TEXT, np.uint8))
        if (numbers := self.plain_numbers(list(cells))) is not None:
            return numbers, Column(cells, np.isnan(numbers).astype(np.uint8))
        kinds, values = zip(*map(self.read, cells), strict=True)
        return np.array(values, np.float64), Column(cells, np.array(kinds, np.uint8))

    def piece(self, cells: list[Any], width: int, keep: frozenset[int] = frozenset()) -> Piece:
        """Read cells that are listed row after row. This empties `cells` of its text."""
        apart: dict[int, list[Any]] = {}
        blank = [self.zero] * (len(cells) // width)
        # Set aside as few columns as will leave plain numbers: none, those the first row shows, or all needed.
        for suspects in ([], cells[:width], cells):
            odd = {i % width for i, cell in enumerate(suspects) if not self.is_plain(cell)}
            for position in (odd | keep) - apart.keys():
                apart[position], cells[position::width] = cells[position::width], blank
            if (numbers := self.plain_numbers(cells)) is not None:
                break
        else:
            numbers = np.array([self.read(cell)[1] for cell in cells], np.float64)
        numbers, columns = numbers.reshape(-1, width), {}
        for position, column in apart.items():
            numbers[:, position], columns[position] = self.column(column)
        return Piece(numbers, columns)

    def is_plain(self, cell: Any) -> bool:
        return self.read(cell)[0] == CellKind.NUMBER


class TypedCells(CellReader):
    """Cells that carry their own type, as in JSON or Arrow. A string is never a number."""

    zero = 0.0

    def read(self, cell: Any) -> tuple[CellKind, float]:
        if isinstance(cell, bool):
            return CellKind.BOOLEAN, cell
        if isinstance(cell, int | float):
            return (CellKind.MISSING, nan) if cell != cell else (CellKind.NUMBER, cell if abs(cell) < 1e308 else inf)
        if cell is None or (isinstance(cell, str) and cell.strip() in MISSING):
            return CellKind.MISSING, nan
        return (CellKind.TEXT if isinstance(cell, str) and not looks_numeric(cell.strip()) else CellKind.MISSPELT), nan

    def plain_numbers(self, cells: list[Any]) -> Array | None:
        types = set(map(type, cells))
        if not types <= {float, int, type(None)}:
            return None
        try:
            numbers = np.array(cells, np.float64)
        except OverflowError:
            return None
        # A long integer may be a label, which must keep its last digits.
        return None if int in types and (np.abs(numbers) >= EXACT_INTEGERS).any() else numbers

    def is_plain(self, cell: Any) -> bool:
        return cell is None or type(cell) is float or (type(cell) is int and abs(cell) < EXACT_INTEGERS)


class TextCells(CellReader):
    """Cells that are all text, as in CSV. `grouped` admits thousands separators."""

    zero = "0"

    def __init__(self, decimal: str = ".", *, grouped: bool = False) -> None:
        self.decimal = decimal
        self.other_mark = ".,".replace(decimal, "")
        marks = self.other_mark + _GROUP_MARKS
        whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+|[0-9]++)" if grouped else "[0-9]++"
        number = rf"{_SIGN}?(?:(?:{whole}(?:[{decimal}][0-9]*+)?|[{decimal}][0-9]++){_EXPONENT}|inf|infinity|nan)"
        self._is_number = re.compile(number, re.IGNORECASE | re.ASCII).fullmatch
        self._to_python = str.maketrans(decimal + MINUS_SIGNS, ".--", marks)

    def read(self, cell: str) -> tuple[CellKind, float]:
        cell = cell.strip()
        if self._is_number(cell):
            value = float(cell.translate(self._to_python))
            return CellKind.NUMBER if value == value else CellKind.MISSING, value
        if cell in MISSING:
            return CellKind.MISSING, nan
        if cell.lower() in _BOOLEANS:
            return CellKind.BOOLEAN, _BOOLEANS[cell.lower()]
        return CellKind.MISSPELT if looks_numeric(cell) else CellKind.TEXT, nan

    def plain_numbers(self, cells: list[str]) -> Array | None:
        text = "".join(cells)
        # Python's float() would also take 2024_01, and digits of other scripts.
        if "_" in text or self.other_mark in text or not text.isascii():
            return None
        if self.decimal == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        if (matrix := plain_matrix(f"[[{','.join(cells)}]]".encode())) is not None:  # far quicker on long numbers
            return matrix.flatten()
        try:
            return np.array(cells, np.float64)
        except ValueError:
            return None

    def column(self, cells: Sequence[str]) -> tuple[Array, Column]:
        return super().column(list(map(str.strip, cells)))
