"""Results in the kind of thing that the rows came in. Whatever is not a frame gets arrays."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from pca_client.rows import is_a


def index_of(data: Any) -> Any:
    return data.index if is_a(data, "pandas", "DataFrame") else None


def as_table(data: object, values: np.ndarray[Any, Any], names: Iterable[str], index: Any) -> Any:
    if is_a(data, "pandas", "DataFrame"):
        return sys.modules["pandas"].DataFrame(values, index, list(names), copy=False)
    if _is_polars(data):
        return sys.modules["polars"].DataFrame(values, list(names), orient="row")
    if is_a(data, "pyarrow", "Table"):
        return sys.modules["pyarrow"].table(list(values.T), list(names))
    return values


def as_column(data: object, values: np.ndarray[Any, Any], name: str, index: Any) -> Any:
    if is_a(data, "pandas", "DataFrame"):
        return sys.modules["pandas"].Series(values, index, name=name)
    if _is_polars(data):
        return sys.modules["polars"].Series(name, values)
    if is_a(data, "pyarrow", "Table"):
        return sys.modules["pyarrow"].array(values)
    return values


def _is_polars(data: object) -> bool:
    return is_a(data, "polars", "DataFrame") or is_a(data, "polars", "LazyFrame")
