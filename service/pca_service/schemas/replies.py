"""Every JSON reply, with its fields in the order that they are sent. A field that is never set is left out."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, GetPydanticSchema
from pydantic_core import core_schema

from pca_core.arrays import Array
from pca_core.limits import LimitKind
from pca_core.preprocessing import Step
from pca_core.scaling import AnyScaling
from pca_service.findings import FitWarning, IgnoredColumn
from pca_service.suggestions import Suggestion


def _sent_as(shape: object) -> GetPydanticSchema:
    """In JSON and in the spec the value has this shape. In Python it is kept as given, and never copied to lists."""
    return GetPydanticSchema(
        lambda _, schema_of: core_schema.json_or_python_schema(schema_of(shape), core_schema.any_schema())
    )


Operation = Literal["fit", "transform", "predict", "outliers"]
Label = str | int | float | bool | None
Vector = Annotated[Array, _sent_as(list[float])]
Matrix = Annotated[Array, _sent_as(list[list[float]])]
Flags = Annotated[NDArray[np.bool], _sent_as(list[bool])]
Names = Annotated[Sequence[str], _sent_as(list[str])]
RowNumbers = Annotated[Sequence[int], _sent_as(list[int])]
RowLabels = Annotated[Sequence[object], _sent_as(list[Label | list[Label]])]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Problem(Schema):
    """An error, as RFC 9457 lays it out."""

    type: str
    title: str
    status: int
    detail: str
    request_id: str | None = None
    row: int | None = None
    """Counted from 0, as in `data`."""
    column: str | None = None
    model_id: str | None = None
    suggestions: list[Suggestion] | None = None
    """The options that `detail` advises. Any one of them may settle it."""


class FromModel(Schema):
    model_id: str


class Summary(FromModel):
    created_at: str
    n_samples: int
    n_features: int
    rank: int
    """How many components the model holds."""
    truncated: bool
    imported: bool
    """Whether it was made from arrays, by `POST /models`."""
    n_components: int
    """The default k."""
    features: Names
    named: bool
    """False if the table had no column names, so that new rows are matched by position."""
    na_values: Names
    """Those of the fit, which also mark missing cells in new rows."""
    preprocess: list[Step]
    scaling: AnyScaling
    """`given` for an imported scale that follows no rule."""
    ddof: int
    whiten: bool
    center: bool
    target: str | None
    mean: Vector
    scale: Vector
    eigenvalues: Vector
    explained_variance_ratio: Vector
    cumulative_variance_ratio: Vector
    total_variance: float
    ignored_columns: list[IgnoredColumn]
    dropped_rows: int
    """For their gaps, under `missing=drop`."""
    filled_cells: int
    set_aside_rows: int
    """As unlike the majority, under `robust`."""
    parents: Names
    tags: list[str]
    warnings: list[FitWarning]
    alignment: list[float] | None = None
    """With `align_to`: each component's cosine to its counterpart."""


class Fitted(Summary):
    """With `return_scores`, it has `columns`, `scores` and `index` too."""

    columns: Names | None = None
    scores: Matrix | None = None
    index: RowLabels | None = None


class Scores(FromModel):
    columns: Names
    scores: Annotated[Array | list[str], _sent_as(list[list[float]] | list[str])]
    """Strings under `encoding_format=base64`."""
    index: RowLabels | None
    imputed_rows: RowNumbers


class Reconstruction(FromModel):
    columns: Names
    data: Matrix
    index: RowLabels | None
    imputed_rows: RowNumbers


class Predictions(FromModel):
    n_components: int
    predictions: Vector
    index: RowLabels | None
    imputed_rows: RowNumbers


class Cause(Schema):
    row: int
    features: list[str]


class OutlierScores(FromModel):
    n_components: int
    t2: Vector
    q: Vector
    t2_limit: float
    q_limit: float | None
    limits: LimitKind
    """How they were set. A model without quantiles has `gaussian` in place of `calibrated`."""
    is_outlier: Flags
    causes: Annotated[Sequence[object], _sent_as(list[Cause])]
    index: RowLabels | None
    imputed_rows: RowNumbers


class ExplainedVariance(Schema):
    model_id: str | None
    eigenvalues: Vector
    explained_variance_ratio: Vector
    cumulative_variance_ratio: Vector
    total_variance: float


class Decomposition(Schema):
    """The first k components of a table, and what else it takes to score rows with them."""

    features: Names
    n_samples: int
    mean: Vector
    scale: Vector
    components: Matrix
    eigenvalues: Vector
    total_variance: float


class Recommended(Schema):
    n_components: int
    method: str
    reason: str


class RecallAt(Schema):
    n_components: int
    recall: float


class Recall(Schema):
    """The share of each row's ten nearest neighbours, by cosine, that its scores keep."""

    target: float
    reached: float
    sampled_rows: int
    curve: list[RecallAt]


class Choice(Schema):
    model_id: str | None
    n_components: int
    method: str
    retained_variance: float
    by_method: dict[str, int]
    recommended: Recommended
    recall: Recall | None = None
    """With `method=recall`."""


class ModelEntry(FromModel):
    """A damaged model has only its id and `error`."""

    created_at: str | None = None
    n_samples: int | None = None
    n_features: int | None = None
    rank: int | None = None
    n_components: int | None = None
    tags: list[str] | None = None
    error: str | None = None


class ModelPage(Schema):
    models: list[ModelEntry]
    next_cursor: str | None


class ByFeature(FromModel):
    features: Names


class Components(ByFeature):
    components: Matrix


class Covariance(ByFeature):
    matrix: Matrix


class LoadingTables(ByFeature):
    n_components: int
    loadings: Matrix
    communalities: Vector | None
    """The share of each feature's variance that these components hold. Null if an import did not show that variance."""
    correlations: Matrix | None = None
    cos2: Matrix | None = None
    contributions: Matrix | None = None


class Coefficients(ByFeature):
    target: str
    n_components: int
    intercept: float
    coefficients: Vector
    r_squared: float
    cv_rmse: Vector | None


class Alias(FromModel):
    name: str


class Aliases(Schema):
    aliases: list[Alias]


class Job(Schema):
    job_id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    created_at: str
    operation: Operation = "fit"
    source: str
    n_files: int
    destination: str | None = None
    model_id: str | None
    """The model that a fit has made, or the one that scores: never an alias."""
    n_rows: int | None = None
    """How many were fitted or scored, once the job has succeeded."""
    error: Problem | None


class JobPage(Schema):
    jobs: list[Job]
    next_cursor: str | None


class Status(Schema):
    status: str
