"""A file is sent as it is, for the service to read. Only one that is refused for its size is opened here, to be cut."""

import gzip
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pca_client.bodies import ANY_FILE, Body
from pca_client.rows import Rows, held_rows

_DELIMITED, _JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
_HEAD_RECORDS = 128  # more than the service reads to learn a file's layout
# Large enough that a request's fixed cost is lost in it. A part that is refused is halved.
_TEXT_PART_BYTES = 1 << 24
_PARQUET_PART_ROWS = 1 << 15
_has_content = re.compile(rb'[^\s,;|"]').search


def rows_of(data: Any, options: Mapping[str, Any], *, with_index: bool = False) -> Rows:
    """Any data that the client takes. A pandas index goes with it only where the service has a use for it."""
    if isinstance(data, str | os.PathLike):
        return FileRows(Path(data).expanduser(), options)
    return held_rows(data, with_index=with_index or bool(options.get("transpose")))


@dataclass(frozen=True)
class FileRows:
    path: Path
    options: Mapping[str, Any]

    def body(self) -> Body:
        return Body(ANY_FILE, [self.path])

    def cells(self, results_per_row: int) -> int:
        return 0

    def parts(self) -> Iterator[Rows]:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix in _DELIMITED + _JSON_LINES:
            return self._text_parts(is_quoted=suffix in _DELIMITED)
        return map(held_rows, self._tables(self.path.suffix.lower()))

    def _tables(self, suffix: str) -> Iterator[Any]:
        if suffix == ".npy":
            yield np.load(self.path, mmap_mode="r")
        elif suffix == ".npz" and find_spec("scipy"):
            from scipy.sparse import load_npz

            yield load_npz(self.path)
        elif suffix in (".parquet", ".pq") and find_spec("pyarrow"):
            from pyarrow import Table, parquet

            with parquet.ParquetFile(self.path) as file:
                yield from (Table.from_batches([batch]) for batch in file.iter_batches(_PARQUET_PART_ROWS))
        elif suffix in (".arrow", ".feather") and find_spec("pyarrow"):
            from pyarrow import ipc, memory_map

            with memory_map(str(self.path)) as file:
                yield (ipc.open_file if file.read_at(6, 0) == b"ARROW1" else ipc.open_stream)(file).read_all()

    def _text_parts(self, *, is_quoted: bool) -> Iterator[Rows]:
        if self.options.get("skip_footer"):
            return
        with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
            records = _records(file, is_quoted)
            head = b"".join(islice(records, _HEAD_RECORDS + int(self.options.get("skip_rows") or 0)))
            if b"\0" in head:  # UTF-16, whose lines do not end at the byte for a line feed
                return
            yield TextRows(b"", [head])
            while batch := _take(records, _TEXT_PART_BYTES):
                yield TextRows(head, batch)


@dataclass(frozen=True)
class TextRows:
    """Some records of a text file, after the file's own `head`, which is also the file's first part.

    Only the service knows where a header ends. With the head it reads every part alike, and the results for the head's
    rows are then dropped.
    """

    head: bytes
    records: list[bytes]

    def body(self) -> Body:
        return Body(ANY_FILE, [self.head, b"".join(self.records)])

    def cells(self, results_per_row: int) -> int:
        return len(self.records) * results_per_row

    def parts(self) -> Iterator[Rows]:
        if half := len(self.records) // 2:
            yield replace(self, records=self.records[:half])
            yield replace(self, records=self.records[half:])

    @property
    def new_lines(self) -> int:
        return sum(record.count(b"\n") for record in self.records)


def _records(lines: Iterable[bytes], is_quoted: bool) -> Iterator[bytes]:
    """Runs of lines after which a cut is safe: outside quotes, and not after bare separators, which an end forgives."""
    held: list[bytes] = []
    quotes = 0
    for line in lines:
        held.append(line)
        quotes += is_quoted and line.count(b'"')
        if quotes % 2 == 0 and _has_content(line):
            yield b"".join(held)
            held.clear()
    if held:
        yield b"".join(held)


def _take(records: Iterator[bytes], size: int) -> list[bytes]:
    batch = []
    while size > 0 and (record := next(records, None)):
        batch.append(record)
        size -= len(record)
    return batch
