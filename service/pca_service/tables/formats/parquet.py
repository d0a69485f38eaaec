"""Parquet, a few thousand rows at a time."""

import io
import os
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.formats import Chunks, Frame, columnar
from pca_service.tables.formats.arrow_cells import reading
from pca_service.tables.table import Table

_BATCH_BYTES = 1 << 29
_FEWEST_BATCH_ROWS = 16
_ROWS_WORTH_THREADS = 1000
_MOST_PEEKED_ROWS = 1000  # a pass in smaller batches is only a look at the first rows
_BUFFER_BYTES = 1 << 16
_MOST_HELD_CELLS = 1 << 24
_UNCOUNTED_HEADER_BYTES = 100  # early parquet-mr left a page header out of a chunk's size, and pyarrow allows this much


def read(
    body: Body, options: TableOptions, limits: Limits, groups: Sequence[int] | None = None, *, threads: bool = True
) -> Table:
    """`groups` picks consecutive row groups, so that a job can share out one file."""
    with reading("Parquet"):
        file = _open(body)
        metadata = file.metadata
        limits.check_width(metadata.num_columns)
        chosen = range(metadata.num_row_groups) if groups is None else groups
        most_rows, repeated = _measure(metadata, chosen, body, limits)
        if repeated:
            file = _open(body, metadata=metadata, read_dictionary=repeated)

        schema = file.schema_arrow

        def batches(rows: int, fields: Sequence[int]) -> Iterator[Any]:
            leaves = None if len(fields) == len(schema) else _leaves(schema, fields)
            threaded = threads and metadata.num_rows > _ROWS_WORTH_THREADS
            by_field = not threads and rows > _MOST_PEEKED_ROWS and len(schema) == metadata.num_columns
            for some in (chosen[:1], chosen[1:]):  # a look at the first rows needs only the first group
                body.fetch(_extents(metadata, some, leaves, body.size))
                for group in some:
                    if by_field and _can_be_held(metadata, group, most_rows):
                        yield from _field_by_field(file, group, fields)
                    else:
                        yield from file.reader.iter_batches(min(rows, most_rows), [group], leaves, use_threads=threaded)

        count = sum(metadata.row_group(i).num_rows for i in chosen)
        before = sum(metadata.row_group(i).num_rows for i in range(groups[0] if groups else 0))
        around = before, metadata.num_rows - before - count if groups else 0
        return columnar.as_table("Parquet", schema, count, batches, body, limits, around, in_cache=not threads)


def row_groups(body: Body) -> list[tuple[int, int]]:
    """The rows and the bytes of each."""
    with reading("Parquet"):
        metadata = _open(body).metadata
        return [(g.num_rows, g.total_byte_size) for g in map(metadata.row_group, range(metadata.num_row_groups))]


def write(frame: Frame, media_type: str) -> Chunks:
    sink = pa.BufferOutputStream()
    # Scores neither repeat nor compress, and their ranges help nobody skip rows, so all that would only take time.
    pq.write_table(columnar.from_frame(frame), sink, compression="none", use_dictionary=False, write_statistics=False)
    return [memoryview(sink.getvalue()).cast("B")]


def _extents(metadata: Any, groups: Sequence[int], leaves: list[int] | None, size: int) -> Iterator[tuple[int, int]]:
    """Where these columns of these row groups start and stop in the file."""
    _check_chunks(metadata, groups, size)
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, leaves or range(group.num_columns)):
            # Some writers give 0 for a page that is not there.
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            yield start, start + chunk.total_compressed_size + _UNCOUNTED_HEADER_BYTES


def _can_be_held(metadata: Any, group: int, most_rows: int) -> bool:
    """Whether a row group is of plain cells, and few enough to decode at once."""
    rows, leaves = metadata.row_group(group).num_rows, map(metadata.schema.column, range(metadata.num_columns))
    is_plain = not any(leaf.max_repetition_level or leaf.physical_type == "FIXED_LEN_BYTE_ARRAY" for leaf in leaves)
    return is_plain and rows <= most_rows and rows * metadata.num_columns <= _MOST_HELD_CELLS


def _field_by_field(file: Any, group: int, fields: Sequence[int]) -> Any:
    """A page is then decoded while it is in the cache. A batch at a time, every column's page waits in memory."""
    found = [file.reader.read_row_group(group, [field], use_threads=False) for field in fields]
    return pa.table([each.column(0) for each in found], [each.column_names[0] for each in found]).to_batches()


def _leaves(schema: Any, fields: Sequence[int]) -> list[int]:
    """Parquet numbers the leaves of nested fields. Names would not do, since they may repeat."""
    starts = [0, *accumulate(map(_count_leaves, schema.types))]
    return [leaf for field in fields for leaf in range(starts[field], starts[field + 1])]


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _measure(metadata: Any, chosen: Sequence[int], body: Body, limits: Limits) -> tuple[int, list[str]]:
    """A repeated value takes no room in the file, so check what each kind of column may become in memory.

    Returns how many rows are safe to decode at once, and the text columns that can stay as dictionaries.
    """
    groups = list(map(metadata.row_group, chosen))
    leaves = list(map(metadata.schema.column, range(metadata.num_columns)))
    if any(leaf.max_repetition_level or leaf.physical_type.endswith("BYTE_ARRAY") for leaf in leaves):
        _check_chunks(metadata, chosen, body.size)
    decoded, longest_row, repeated = sum(group.total_byte_size for group in groups), 1, []
    for j, leaf in enumerate(leaves):
        if leaf.max_repetition_level or leaf.physical_type == "FIXED_LEN_BYTE_ARRAY":
            decoded += max(8, leaf.length) * sum(group.column(j).num_values for group in groups)
        if leaf.physical_type == "BYTE_ARRAY":
            chunks = [group.column(j) for group in groups]
            encodings = "".join(encoding for chunk in chunks for encoding in chunk.encodings)
            if "DELTA" in encodings:
                longest_row += max(chunk.total_uncompressed_size for chunk in chunks)
            elif "DICTIONARY" in encodings:
                repeated.append(leaf.path)
    limits.check_expansion(decoded, body.size)
    return max(_FEWEST_BATCH_ROWS, _BATCH_BYTES // longest_row), repeated


def _check_chunks(metadata: Any, groups: Sequence[int], size: int) -> None:
    """pyarrow aborts the process if asked for a damaged chunk's metadata, but only raises when it plans a read.

    So have it plan one, from a file that has the right size and nothing in it to decode.
    """
    source = _Hollow(size)
    try:
        next(
            pq.ParquetFile(source, metadata=metadata, pre_buffer=True).iter_batches(1, groups, use_threads=False), None
        )
    except (OSError, pa.ArrowException):
        if not source.was_read:
            raise


class _Hollow(io.BytesIO):
    def __init__(self, size: int) -> None:
        super().__init__()
        self._size, self.was_read = size, False

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset + self._size * (whence == io.SEEK_END))

    def read(self, size: int | None = None) -> bytes:
        self.was_read = True
        return b""


def _open(body: Body, **settings: object) -> Any:
    source = pa.OSFile(os.dup(body.file.fileno())) if body.file else pa.BufferReader(body.data)
    # With a buffer and no read-ahead, a huge row group is never in memory whole.
    buffer_size = _BUFFER_BYTES if body.file else 0
    return pq.ParquetFile(
        source, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True, **settings
    )
