"""Bytes that can be read more than once, whether they are in memory or on disk."""

import contextlib
import io
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import IO, Any

import numpy as np

from pca_service.heap import RECYCLED_BYTES

# Up to this size a body is worth holding in memory, even beside a copy of its table.
MEMORY_BYTES = 64 << 20
STEP_BYTES = 1 << 20
LONGEST_LINE = 1 << 24
_SHORT_BYTES = 4096
_SEARCH_BYTES = 1 << 14


class Body:
    file: IO[bytes] | None = None
    known_line = 0, 1
    """An offset and the number of its line. One who reads only from there on may set it, to save counting."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self.size = len(data)

    @property
    def data(self) -> bytes | mmap.mmap:
        """All of it as one buffer. Call `release` now and then while reading from it."""
        return self._data

    def read(self, start: int, stop: int) -> bytes:
        return self._data[start:stop]

    def line_end(self, start: int, stop: int) -> int:
        """Just past the first line break from `start` on, or else `stop`. It maps no file, which might shrink."""
        for begin in range(start, stop, _SEARCH_BYTES):
            if found := self.read(begin, min(stop, begin + _SEARCH_BYTES)).find(b"\n") + 1:
                return begin + found
        return stop

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._data) if isinstance(self._data, bytes) else io.BufferedReader(_Uncopied(self))

    def fetch(self, extents: Iterable[tuple[int, int]]) -> None:
        """Say which bytes are about to be read. A copy of a remote file has no others."""

    def release(self) -> None:
        """Let the system take back the memory that reading `data` has used."""


class _Uncopied(io.RawIOBase):
    """BytesIO would copy anything but bytes."""

    def __init__(self, body: Body) -> None:
        self._body, self._position = body, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._body.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = memoryview(self._body.data)[self._position : self._position + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class FileBody(Body):
    """Owns the file, and closes it when no reader is left."""

    file: IO[bytes]

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = os.fstat(file.fileno()).st_size
        weakref.finalize(self, file.close)

    @cached_property
    def data(self) -> bytes | mmap.mmap:
        return mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b""

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self.file.fileno(), max(0, min(stop, self.size) - start), start)

    def open(self) -> IO[bytes]:
        file = os.fdopen(os.dup(self.file.fileno()), "rb")
        file.seek(0)
        return file

    def release(self) -> None:
        if isinstance(mapped := vars(self).get("data"), mmap.mmap):
            mapped.madvise(mmap.MADV_DONTNEED)


class Spool:
    """Collects a body of any size, in a temporary file."""

    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (the body outlives this call)
        self._discard = weakref.finalize(self, self._file.close)

    def write(self, *chunks: bytes | memoryview) -> None:
        self.size += sum(map(self._file.write, chunks))

    def finish(self) -> Body:
        self._file.flush()
        self._discard.detach()
        return FileBody(self._file)


class MemorySpool:
    """Collects a body of at most `size` bytes, in one copy."""

    def __init__(self, size: int) -> None:
        self._memory = io.BytesIO(bytes(size)) if size < RECYCLED_BYTES else _huge_pages(size)

    def write(self, *chunks: bytes | memoryview) -> None:
        for chunk in chunks:
            self._memory.write(chunk)

    def rest(self) -> memoryview:
        """The room that is left, which the caller must fill and release."""
        start = self._memory.tell()
        self._memory.seek(0, io.SEEK_END)
        return (self._memory.getbuffer() if isinstance(self._memory, io.BytesIO) else memoryview(self._memory))[start:]

    def finish(self) -> Body:
        data = self._memory.getvalue() if isinstance(self._memory, io.BytesIO) else self._memory
        return Body(data if self._memory.tell() == len(data) else data[: self._memory.tell()])


def count_byte(data: bytes, byte: bytes) -> int:
    """On all but short data, NumPy counts several times faster than bytes.count."""
    return (
        data.count(byte)
        if len(data) < _SHORT_BYTES
        else int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))
    )


def line_at(body: Body, offset: int) -> int:
    """The number of the line that holds a byte. It is counted only when a message needs it."""
    known, line = body.known_line
    starts = range(known, offset, STEP_BYTES)
    return line + sum(count_byte(body.read(start, min(offset, start + STEP_BYTES)), b"\n") for start in starts)


def _huge_pages(size: int) -> mmap.mmap:
    """Touching fresh memory page by page costs more than receiving the bytes."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
