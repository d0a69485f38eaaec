"""The shape of every JSON reply. Routes encode arrays directly; the contract tests hold them to these."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from pca_core.model import Scaling

Matrix = list[list[float]]
Label = str | int | float | bool | None


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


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


class IgnoredColumn(Schema):
    model_config = ConfigDict(extra="ignore")

    name: str
    reason: str


class FitWarning(Schema):
    model_config = ConfigDict(extra="ignore")

    code: str
    detail: str


class Variances(Schema):
    eigenvalues: list[float]
    explained_variance_ratio: list[float]
    cumulative_variance_ratio: list[float]


class Summary(Variances):
    model_id: str
    created_at: str
    n_samples: int
    n_features: int
    rank: int
    n_components: int
    """The default k."""
    features: list[str]
    scaling: Scaling
    ddof: int
    whiten: bool
    target: str | None
    mean: list[float]
    scale: list[float]
    ignored_columns: list[IgnoredColumn]
    dropped_rows: int
    parents: list[str]
    warnings: list[FitWarning]
    alignment: list[float] | None = None
    """With `align_to`: each component's cosine to its counterpart."""


class Fitted(Summary):
    columns: list[str] | None = None
    scores: Matrix | None = None
    index: list[Label] | None = None


class FromModel(Schema):
    model_id: str


class PerRow(FromModel):
    index: list[Label] | None
    """The rows' labels, if they had any."""
    imputed_rows: list[int]


class Scores(PerRow):
    columns: list[str]
    scores: Matrix


class Reconstruction(PerRow):
    columns: list[str]
    data: Matrix


class Predictions(PerRow):
    n_components: int
    predictions: list[float]


class Cause(Schema):
    row: int
    features: list[str]


class OutlierScores(PerRow):
    n_components: int
    t2: list[float]
    q: list[float]
    t2_limit: float
    q_limit: float | None
    is_outlier: list[bool]
    causes: list[Cause]


class ExplainedVariance(Variances):
    model_id: str | None
    total_variance: float


class Choice(Schema):
    model_id: str | None
    n_components: int
    method: str
    retained_variance: float
    by_method: dict[str, int]


class ModelEntry(FromModel):
    """A damaged model has only its id and `error`."""

    created_at: str | None = None
    n_samples: int | None = None
    n_features: int | None = None
    rank: int | None = None
    n_components: int | None = None
    error: str | None = None


class ModelPage(Schema):
    models: list[ModelEntry]
    next_cursor: str | None


class ByFeature(FromModel):
    features: list[str]


class Components(ByFeature):
    components: Matrix


class Covariance(ByFeature):
    matrix: Matrix


class LoadingTables(ByFeature):
    loadings: Matrix
    correlations: Matrix | None = None
    cos2: Matrix | None = None
    contributions: Matrix | None = None


class Coefficients(ByFeature):
    target: str
    n_components: int
    intercept: float
    coefficients: list[float]
    r_squared: float
    cv_rmse: list[float] | None


class Alias(FromModel):
    name: str


class Aliases(Schema):
    aliases: list[Alias]


class Job(Schema):
    job_id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    created_at: str
    source: str
    n_files: int
    model_id: str | None = None
    error: Problem | None = None


class Status(Schema):
    status: str
