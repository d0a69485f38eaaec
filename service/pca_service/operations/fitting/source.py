"""Where a fit's rows come from: one table here, or a job's files."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Protocol

from pca_core.row_blocks import Blocks, BlocksInMemory
from pca_core.sparse import stored_cells
from pca_service.blas import blas_threads
from pca_service.limits import Limits
from pca_service.operations.fitting.blocks import feature_blocks, scan_matrix
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import Scan, check_size, scan
from pca_service.tables.table import Piece, Table

_CELLS_WORTH_THREADS = 1 << 18


class Source(Protocol):
    table: Table
    first: Piece

    def start_from(self, table: Table) -> None:
        """This is `table` with more of its columns spread into their vectors' entries."""

    def scan(self, plan: Plan) -> Scan: ...

    def blocks(self, plan: Plan, pool: ThreadPoolExecutor) -> AbstractContextManager[Blocks]:
        """The rows of the last scan, ready for products."""


class TableSource:
    def __init__(self, table: Table, limits: Limits) -> None:
        self._limits, self.rows_used = limits, 0
        self.start_from(table)

    def start_from(self, table: Table) -> None:
        self._rest: Iterator[Piece] | None = table.pieces(frozenset())
        self.table, self.first = table, next(self._rest)

    def scan(self, plan: Plan) -> Scan:
        if self.table.n_rows and plan.missing != "drop":
            check_size(plan, self.table.n_rows, self._limits)
        if result := scan_matrix(self.table, plan):
            self.rows_used = sum(result.part_rows)
            return result
        pieces = chain([self.first], self._rest) if self._rest else self.table.pieces(frozenset())
        self._rest = None
        is_long = self.first.numbers.size >= _CELLS_WORTH_THREADS and len(self.first.numbers) != self.table.n_rows
        with blas_threads().replaced_by_pool() if is_long and plan.is_narrow else nullcontext() as pool:
            result = scan(self.table, pieces, plan, self._limits, pool=pool)
        self.rows_used = sum(result.part_rows)
        return result

    def blocks(self, plan: Plan, pool: ThreadPoolExecutor) -> AbstractContextManager[Blocks]:
        held, cells = [], 0
        for rows in feature_blocks(self.table, plan):
            cells += stored_cells(rows)
            self._limits.check("max_cells", cells, "The table is held in memory, and its number of cells", "Use a job.")
            held.append(rows)
        return nullcontext(BlocksInMemory(held, pool, bounds=plan.bounds))
