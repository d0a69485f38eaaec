"""The quickest reader of numbers in text: simdjson, which makes no Python object per cell."""

import numpy as np
import orjson

from pca_core.arrays import Array, all_below
from pca_service.tables.body import count_byte
from pca_service.tables.table import EXACT_INTEGERS

try:
    from simdjson import Parser
except ImportError:  # it has no wheel for Python 3.14
    Parser = None

# Text of this length fits the processor's cache, and holds the GIL for well under a millisecond.
RUN_BYTES = 1 << 18


def plain_matrix(text: bytes) -> Array | None:
    """The matrix that this JSON spells, or None if it is anything but equally long lists of ordinary numbers."""
    if text[1:2] != b"[":
        return None
    try:
        matrix = _by_simdjson(text) if Parser else _by_orjson(text)
    except (ValueError, TypeError, RuntimeError):
        return None
    # simdjson flattens what is nested deeper, so make sure that every bracket opened a row.
    is_flat = matrix.ndim == 2 and matrix.size and count_byte(text, b"[") == len(matrix) + 1
    return matrix if is_flat and all_below(matrix, EXACT_INTEGERS) else None


def _by_simdjson(text: bytes) -> Array:
    document = Parser().parse(text)
    (width,) = set(map(len, document))
    return np.frombuffer(document.as_buffer(of_type="d")).reshape(len(document), width)


def _by_orjson(text: bytes) -> Array:
    """About twice as slow, but no reader with a wheel for Python 3.14 does much better."""
    if any(start in text for start in b'"tfn'):
        raise ValueError("NumPy would make a number of a string, true, false or null")
    return np.array(orjson.loads(text), np.float64)
