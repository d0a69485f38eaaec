"""Running rows through a model, in as many requests as the service's limits need."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from pca_client.bodies import JSON, NPY
from pca_client.connection import Connection
from pca_client.errors import LimitExceeded, Problem
from pca_client.files import TextRows, rows_of
from pca_client.replies import Array, Outliers
from pca_client.results import as_column, index_of
from pca_client.rows import Rows

# Below the limits of a service with 1 GB, and large enough that a request's fixed cost is lost in it.
_PART_CELLS = 1 << 22
_CELLS_PER_OUTLIER_ROW = 8  # T², Q, the flag and five causes
# np.load parses its header as Python source, which two threads cannot safely do at once in some releases of 3.11.
_PARSING = threading.Lock()


@dataclass(frozen=True, slots=True)
class _Answer:
    reply: Any
    rows: slice
    """Which of the reply's rows are new."""
    shift: int
    """From a position in the reply to that in the whole input."""


class Scoring:
    """One call's requests, and how far through the rows they have come."""

    def __init__(self, connection: Connection, path: str, data: Any, options: Mapping[str, Any]) -> None:
        self._connection, self._path, self._data, self._options = connection, path, data, options
        self._is_transposed = bool(options.get("transpose"))
        self._rows = rows_of(data, options)
        self._rows_done = self._head_rows = self._lines_after_head = 0

    def matrix(self, field: str, width: int) -> tuple[Array, Any]:
        """About `width` results for each row, and the rows' index."""
        if self._is_transposed:  # only the service knows which columns are samples, and only JSON names them
            reply, _ = self._json(self._rows, field)
            return np.array(reply[field], self._options.get("dtype")).reshape(len(reply[field]), -1), reply["index"]
        blocks = [answer.reply[answer.rows] for answer in self._answers(self._rows, width, self._npy)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks), index_of(self._data)

    def outliers(self) -> Outliers:
        answers = list(self._answers(self._rows, _CELLS_PER_OUTLIER_ROW, lambda rows: self._json(rows, "t2")))

        def joined(field: str) -> list[Any]:
            return [value for answer in answers for value in answer.reply[field][answer.rows]]

        index = None if self._is_transposed else index_of(self._data)
        if index is None and all(answer.reply["index"] for answer in answers):
            index = joined("index")
        # A row of a text file's head comes back with every part, and counts the first time.
        causes = {
            cause["row"] + answer.shift: cause["features"]
            for answer in answers
            for cause in answer.reply["causes"]
            if cause["row"] >= answer.rows.start
        }
        imputed = [row + each.shift for each in answers for row in each.reply["imputed_rows"] if row >= each.rows.start]
        columns = {
            name: as_column(self._data, np.array(joined(name)), name, index) for name in ("t2", "q", "is_outlier")
        }
        shared = {name: answers[0].reply[name] for name in ("n_components", "t2_limit", "q_limit", "limits")}
        return Outliers(**shared, **columns, causes=causes, imputed_rows=imputed, index=index)

    def _answers(self, rows: Rows, width: int, ask: Callable[[Rows], tuple[Any, int]]) -> Iterator[_Answer]:
        """The rows go whole if they are few enough, and if the service agrees. Otherwise their parts are tried."""
        parts: Iterator[Rows] = iter(()) if self._is_transposed else rows.parts()
        first = next(parts, None) if rows.cells(width) > _PART_CELLS else None
        if first is None:
            try:
                yield self._answer(rows, ask)
                return
            except LimitExceeded:
                if (first := next(parts, None)) is None:
                    raise
        for part in chain([first], parts):
            yield from self._answers(part, width, ask)

    def _answer(self, rows: Rows, ask: Callable[[Rows], tuple[Any, int]]) -> _Answer:
        shift = self._rows_done - self._head_rows
        try:
            reply, count = ask(rows)
        except Problem as problem:
            _relocate(problem, shift, self._lines_after_head)
            raise
        answer = _Answer(reply, slice(self._head_rows, count), shift)
        self._rows_done = count + shift
        if isinstance(rows, TextRows):
            if rows.head:
                self._lines_after_head += rows.new_lines
            else:
                self._head_rows = count
        return answer

    def _npy(self, rows: Rows) -> tuple[Any, int]:
        content = self._connection.send("POST", self._path, self._options, rows.body(), accept=NPY).content
        with _PARSING:
            results = np.load(io.BytesIO(content))
        return results, len(results)

    def _json(self, rows: Rows, field: str) -> tuple[Any, int]:
        reply = self._connection.send("POST", self._path, self._options, rows.body(), accept=JSON).json()
        return reply, len(reply[field])


def _relocate(problem: Problem, rows: int, lines: int) -> None:
    """The service counts from the start of a part, and the caller from the start of the data."""
    detail = problem.detail
    if problem.row is not None:
        detail = detail.replace(f"Row {problem.row}", f"Row {problem.row + rows}", 1)
        problem.row += rows
    if lines:
        detail = re.sub(r"(?<=\b[Ll]ine )\d+", lambda number: str(int(number[0]) + lines), detail, count=1)
    problem.args = (detail,)
