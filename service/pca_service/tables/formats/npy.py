"""NumPy's own format, read in place."""

import io
import math
import mmap
import threading
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from pca_service.errors import InvalidTable, UnreadableBody, shorten
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.dense import dense_table
from pca_service.tables.formats import Chunks, Frame
from pca_service.tables.table import Table

Header = tuple[tuple[int, ...], bool, np.dtype[Any]]

_LONGEST_HEADER = 1 << 14
# Some releases of Python 3.11 fail now and then when two threads parse source at once.
_PARSING = threading.Lock()


def read_header(stream: IO[bytes]) -> Header:
    """The shape, whether the order is Fortran's, and the dtype. The stream is left where the values begin."""
    head = stream.read(_LONGEST_HEADER)
    text_start = 10 if head[6:7] == b"\1" else 12  # after the magic, the version and the text's length
    end = text_start + int.from_bytes(head[8:text_start], "little")
    header = _parse_header(head[:end])
    stream.seek(end)
    return header


@lru_cache(maxsize=64)  # callers repeat their shapes, and parsing one takes longer than transforming a row
def _parse_header(head: bytes) -> Header:
    file = io.BytesIO(head)
    try:
        with _PARSING:
            return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    except Exception:  # the header is Python source, which can fail to parse in many ways
        raise UnreadableBody("The npy header is truncated or damaged. Save the array with numpy.save.") from None


def view(data: bytes | mmap.mmap) -> NDArray[Any]:
    """The array in `data`, uncopied. Unlike np.load, this allocates nothing on the header's word."""
    stream = io.BytesIO(data[:_LONGEST_HEADER])
    shape, fortran_order, dtype = read_header(stream)
    if dtype.kind not in "fiub":
        raise InvalidTable(f"The npy array's dtype is {shorten(str(dtype))}. Convert it with astype(float) first.")
    promised, present = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if (
        promised != present
        or len(shape) > 3
        or not all(type(n) is int and 0 <= n <= max(len(data), 1 << 19) for n in shape)
    ):
        raise UnreadableBody(
            f"The npy file is truncated or damaged: its header gives the shape {shorten(str(shape))}, "
            f"but {present:,} bytes of {dtype} follow."
        )
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if fortran_order else "C")


def read(body: Body, options: TableOptions, limits: Limits) -> Table:
    array = view(body.data)
    if array.ndim != 2 or not array.size:
        raise InvalidTable(f"The npy array has shape {array.shape}. It must be 2-D, with rows and columns.")
    return dense_table(array, limits, body.release)


def write(frame: Frame, media_type: str) -> Chunks:
    values, header = np.ascontiguousarray(frame.values), io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(values))
    return [header.getvalue(), values.data.cast("B")]
