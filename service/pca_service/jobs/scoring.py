"""Running a job's files through a model, into Parquet files."""

import os
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from pca_core.arrays import Array
from pca_core.interruption import checkpoint
from pca_service.jobs.division import refuse_totals
from pca_service.jobs.executors import Executor, Report
from pca_service.jobs.labels import ROW, Labelling, PartLabels
from pca_service.jobs.output_root import Finish, OutputRoot
from pca_service.jobs.parts import Part, PartReader, unlike_first_file
from pca_service.jobs.patience import patiently
from pca_service.limits import Limits
from pca_service.operations import scoring
from pca_service.operations.rows import RowResults
from pca_service.registry.stored import StoredModel
from pca_service.schemas.options import RowOptions
from pca_service.schemas.replies import Job, Operation
from pca_service.tables.formats import Frame
from pca_service.tables.formats.columnar import from_frame, number_array
from pca_service.tables.formats.delimited.totals import Sums
from pca_service.tables.rows import feature_positions
from pca_service.tables.table import Table

FILE = "source_file"
_OPERATIONS: dict[Operation, Callable[..., RowResults[Any]]] = {
    "transform": scoring.transform,
    "predict": scoring.predict,
    "outliers": scoring.outliers,
}
# A row group is held until it is written. It has this many results, unless that would be more rows than this.
_GROUP_CELLS, _MOST_GROUP_ROWS = 1 << 20, 1 << 17
# A part may be a file of any size, and S3 copies no more than 5 GB at once.
_GROUPS_IN_A_FILE = 64
_PART_DIGITS = 5  # as in the names that Spark gives its parts


def check_options(operation: Operation, stored: StoredModel, options: RowOptions, limits: Limits) -> None:
    """Refuse what the model cannot do, whatever the rows, by trying it on a table that has none."""
    features = stored.columns.features
    empty = Table(features, len(features), lambda *_: iter(()))
    _OPERATIONS[operation](_named(stored, features), empty, options.model_copy(update={"index_column": None}), limits)


def score(
    job: Job,
    stored: StoredModel,
    reader: PartReader,
    parts: list[Part],
    output: OutputRoot,
    on: Executor,
    report: Report,
) -> tuple[Finish, int]:
    """Returns what makes the results appear, and their number of rows."""
    assert job.destination
    reader = replace(reader, threads=on.leaves_cores_idle(parts), vectors=stored.columns.vectors)
    scorer = patiently(_settled, _Scorer(job, stored, reader, output), parts)
    patiently(output.begin, job.job_id)
    scored = on.map(parts, partial(patiently, scorer.score), report)
    sums: defaultdict[str, Sums] = defaultdict(Sums)
    for part, each in zip(parts, scored, strict=True):
        sums[part.path] += each.sums
    patiently(refuse_totals, reader, parts, sums)
    drafts = [draft for each in scored for draft in each.drafts]
    digits = max(_PART_DIGITS, len(str(len(drafts))))
    names = {draft: f"part-{number:0{digits}}-{job.job_id}.parquet" for number, draft in enumerate(drafts)}
    # Polars refuses a folder in which any file but an empty one is not Parquet, so the name says it all.
    marker = f"_model-{stored.id}.{job.job_id}"
    return patiently(output.prepare, job.job_id, job.destination, names, marker), sum(each.rows for each in scored)


@dataclass
class _Scored:
    drafts: list[str] = field(default_factory=list)
    rows: int = 0
    sums: Sums = field(default_factory=Sums)


