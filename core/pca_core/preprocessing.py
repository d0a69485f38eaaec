"""Steps that change each row by itself, before it is centred and scaled. They learn nothing from other rows.

Sparse rows stay sparse under every step but `snv`, though `log` takes only those that have no zero.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from pca_core.arrays import EPSILON, Array, require_finite
from pca_core.errors import InvalidData
from pca_core.sparse import Rows, SparseRows

Step = Literal["l2", "total", "log1p", "log", "snv"]

ROW_TOTAL = 10_000
# Within this factor of 1, a row's sum of squares has lost nothing to overflow or underflow.
_SAFE_SQUARES = 1e200
_INVERSES: dict[Step, np.ufunc] = {"log1p": np.expm1, "log": np.exp}


class RefusedRow(InvalidData):
    """A step cannot take a row. `fault` completes a sentence about the row, or about its cell in `column`."""

    def __init__(self, row: int, column: int | None, fault: str) -> None:
        super().__init__(row, column, fault)
        self.row, self.column, self.fault = row, column, fault

    def __str__(self) -> str:
        return f"Row {self.row}{'' if self.column is None else f', column {self.column}'} {self.fault}"


@overload
def preprocess(rows: Array, steps: Sequence[Step]) -> Array: ...
@overload
def preprocess(rows: Rows, steps: Sequence[Step]) -> Rows: ...
def preprocess(rows: Rows, steps: Sequence[Step]) -> Rows:
    """New float64 rows, or the same ones if there are no steps. NaN is a gap, which only the logarithms let through."""
    if not steps:
        return rows
    if step := needs_whole_rows(steps):
        fault = f"is missing, and preprocess={step} needs the whole row. Fill it in, or leave the row out"
        _refuse_cells(rows, np.isnan(_values(rows)), lambda _: f"{fault} (at a fit, with missing=drop).")
    rows = _with_values(rows, _values(rows).astype(np.float64, copy=False))
    with np.errstate(over="ignore", under="ignore"):
        for number, step in enumerate(steps):
            try:
                rows = _STEPS[step](rows)
            except RefusedRow as refusal:
                after = f" That is after {', '.join(steps[:number])}." if number else ""
                raise RefusedRow(refusal.row, refusal.column, refusal.fault + after) from None
    return rows


@np.errstate(over="ignore")
def undo(rows: Array, steps: Sequence[Step]) -> Array:
    """Take back the logarithms that follow the last of the other steps, which forget a row's size for good."""
    for step in reversed(steps):
        if step not in _INVERSES:
            break
        rows = require_finite(_INVERSES[step](rows))
    return rows


def needs_whole_rows(steps: Sequence[Step]) -> Step | None:
    """The first step in which each cell depends on the rest of its row."""
    return next((step for step in steps if step not in _INVERSES), None)


def keeps_sparse(steps: Sequence[Step]) -> bool:
    return "snv" not in steps


def _l2(rows: Rows) -> Rows:
    rows, squares = _in_safe_range(rows)
    _refuse_rows(squares == 0, "is all zeros, which preprocess=l2 cannot bring to unit length. Leave it out.")
    return _divided(rows, np.sqrt(squares))


def _total(rows: Rows) -> Rows:
    rows, squares = _in_safe_range(rows)
    sums = np.asarray(rows.sum_rows(rows.values) if isinstance(rows, SparseRows) else rows.sum(axis=1))
    rounding = rows.shape[1] * EPSILON * np.sqrt(squares)
    _refuse_rows(sums <= rounding, "sums to 0 or less, but preprocess=total needs a positive sum. Leave it out.")
    return _divided(rows, sums / ROW_TOTAL)


def _log1p(rows: Rows) -> Rows:
    values = _values(rows)
    _refuse_cells(rows, values <= -1, lambda value: f"is {value:g}, but preprocess=log1p needs values above -1.")
    return _with_values(rows, np.log1p(values))


def _log(rows: Rows) -> Rows:
    def fault(value: float) -> str:
        return f"is {value:g}, but preprocess=log needs values above 0.{'' if value else ' log1p takes zeros.'}"

    values = _values(rows)
    if isinstance(rows, SparseRows) and (unfit := rows.sum_rows(values <= 0) + rows.width > np.diff(rows.starts)).any():
        row = int(unfit.argmax())
        cells = rows[row : row + 1].dense()[0]
        column = int(np.argmax(cells <= 0))
        raise RefusedRow(row, column, fault(cells[column]))
    _refuse_cells(rows, values <= 0, fault)
    return _with_values(rows, np.log(values))


def _snv(rows: Rows) -> Rows:
    rows, squares = _in_safe_range(rows.dense() if isinstance(rows, SparseRows) else rows)
    # Taking a cell off first is exact for a flat row, and keeps the digits of one on a high baseline.
    centred: Array = _values(rows) - _values(rows)[:, :1]
    centred -= centred.mean(axis=1, keepdims=True)
    spread = _squares(centred)
    _refuse_rows(spread <= EPSILON**2 * squares, "is constant, so preprocess=snv cannot scale it. Leave it out.")
    centred /= np.sqrt(spread / (centred.shape[1] - 1))[:, None]
    return centred


_STEPS: dict[Step, Callable[[Rows], Rows]] = {"l2": _l2, "total": _total, "log1p": _log1p, "log": _log, "snv": _snv}


def _in_safe_range(rows: Rows) -> tuple[Rows, Array]:
    """The rows, each divided by a power of two if some are too large or small to square, and their sums of squares."""
    squares = _squares(rows)
    if np.all((squares > 1 / _SAFE_SQUARES) & (squares < _SAFE_SQUARES)):
        return rows, squares
    if isinstance(rows, SparseRows):
        peaks, filled = np.zeros(len(rows)), np.flatnonzero(np.diff(rows.starts))
        peaks[filled] = np.maximum.reduceat(np.abs(rows.values), rows.starts[filled])
    else:
        peaks = np.abs(rows).max(axis=1).astype(np.float64)
    rows = _divided(rows, np.ldexp(0.5, np.frexp(peaks)[1]))
    return rows, _squares(rows)


def _squares(rows: Rows) -> Array:
    squares: Array = rows.sum_rows(rows.values**2) if isinstance(rows, SparseRows) else np.vecdot(rows, rows)
    return squares


def _divided(rows: Rows, divisors: Array) -> Rows:
    if isinstance(rows, SparseRows):
        repeated = np.repeat(divisors, np.diff(rows.starts))
        return rows.with_values(np.divide(rows.values, repeated, out=repeated))
    return rows / divisors[:, None]


def _values(rows: Rows) -> NDArray[Any]:
    return rows.values if isinstance(rows, SparseRows) else rows


def _with_values(rows: Rows, values: Array) -> Rows:
    return rows.with_values(values) if isinstance(rows, SparseRows) else values


def _refuse_rows(unfit: NDArray[np.bool], fault: str) -> None:
    if unfit.any():
        raise RefusedRow(int(unfit.argmax()), None, fault)


def _refuse_cells(rows: Rows, unfit: NDArray[np.bool], fault: Callable[[float], str]) -> None:
    if not unfit.any():
        return
    first = int(unfit.argmax())
    if isinstance(rows, SparseRows):
        row, column = int(np.searchsorted(rows.starts, first, side="right")) - 1, int(rows.columns[first])
    else:
        row, column = divmod(first, rows.shape[1])
    raise RefusedRow(row, column, fault(_values(rows).flat[first]))
