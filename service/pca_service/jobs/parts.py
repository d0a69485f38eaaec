"""The parts of a job's files, each of which can be read alone, anywhere that sees the data root."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from pca_core import PcaError
from pca_service.errors import EmptyTable, InvalidTable, ServiceError, SourceChanged
from pca_service.jobs.data_root import JSON_LINES_SUFFIXES, DataRoot, Stamp
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.formats import JSON_LINES, PARQUET
from pca_service.tables.formats.delimited import spans
from pca_service.tables.formats.delimited.layout import Layout
from pca_service.tables.formats.delimited.spans import Span
from pca_service.tables.formats.delimited.totals import Sums
from pca_service.tables.table import Table
from pca_service.tables.upload import Upload, unwrap, with_width
from pca_service.tables.vectors import expecting_vectors


@dataclass(frozen=True)
class Part:
    """A whole file, some row groups of a Parquet file, or a span of a CSV file."""

    path: str
    stamp: Stamp
    """The file's, when it was divided."""
    size: int
    first_row: int = 0
    groups: tuple[int, ...] | None = None
    csv: tuple[Layout, Span] | None = None
    number: int = 0
    """Among all the job's parts."""
    first_of_file: int = 0
    """The number of its file's first part."""
    is_large: bool = False
    """It may take all the memory that the limits allow, as a sparse or a transposed table does, so it runs alone."""


@dataclass(frozen=True)
class PartReader:
    """All that a task needs to read its part. It is small, and travels to the workers."""

    root: DataRoot
    options: TableOptions
    limits: Limits
    threads: bool = True
    """Decode a part on several cores. That takes nearly twice the work, so it pays only if they would be idle."""
    vectors: Mapping[str, int] = field(default_factory=dict)
    """The columns that are known to hold vectors, which a part that has only gaps there cannot show."""

    def table(self, part: Part, sums: Sums | None = None) -> Table | None:
        """None for a file with no rows, which partitioned data often has. A span's rows are added to `sums`."""
        table = self._as_written(part, sums)
        return table and expecting_vectors(table, self.vectors, self.limits)

    def _as_written(self, part: Part, sums: Sums | None) -> Table | None:
        if part.groups is not None:
            from pca_service.tables.formats import parquet

            body = self.root.open_parquet(part.path, part.stamp)
            table = parquet.read(body, self.options, self.limits, part.groups, threads=self.threads)
            return with_width(table, self.options, self.limits)
        body = self.root.open(part.path, part.stamp)
        if part.csv:
            return with_width(spans.read(body, *part.csv, self.limits, sums or Sums()), self.options, self.limits)
        try:
            return self.unwrap(part.path, body).table(self.options, self.limits)
        except EmptyTable:
            return None

    def unwrap(self, path: str, body: Body) -> Upload:
        return unwrap(body, _media_type(path, body), self.limits, self.options.encoding)

    def first_table(self, parts: list[Part]) -> tuple[Part, Table]:
        """Of the first part that has rows. That of a CSV file is whole, to be judged as in a request."""
        for part in parts:
            with self.reading(part.path, part.stamp):
                if table := self.table(replace(part, csv=None)):
                    return part, table
        raise InvalidTable("The files have no rows.")

    @contextlib.contextmanager
    def reading(self, path: str, stamp: Stamp) -> Iterator[None]:
        """Name the file in any refusal. If it has changed, that is the cause, whatever seemed wrong or right."""
        try:
            yield
        except (ServiceError, PcaError) as error:
            error.args = (f"In {path}: {error}",)
            raise
        finally:
            if self.root.stamp(path) != stamp:
                raise changed(path)


def changed(path: str) -> SourceChanged:
    return SourceChanged(f"{path} was changed or removed while the job needed it. Submit the job again.")


def is_parquet(body: Body) -> bool:
    return body.read(0, 8).startswith(PARQUET.magic)


def unlike_first_file() -> InvalidTable:
    return InvalidTable("The files must all have column names, or else all have the same number of columns.")


def _media_type(path: str, body: Body) -> str:
    """Spark writes JSON Lines to files that end in .json, which a job takes if it is given one by name."""
    if is_parquet(body):
        return PARQUET.media_types[0]
    return JSON_LINES.media_types[0] if path.lower().endswith((*JSON_LINES_SUFFIXES, ".json")) else "text/csv"
