"""A data root on S3. Every read names the object's version, so no part mixes two."""

import contextlib
import io
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import IO

from pca_service.bucket import ObjectFile, open_bucket, reaching
from pca_service.jobs.data_root import SUFFIXES, Stamp, is_scratch, no_such_source
from pca_service.jobs.executors import in_threads
from pca_service.tables.body import Body, FileBody

_WHAT = "The data root's bucket"
# A look at a file's top or its footer takes little. A pass over it takes the size that AWS advises for ranges.
_FIRST_READ_BYTES, _READ_BYTES = 1 << 16, 1 << 23
_READS_AT_ONCE = 4
_GAP_BYTES = 1 << 20  # reading through less than this is quicker than another request
_LONGEST_KEY_BYTES = 1024
_PARQUET_TRAILER_BYTES = 8  # the footer's length, and the magic
_is_glob = re.compile(r"[*?[]").search
_has_control = re.compile(r"[\x00-\x1f\x7f]").search

bucket_at = cache(open_bucket)
"""Each process opens its own, with the keys in its own environment."""


@dataclass(frozen=True)
class DataBucket:
    url: str

    def find(self, source: str) -> list[str]:
        relative = source.removeprefix(self.url + "/")
        names = [name for name in relative.split("/") if name not in ("", ".")]
        is_too_long = len(f"{self.url}/{relative}".encode(errors="replace")) > _LONGEST_KEY_BYTES
        if relative.startswith(("/", "s3://")) or ".." in names or _has_control(relative) or is_too_long:
            raise no_such_source(source)
        # Consoles and Hadoop mark a folder with an empty object.
        if names and (stamp := self.stamp("/".join(names))) and stamp[0]:
            return ["/".join(names)]
        found, fixed = list(self._under(names, names)), list(takewhile(lambda name: not _is_glob(name), names))
        if not found and fixed != names:
            found = [path for path in self._under(fixed, names) if _matches(names, path)]
        if not found:
            raise no_such_source(source)
        return ["/".join(path) for path in sorted(found)]

    def stamp(self, path: str) -> Stamp | None:
        with contextlib.suppress(FileNotFoundError), reaching(_WHAT):
            about = bucket_at(self.url).head(path)
            return about["size"], about["e_tag"] or ""
        return None

    def open(self, path: str, stamp: Stamp) -> "_ObjectBody":
        return _ObjectBody(self.url, path, stamp[0], str(stamp[1]))

    def open_parquet(self, path: str, stamp: Stamp) -> Body:
        """pyarrow would ask for each column of each row group in turn, so it is given a file with holes instead."""
        copy = self.open(path, stamp).hollow_copy()
        tail, trailer = copy.size - _FIRST_READ_BYTES, max(0, copy.size - _PARQUET_TRAILER_BYTES)
        copy.fetch([(tail, copy.size)])
        footer = trailer - int.from_bytes(copy.read(trailer, trailer + 4), "little")
        copy.fetch([(footer, tail)])  # which is nothing, unless the footer is long
        return copy

    def _under(self, folder: list[str], spelt_out: list[str]) -> Iterator[list[str]]:
        with reaching(_WHAT):
            for page in bucket_at(self.url).list("/".join(folder) or None):
                for each in page:
                    names = each["path"].split("/")
                    is_hidden = any(is_scratch(name) and name not in spelt_out for name in names)
                    if each["size"] and names[-1].lower().endswith(SUFFIXES) and not is_hidden:
                        yield names


def _matches(glob: list[str], path: list[str]) -> bool:
    """Whether the glob names the file, or a folder that it is in."""
    depths = {0}  # how many of the path's names the patterns so far may have used up
    for pattern in glob:
        if pattern == "**":
            depths = set(range(min(depths, default=len(path)), len(path)))
        else:
            depths = {depth + 1 for depth in depths if depth < len(path) and fnmatchcase(path[depth], pattern)}
    return bool(depths)


class _ObjectBody(Body):
    """Text is read as it is needed. A reader that needs a real file gets a temporary copy."""

    def __init__(self, url: str, path: str, size: int, e_tag: str) -> None:
        self.size, self._open = size, partial(ObjectFile, bucket_at(url), path, size, e_tag or None, _WHAT)
        self._start, self._held, self._ahead = 0, b"", _FIRST_READ_BYTES

    def read(self, start: int, stop: int) -> bytes:
        stop, end = min(stop, self.size), self._start + len(self._held)
        if start >= stop:
            return b""
        if start < self._start or stop > end:
            goes_on = self._start <= start <= end and bool(self._held)
            self._ahead = min(4 * self._ahead, _READ_BYTES) if goes_on else _FIRST_READ_BYTES
            kept = self._held[start - self._start :] if goes_on else b""
            self._start, self._held = start, kept + self._get(start + len(kept), max(stop, start + self._ahead))
        return self._held[start - self._start : stop - self._start]

    def open(self) -> IO[bytes]:
        return io.BufferedReader(self._open(), _READ_BYTES)

    @property
    def file(self) -> IO[bytes]:  # type: ignore[override]
        return self._copy.file

    @property
    def data(self) -> bytes | mmap.mmap:
        return self._copy.data

    def hollow_copy(self) -> FileBody:
        return _HollowCopy(self.size, self._get)

    @cached_property
    def _copy(self) -> FileBody:
        (copy := self.hollow_copy()).fetch([(0, self.size)])
        return copy

    def _get(self, start: int, stop: int) -> bytearray:
        file, data = self._open(), bytearray(min(stop, self.size) - start)
        file.seek(start)
        file.readinto(data)
        return data


class _HollowCopy(FileBody):
    """A temporary file of an object's size, which takes room only for what has been fetched."""

    def __init__(self, size: int, get: Callable[[int, int], bytearray]) -> None:
        file = tempfile.TemporaryFile()  # noqa: SIM115  (the body outlives this call)
        file.truncate(size)
        super().__init__(file)
        self._get = get
        self._fetched: set[tuple[int, int]] = set()

    def fetch(self, extents: Iterable[tuple[int, int]]) -> None:
        wanted = set(extents) - self._fetched
        runs = (range(max(0, start), min(stop, self.size), _READ_BYTES) for start, stop in _joined(wanted))
        reads = [(start, min(start + _READ_BYTES, run.stop)) for run in runs for start in run]
        list(in_threads(lambda read: self._fill(*read), reads, _READS_AT_ONCE))
        self._fetched |= wanted

    def _fill(self, start: int, stop: int) -> None:
        rest = memoryview(self._get(start, stop))
        while rest:  # a write that fills the disk is cut short, and only the next one fails
            written = os.pwrite(self.file.fileno(), rest, start)
            rest, start = rest[written:], start + written


def _joined(extents: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, stop in sorted(extents):
        if joined and start <= joined[-1][1] + _GAP_BYTES:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined
