"""A sparse matrix as `scipy.sparse.save_npz` writes it. `load_npz` would trust the sizes and positions in it."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from pca_service.errors import InvalidTable, UnreadableBody, quote, quote_some, shorten
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables import sparse
from pca_service.tables.body import Body
from pca_service.tables.formats.npy import read_header
from pca_service.tables.table import Table

# A step of this size is still in the processor's cache when it is checked and copied.
_STEP_BYTES = 1 << 18
_ZIP_FAULTS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError


def read(body: Body, options: TableOptions, limits: Limits) -> Table:
    with opened(body, limits) as arrays:
        _require_matrix(arrays.files)
        matrix = _matrix(arrays, options, limits)
    return sparse.from_scipy(matrix, limits, transpose=options.transpose)


@contextlib.contextmanager
def opened(body: Body, limits: Limits) -> Iterator["_Arrays"]:
    try:
        with body.open() as file, zipfile.ZipFile(file) as archive:
            limits.check_expansion(sum(member.file_size for member in archive.infolist()), body.size)
            yield _Arrays(archive, limits)
    except _ZIP_FAULTS as error:
        raise UnreadableBody(f"The npz file is truncated or damaged: {shorten(str(error), 150)}") from None


def _require_matrix(names: list[str]) -> None:
    if "format.npy" not in names:
        raise InvalidTable(
            f"The npz file holds {quote_some(names)}, and no sparse matrix. "
            "Save one with scipy.sparse.save_npz, or a dense array with numpy.save."
        )


class _Arrays:
    def __init__(self, archive: zipfile.ZipFile, limits: Limits) -> None:
        self._archive, self._limits = archive, limits
        self.files = archive.namelist()

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.files

    def size(self, name: str) -> int:
        with self._open(name) as member:
            return math.prod(read_header(member)[0])

    def read(self, name: str, most: int) -> NDArray[Any]:
        """An array of at most so many values. It is copied, because an archive does not align it."""
        with self._open(name) as member:
            shape, fortran_order, dtype = read_header(member)
            size = self._archive.getinfo(member.name).file_size - member.tell()
            if dtype.kind not in "fiubcSU" or not dtype.itemsize:
                advice = "Convert numbers with astype(float), and names with astype(str)."
                raise InvalidTable(f"The npz file's {name} is of {shorten(str(dtype))}. {advice}")
            if math.prod(shape) * dtype.itemsize != size or math.prod(shape) > most:
                raise sparse.damaged(f"its {name} has the wrong size")
            array = np.empty(math.prod(shape), dtype)
            data = array.view(np.uint8)
            if sum(member.readinto(data[at : at + _STEP_BYTES].data) for at in range(0, size, _STEP_BYTES)) != size:
                raise EOFError(f"{name} ends early")
        return array.reshape(shape, order="F" if fortran_order else "C")

    def _open(self, name: str) -> Any:
        if name not in self:
            raise sparse.damaged(f"it lacks its {name}")
        member = self._archive.getinfo(f"{name}.npy")
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("it is encrypted, or not compressed as NumPy does it")
        if member.header_offset < 0:
            raise zipfile.BadZipFile("its start is missing")
        return self._archive.open(member)


def _matrix(arrays: _Arrays, options: TableOptions, limits: Limits) -> Any:
    layout, sizes = str(arrays.read("format", 1).astype(str).item()), arrays.read("shape", 64)
    if sizes.dtype.kind not in "iu":
        raise sparse.damaged("its shape is not whole numbers")
    shape, entries = tuple(sizes.ravel().tolist()), arrays.size("data")
    sparse.check_size(shape, entries, limits, transpose=options.transpose)
    values = arrays.read("data", entries)
    if layout in ("csr", "csc", "bsr"):
        indices, starts = arrays.read("indices", entries), arrays.read("indptr", max(shape) + 1)
        return sparse.compressed(layout, shape, values, indices, starts)
    if layout == "coo" and values.ndim == 1:
        both = "coords" in arrays
        given = arrays.read("coords", 2 * entries) if both else [arrays.read(name, entries) for name in ("row", "col")]
        coordinates = tuple(
            sparse.positions(along, entries, range(size), "coordinates")
            for along, size in zip(np.atleast_1d(given) if both else given, shape, strict=True)
        )
        return scipy.sparse.coo_array((sparse.as_floats(values), coordinates), shape=shape)
    if layout == "dia" and values.ndim == 2:
        reach = range(-sum(shape), sum(shape))
        offsets = sparse.positions(arrays.read("offsets", sum(shape)), len(values), reach, "offsets")
        return scipy.sparse.dia_array((sparse.as_floats(values), offsets), shape=shape)
    raise sparse.damaged(f"its layout, {quote(layout)}, is unknown or does not fit its values")
