"""The service's replies, with NumPy arrays in place of lists of numbers. Its API page defines each field."""

from dataclasses import dataclass, field, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    reason: str


@dataclass(frozen=True)
class FitWarning:
    code: str
    detail: str


@dataclass(frozen=True, eq=False)
class Summary:
    model_id: str
    created_at: str
    n_samples: int
    n_features: int
    rank: int
    truncated: bool
    imported: bool
    n_components: int
    """The default k."""
    features: list[str]
    named: bool
    na_values: list[str]
    preprocess: list[str]
    scaling: str
    ddof: int
    whiten: bool
    center: bool
    target: str | None
    mean: Array
    scale: Array
    eigenvalues: Array
    explained_variance_ratio: Array
    cumulative_variance_ratio: Array
    total_variance: float
    ignored_columns: list[IgnoredColumn]
    dropped_rows: int
    filled_cells: int
    set_aside_rows: int
    parents: list[str]
    tags: list[str]
    warnings: list[FitWarning]
    alignment: Array | None


@dataclass(frozen=True)
class ModelEntry:
    """A damaged model has only its id and `error`."""

    model_id: str
    created_at: str | None
    n_samples: int | None
    n_features: int | None
    rank: int | None
    n_components: int | None
    tags: list[str] | None
    error: str | None


@dataclass(frozen=True, eq=False)
class Decomposition:
    features: list[str]
    n_samples: int
    mean: Array
    scale: Array
    components: Array
    """(k, features)"""
    eigenvalues: Array
    """(k,)"""
    total_variance: float


@dataclass(frozen=True)
class Preview:
    columns: list[str]
    ignored_columns: list[IgnoredColumn]
    n_components: int
    warnings: list[FitWarning]
    report: str = field(repr=False)
    """As HTML, with the rows drawn."""


@dataclass(frozen=True, eq=False)
class Outliers:
    """`t2`, `q` and `is_outlier` are arrays or, if the rows were a frame, its kind of column."""

    n_components: int
    t2: Any
    q: Any
    is_outlier: Any
    t2_limit: float
    q_limit: float | None
    limits: str
    causes: dict[int, list[str]]
    """By the position of each flagged row, up to five features, the most responsible first."""
    imputed_rows: list[int]
    index: Any
    """A pandas frame's index, or the labels that the service found among the columns, or None."""


@dataclass(frozen=True, eq=False)
class ExplainedVariance:
    eigenvalues: Array
    explained_variance_ratio: Array
    cumulative_variance_ratio: Array
    total_variance: float


@dataclass(frozen=True)
class Recommended:
    n_components: int
    method: str
    reason: str


@dataclass(frozen=True)
class RecallAt:
    n_components: int
    recall: float


@dataclass(frozen=True)
class Recall:
    target: float
    reached: float
    sampled_rows: int
    curve: list[RecallAt]


@dataclass(frozen=True)
class Choice:
    n_components: int
    method: str
    retained_variance: float
    by_method: dict[str, int]
    recommended: Recommended
    recall: Recall | None


@dataclass(frozen=True, eq=False)
class Loadings:
    """Each matrix has a row for each component. Rotated loadings lack the last three."""

    features: list[str]
    n_components: int
    loadings: Array
    communalities: Array | None
    correlations: Array | None
    cos2: Array | None
    contributions: Array | None


@dataclass(frozen=True, eq=False)
class Regression:
    features: list[str]
    target: str
    n_components: int
    intercept: float
    coefficients: Array
    r_squared: float
    cv_rmse: Array | None


def read(kind: type[Reply], reply: dict[str, Any]) -> Reply:
    """Fields that are newer than this client are passed over, and those that were not sent are None."""
    return kind(**{name: _convert(hint, reply.get(name)) for name, hint in get_type_hints(kind).items()})


def _convert(hint: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(hint, UnionType):
        (hint,) = set(get_args(hint)) - {NoneType}
    if hint == Array:
        return np.array(value, np.float64)
    if isinstance(hint, type) and is_dataclass(hint):
        return read(hint, value)
    if get_origin(hint) is list and is_dataclass(item := get_args(hint)[0]):
        return [_convert(item, each) for each in value]
    return value
