"""A spreadsheet's totals row would pass for data, and take over the first component."""

import re
from collections.abc import Iterator

import numpy as np

from pca_core.arrays import Array
from pca_service.errors import AmbiguousFile
from pca_service.tables.table import Piece

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|totaal|totale|somme)\b.{0,20}", re.IGNORECASE).fullmatch
_MEAN = re.compile(r"(mean|average|avg|mittelwert|moyenne):?", re.IGNORECASE).fullmatch


def refuse_totals(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Pass the pieces on, and raise at the end if the last row sums up the others."""
    last, sums, count = None, np.zeros(1), 0
    for last in pieces:
        sums, count = _add(sums, last.numbers), count + len(last.numbers)
        yield last
    if last is not None and last.line and count > 2 and _is_summary(last, sums, count):
        raise AmbiguousFile(
            f"The last row (line {last.line(len(last.numbers) - 1)}) looks like a totals row, not an observation. "
            "Give skip_footer=1 to leave it out, or skip_footer=0 if it is data.",
            row=count - 1,
        )


@np.errstate(all="ignore")
def _add(sums: Array, numbers: Array) -> Array:
    added: Array = numbers.sum(axis=0)
    gaps = np.isnan(added)
    added[gaps] = np.nansum(numbers[:, gaps], axis=0)
    return sums + added


@np.errstate(all="ignore")
def _is_summary(last: Piece, sums: Array, count: int) -> bool:
    row = last.numbers[-1]
    labels = [str(cells[-1]) for cells, _ in last.columns.values() if cells[-1] not in cells[-100:-1]]
    above = sums - row
    telling = np.count_nonzero(np.abs(row) + np.abs(above) > 0)

    def most_match(expected: Array, tolerance: float, least: int) -> bool:
        matches = np.count_nonzero(np.abs(row - expected) < tolerance * np.abs(expected))
        return bool(matches >= least and 2 * matches > telling)

    if any(map(_TOTAL, labels)):
        return most_match(above, 0.05, 1) or any(len(label.split()) == 1 for label in filter(_TOTAL, labels))
    if any(map(_MEAN, labels)):
        return most_match(above / (count - 1), 0.05, 1)
    # Without a label, a few small numbers could add up by chance.
    return count > 3 and most_match(above, 1e-3, 2 if count < 20 else 1)
