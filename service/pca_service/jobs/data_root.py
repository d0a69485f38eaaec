"""The only way that a job reaches a file: what any data root offers, and one that is a folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pca_core import InvalidOption
from pca_service.errors import quote
from pca_service.tables.body import Body, FileBody

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
SPARSE_SUFFIXES = (".npz", ".mtx", ".mtx.gz", ".h5ad")
SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".csv.gz", ".tsv.gz", *JSON_LINES_SUFFIXES, *SPARSE_SUFFIXES)

Stamp = tuple[int, int | str]
"""A file's size and version. It differs once the file has been written to, and is the same on every machine."""


class DataRoot(Protocol):
    """It travels to a cluster's workers, so it holds no key. Paths are relative to it."""

    def find(self, source: str) -> list[str]:
        """The data files that `source` names, each once, in order."""

    def stamp(self, path: str) -> Stamp | None:
        """None if the file is gone."""

    def open(self, path: str, stamp: Stamp) -> Body: ...

    def open_parquet(self, path: str, stamp: Stamp) -> Body:
        """Only the footer need be there, until more is fetched."""


@dataclass(frozen=True)
class DataFolder:
    root: Path

    def find(self, source: str) -> list[str]:
        try:
            files = [str(path.relative_to(self.root)) for path in self._matches(source)]
        except (ValueError, OSError, RuntimeError):
            raise no_such_source(source) from None
        if not files:
            raise no_such_source(source)
        return files

    def stamp(self, path: str) -> Stamp | None:
        try:
            status = (self.root / path).lstat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def open(self, path: str, stamp: Stamp) -> Body:
        try:
            return FileBody(os.fdopen(open_within(self.root, path.split("/")), "rb"))
        except OSError as error:
            raise InvalidOption(f"The file cannot be opened: {error.strerror}.") from None

    def open_parquet(self, path: str, stamp: Stamp) -> Body:
        return self.open(path, stamp)

    def _matches(self, source: str) -> Iterator[Path]:
        root, seen = self.root, set()

        def walk(path: Path, *, named: bool) -> Iterator[Path]:
            real = path.resolve()
            if not real.is_relative_to(root):
                raise no_such_source(source)
            if real in seen:
                return
            if real.is_dir():
                seen.add(real)
                for child in sorted(real.iterdir()):
                    if not is_scratch(child.name):
                        yield from walk(child, named=False)
            elif named or path.name.lower().endswith(SUFFIXES):
                if not real.is_file():
                    raise no_such_source(source)
                seen.add(real)
                yield real

        relative = (root / source).relative_to(root)
        if ".." in relative.parts:
            raise no_such_source(source)
        if (root / relative).exists():
            yield from walk(root / relative, named=True)
            return
        for match in sorted(root.glob(str(relative))):
            if not any(map(is_scratch, set(match.relative_to(root).parts) - set(relative.parts))):
                yield from walk(match, named=False)


def no_such_source(source: str) -> InvalidOption:
    """One message for absent and for forbidden, so that it tells nothing of what lies outside."""
    return InvalidOption(
        f"source {quote(source)} must name Parquet, CSV, JSON Lines, npz, mtx or h5ad files under the data root: "
        "a file, a folder or a glob, with no path or link that leads outside it."
    )


def is_scratch(name: str) -> bool:
    """Spark, notebooks and their kin keep copies and half-written output under such names."""
    return name.startswith((".", "_"))


def open_within(root: Path, names: Sequence[str]) -> int:
    """Follows no link at any step, so one that was put there since the path was checked leads nowhere."""
    descriptor = os.open(root, os.O_RDONLY)
    for name in names:
        try:
            inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor
