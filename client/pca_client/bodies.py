"""Request bodies. Each can be sent again for a retry, and none is copied whole on its way out."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

JSON = "application/json"
NPY = "application/x-npy"
NPZ = "application/x-npz"
ARROW = "application/vnd.apache.arrow.stream"
ANY_FILE = "application/octet-stream"
"""The service tells the format from the first bytes."""

# httpx copies what is left of a chunk after every partial write to the socket.
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True, slots=True)
class Body:
    media_type: str
    segments: Sequence[bytes | memoryview | Path]

    @property
    def size(self) -> int:
        return sum(part.stat().st_size if isinstance(part, Path) else len(part) for part in self.segments)

    def content(self) -> bytes | Iterator[bytes]:
        return self._chunks() if self.size > _CHUNK_BYTES else b"".join(self._chunks())

    def _chunks(self) -> Iterator[bytes]:
        for segment in self.segments:
            if isinstance(segment, Path):
                with segment.open("rb") as file:
                    yield from iter(partial(file.read, _CHUNK_BYTES), b"")
            else:
                yield from (bytes(segment[at : at + _CHUNK_BYTES]) for at in range(0, len(segment), _CHUNK_BYTES))


def as_json(value: object) -> Body:
    return Body(JSON, [json.dumps(value, default=_as_json_value, separators=(",", ":")).encode()])


def as_npy(array: np.ndarray[Any, Any]) -> Body:
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    values = array.ravel("F" if array.flags.f_contiguous else "C")
    return Body(NPY, [header.getvalue(), values.view(np.uint8).data])


def as_npz(matrix: Any) -> Body:
    from scipy.sparse import save_npz

    save_npz(file := io.BytesIO(), matrix, compressed=False)
    return Body(NPZ, [file.getvalue()])


def as_arrow(table: Any) -> Body:
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return Body(ARROW, [memoryview(sink.getvalue())])


def polars_as_arrow(frame: Any) -> Body:
    return Body(ARROW, [frame.write_ipc_stream(None).getvalue()])


def _as_json_value(value: object) -> object:
    """Dates and the like are text, as they would be in a CSV file."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)
