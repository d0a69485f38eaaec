"""Parquet, a few thousand rows at a time."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_service.budget import BLOCKING, Budget
from pca_service.schemas.options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.formats import Chunks, Frame, columnar
from pca_service.tables.table import Table


def read(body: Body, options: TableOptions, budget: Budget, groups: Sequence[int] | None = None) -> Table:
    """`groups` picks row groups, so that a job can share out one file."""
    budget.expect(BLOCKING + 5 * body.size)
    with columnar.reading("Parquet"):
        file = _open(body)
        metadata = file.metadata
        budget.check_width(metadata.num_columns)
        every = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        chosen = range(len(every)) if groups is None else groups
        leaves = [metadata.schema.column(j) for j in range(metadata.num_columns)]
        # Repeated values take no room in the file, so lists are measured by their number of values.
        lists = [j for j, leaf in enumerate(leaves) if leaf.max_repetition_level]
        listed = sum(every[i].column(j).num_values for i in chosen for j in lists)
        budget.check_expansion(max(8 * listed, sum(every[i].total_byte_size for i in chosen)), body.size)
        if texts := [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]:
            file = _open(body, metadata=metadata, read_dictionary=texts)  # a repeated string is then held once

        def batches(rows: int) -> Iterator[Any]:
            for group in chosen:
                yield from file.iter_batches(rows, [group], use_threads=metadata.num_rows > 1000)

        count = sum(every[i].num_rows for i in chosen)
        first_row = sum(group.num_rows for group in every[: min(chosen, default=0)])
        return columnar.as_table("Parquet", file.schema_arrow, count, batches, body, budget, first_row)


def row_groups(body: Body) -> list[tuple[int, int]]:
    """The rows and the bytes of each."""
    with columnar.reading("Parquet"):
        metadata = _open(body).metadata
        return [(g.num_rows, g.total_byte_size) for g in map(metadata.row_group, range(metadata.num_row_groups))]


def write(frame: Frame, media_type: str) -> Chunks:
    sink = pa.BufferOutputStream()
    # Scores neither repeat nor compress, so trying would only take time.
    pq.write_table(columnar.from_frame(frame), sink, compression="none", use_dictionary=False)
    return [memoryview(sink.getvalue()).cast("B")]


def _open(body: Body, **settings: object) -> Any:
    source = pa.OSFile(os.dup(body.file.fileno())) if body.file else pa.BufferReader(body.data)
    # With a buffer and no read-ahead, a huge row group is never in memory whole.
    buffer_size = 1 << 16 if body.file else 0
    return pq.ParquetFile(
        source, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True, **settings
    )
