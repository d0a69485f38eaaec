"""Bytes that can be read more than once, whether they are in memory or on disk."""

import contextlib
import io
import mmap
import os
import tempfile
import weakref
from functools import cached_property
from typing import IO

import numpy as np

# Up to this size a body is worth holding in memory.
MEMORY_BYTES = 64 << 20
# Below this size malloc hands back memory that it has used before, which is quicker than fresh pages.
RECYCLED_BYTES = 24 << 20
STEP_BYTES = 1 << 20


class Body:
    file: IO[bytes] | None = None

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self.size = len(data)

    @property
    def data(self) -> bytes | mmap.mmap:
        """All of it as one buffer. Call `release` now and then while reading from it."""
        return self._data

    def read(self, start: int, stop: int) -> bytes:
        return self._data[start:stop]

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._data)

    def release(self) -> None:
        """Let the system take back the memory that reading `data` has used."""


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
    """Collects a body in one copy: in memory if `size` promises no more than `most`, or else on disk."""

    def __init__(self, size: int | None = None, most: float = MEMORY_BYTES) -> None:
        self.size = 0
        self.on_disk = not size or size > most
        self._target: io.BytesIO | mmap.mmap | IO[bytes]
        if not size or self.on_disk:
            self._target = tempfile.TemporaryFile()  # noqa: SIM115  (the body outlives this call)
        elif size < RECYCLED_BYTES:
            self._target = io.BytesIO(bytes(size))
        else:
            self._target = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            _prefer_huge_pages(self._target)
        self._discard = weakref.finalize(self, self._target.close)

    def write(self, *chunks: bytes | memoryview) -> None:
        for chunk in chunks:
            self.size += self._target.write(chunk)

    def finish(self) -> Body:
        if isinstance(self._target, io.BytesIO):
            self._target.truncate()
            return Body(self._target.getvalue())
        if isinstance(self._target, mmap.mmap):
            if self.size < len(self._target):
                return Body(self._target[: self.size])
            self._discard.detach()
            return Body(self._target)
        self._target.flush()
        self._discard.detach()
        return FileBody(self._target)


def count_byte(data: bytes, byte: bytes) -> int:
    """On all but short data, NumPy counts several times faster than bytes.count."""
    return data.count(byte) if len(data) < 4096 else int(np.count_nonzero(np.frombuffer(data, np.uint8) == byte[0]))


def _prefer_huge_pages(memory: mmap.mmap) -> None:
    """Touching fresh memory page by page costs more than receiving the bytes."""
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
