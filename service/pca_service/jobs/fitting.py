"""A job's files as the source of a fit's rows."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

from pca_core.interruption import checkpoint
from pca_core.row_blocks import Blocks
from pca_core.sparse import Rows
from pca_service.errors import InvalidCell, quote, shorten
from pca_service.jobs.division import refuse_totals
from pca_service.jobs.executors import Executor, Report
from pca_service.jobs.parts import Part, PartReader, unlike_first_file
from pca_service.jobs.patience import patiently, resuming
from pca_service.operations.fitting.blocks import feature_blocks, scan_matrix
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import Scan, combine, scan
from pca_service.tables.formats.delimited.totals import Sums
from pca_service.tables.names import Names
from pca_service.tables.table import Piece, Table
from pca_service.tables.tally import Tally
from pca_service.tables.vectors import require_lengths, unspread

_Scanned = tuple[Scan, dict[str, Sums]]
"""With the sums of each divided CSV file."""


class FileSource:
    def __init__(self, reader: PartReader, parts: list[Part], executor: Executor, report: Report) -> None:
        self._reader, self._executor, self._report = reader, executor, report
        self._parts = self._with_rows = parts
        self._first_part, table = patiently(reader.first_table, parts)
        self.start_from(table)

    def start_from(self, table: Table) -> None:
        self._reader = replace(self._reader, vectors=table.vectors)
        self.table, self.first = table, patiently(self._first_piece, table)

    def scan(self, plan: Plan) -> Scan:
        parts = self._parts
        if plan.holds_rows or not plan.is_narrow:
            parts = [replace(part, is_large=True) for part in parts]
        steps = self._steps(plan, replace(self._reader, threads=self._executor.leaves_cores_idle(parts)))
        result, sums = self._executor.reduce(parts, partial(patiently, steps.scan), steps.combine, self._report)
        patiently(refuse_totals, self._reader, parts, sums)
        self._with_rows = list(compress(self._parts, result.part_rows))
        return result

    def blocks(self, plan: Plan, pool: ThreadPoolExecutor) -> AbstractContextManager[Blocks]:
        read = partial(resuming, self._steps(plan, self._reader).blocks)
        return self._executor.hold(self._with_rows, read, pool, bounds=plan.bounds)

    def _first_piece(self, table: Table) -> Piece:
        with self._reader.reading(self._first_part.path, self._first_part.stamp):
            return next(table.pieces(frozenset()))

    def _steps(self, plan: Plan, reader: PartReader) -> "_Steps":
        return _Steps(reader, self.table.names, self.table.width, plan)


@dataclass(frozen=True)
class _Steps:
    """What tasks do. They put each part's columns in the order of `names`, the first file's."""

    reader: PartReader
    names: list[str] | None
    width: int
    plan: Plan

    def scan(self, part: Part) -> _Scanned:
        sums = Sums()
        with self.reader.reading(part.path, part.stamp):
            table = self.reader.table(part, sums)
            result = self._scan_for_vectors(table, part) if table else Scan(Tally.none(self.width), part_rows=(0,))
        if result.fault:
            result.fault.args = (f"In {part.path}: {result.fault}",)
        return result, {part.path: sums} if part.csv else {}

    def combine(self, *scanned: _Scanned) -> _Scanned:
        sums: defaultdict[str, Sums] = defaultdict(Sums)
        for path, some in (pair for _, each in scanned for pair in each.items()):
            sums[path] += some
        return combine(self.plan, self.reader.limits, *(each for each, _ in scanned)), sums

    def blocks(self, part: Part) -> Iterator[Rows]:
        with self.reader.reading(part.path, part.stamp):
            if table := self.reader.table(part):
                yield from feature_blocks(table, self._in_own_order(self._sources(table)))

    def _scan_for_vectors(self, table: Table, part: Part) -> Scan:
        """Note those that the first file does not show. If it has only gaps there, the fit will start again."""
        if not (self.names and table.vectors):
            return self._scan(table, part)
        names, late = self.names, unspread(self.names, table.vectors)
        require_lengths(table, self.reader.vectors, (names[j] for j in self.plan.positions), "the first file's have")
        if used := late.keys() & self.plan.positions:
            name = names[min(used)]
            detail = f"Column {quote(name)} holds lists, unlike in the first file. Leave it out with exclude."
            result = Scan(Tally.none(self.width), part_rows=(0,), fault=InvalidCell(detail, column=shorten(name)))
        else:
            result = self._scan(table, part)
        result.tally.vectors.update(late)
        return result

    def _scan(self, table: Table, part: Part) -> Scan:
        sources = self._sources(table)
        if result := scan_matrix(table, self._in_own_order(sources), part.number):
            if sources:
                result.tally = result.tally.rearranged(sources)
            return result

        def pieces() -> Iterator[Piece]:
            for piece in table.pieces(frozenset()):
                checkpoint()
                yield piece.rearranged(sources) if sources else piece

        # Folds and the sample go by a row's place among the usable ones. Unless some are dropped, that is its place
        # in its file, so dividing a file changes neither.
        number, before = (part.number, 0) if self.plan.missing == "drop" else (part.first_of_file, part.first_row)
        as_first = replace(table, names=self.names, width=self.width)
        return scan(as_first, pieces(), self.plan, self.reader.limits, number, part.first_row, before)

    def _sources(self, table: Table) -> list[int | None] | None:
        """Where each of the first file's columns is in this table. None if the two have the same columns."""
        if (table.names, table.width) == (self.names, self.width):
            return None
        if table.names is None or self.names is None:
            raise unlike_first_file()
        here = Names(table.names)
        here.require([self.names[position] for position in self.plan.positions], "the first file has")
        return [here.find(name) for name in self.names]

    def _in_own_order(self, sources: list[int | None] | None) -> Plan:
        return replace(self.plan, positions=[sources[j] or 0 for j in self.plan.positions]) if sources else self.plan