@dataclass(frozen=True)
class _Scorer:
    """What a task does."""

    job: Job
    stored: StoredModel
    reader: PartReader
    output: OutputRoot
    labelling: Labelling = field(default_factory=Labelling)
    has_names: bool = False

    def results(self, table: Table) -> RowResults[Any]:
        return _OPERATIONS[self.job.operation](self.stored, table, self.reader.options, self.reader.limits)

    def score(self, part: Part) -> _Scored:
        scored = _Scored()
        with self.reader.reading(part.path, part.stamp):
            if (table := self.reader.table(part, scored.sums)) is None:
                return scored
            groups = self._row_groups(table, part)
            for first in groups:
                scored.drafts.append(name := f"{part.number}-{secrets.token_hex(8)}")
                with (
                    self.output.draft(self.job.job_id, name) as file,
                    pa.OSFile(os.dup(file.fileno()), "wb") as sink,
                    self._writer(sink, first.schema) as writer,
                ):
                    for group in chain([first], islice(groups, _GROUPS_IN_A_FILE - 1)):
                        writer.write_table(group)
                        scored.rows += len(group)
        return scored

    def _row_groups(self, table: Table, part: Part) -> Iterator[Any]:
        if (table.names is not None) != self.has_names:
            raise unlike_first_file()
        results = self.results(table)
        rows, span = results.rows, part.csv and part.csv[1]
        rows.labels = labels = PartLabels(self.labelling, table, part, self.reader.limits)
        # Errors count rows as a request would, and that leaves out bare separators if the rows have labels.
        rows.count = part.first_row - (span.before.bare if span and labels.columns else 0)
        path = _one_string(part.path)

        def computed() -> Iterator[Array]:
            for matrix in rows:
                checkpoint()
                rows.incomplete.clear()
                yield results.compute(matrix)

        for values in _by_column(computed(), min(_GROUP_CELLS // len(results.names), _MOST_GROUP_ROWS)):
            group, found = labels.take(len(values)), from_frame(Frame(results.names, values, None, results.booleans))
            file = pa.DictionaryArray.from_arrays(number_array(np.zeros(len(values), np.int32)), path)
            *levels, numbers = group.columns
            # Columns that can hold no null are written in half the time.
            whole = [*found.schema, pa.field(FILE, file.type), group.field(ROW)]
            schema = pa.schema([*list(group.schema)[:-1], *(each.with_nullable(False) for each in whole)])
            yield pa.table([*levels, *found.columns, file, numbers], schema=schema)
        assert not (span and span.within) or labels.next_row == part.first_row + span.within.rows

    def _writer(self, file: Any, schema: Any) -> Any:
        """Results neither repeat nor compress, so trying would only take time."""
        about = self.job.model_dump(include={"job_id", "operation", "source", "model_id"})
        labels = schema.names[: len(self.labelling.types)]
        return pq.ParquetWriter(
            file,
            schema.with_metadata({"pca_service": orjson.dumps(about)}),
            compression=dict.fromkeys(schema.names, "none") | dict.fromkeys(labels, "snappy"),
            use_dictionary=[FILE],
            column_encoding={ROW: "DELTA_BINARY_PACKED"},
        )


def _one_string(text: str) -> Any:
    """`pa.array` would import pandas, if it is installed, which stalls every thread."""
    data = text.encode(errors="replace")
    return pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data))


def _by_column(batches: Iterator[Array], count: int) -> Iterator[Array]:
    """`count` rows at a time, laid out as Parquet has them. A batch is turned while it is still in the cache."""
    block, filled = None, 0
    for rest in batches:
        while len(rest):
            if block is None:
                block, filled = np.empty((count, rest.shape[1]), rest.dtype, order="F"), 0
            rows, rest = rest[: count - filled], rest[count - filled :]
            block[filled : filled + len(rows)] = rows
            if (filled := filled + len(rows)) == count:
                yield block
                block = None
    if block is not None:
        yield block[:filled]


def _settled(scorer: _Scorer, parts: list[Part]) -> _Scorer:
    """With all that is judged from a table's first rows judged once, from those of the job."""
    reader, stored = scorer.reader, scorer.stored
    part, table = reader.first_table(parts)
    with reader.reading(part.path, part.stamp):
        rows = scorer.results(table).rows
        next(iter(rows), None)
        labelling = Labelling.of(table, rows.labels.choice(), is_named=reader.options.index_column is not None)
        if not (table.is_open_ended or (stored.columns.named and table.names)):
            stored = _as_if_fitted_to(table, stored, rows.labels.columns)
    # Where pandas wrote a frame in slices, the first looks as if it had no index.
    last = parts[parts[-1].first_of_file]
    if not labelling.types and part.groups and last.groups and last is not part:
        with reader.reading(last.path, last.stamp):
            if (other := reader.table(last)) and (other.index is not None or len(other.index_columns) == 1):
                labelling = Labelling.of(other, other.index_columns, is_named=False)
    return replace(scorer, stored=stored, labelling=labelling, has_names=table.names is not None)


def _as_if_fitted_to(table: Table, stored: StoredModel, labels: list[int]) -> StoredModel:
    """Columns that are matched by position are found in the first file. The others are then matched to that."""
    positions = list(feature_positions(table, stored.columns, labels, with_target=False))
    if table.names:
        return _named(stored, list(map(table.name, positions)))
    changes = {"named": False, "source_width": table.width, "positions": positions}
    return replace(stored, columns=stored.columns.model_copy(update=changes))


def _named(stored: StoredModel, features: list[str]) -> StoredModel:
    return replace(stored, columns=stored.columns.model_copy(update={"named": True, "features": features}))
