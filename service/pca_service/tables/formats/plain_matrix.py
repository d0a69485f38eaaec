"""The quickest reader of numbers in text: simdjson, which makes no Python object per cell."""

import numpy as np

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
    if Parser is None or text[1:2] != b"[":
        return None
    try:
        document = Parser().parse(text)
        numbers = np.frombuffer(document.as_buffer(of_type="d"))
        (width,) = set(map(len, document))
    except (ValueError, TypeError, RuntimeError):
        return None
    # as_buffer flattens anything, so make sure that every bracket opened a row.
    is_flat = width and count_byte(text, b"[") == len(document) + 1
    return numbers.reshape(-1, width) if is_flat and all_below(numbers, EXACT_INTEGERS) else None
