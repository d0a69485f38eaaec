"""The options of every operation. Each may come in the query string or, with POST and PUT, a JSON object or a form."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, SkipValidation, model_validator

from pca_core import Settings
from pca_core.limits import LimitKind
from pca_core.regression import FoldOrder
from pca_core.rules import METHODS
from pca_core.scaling import Scaling
from pca_core.scores import Precision
from pca_core.spectrum import check_k, check_variance
from pca_service.schemas.base import Items, Options
from pca_service.schemas.table_options import ColumnOptions, Steps, TableOptions

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"

Name = Annotated[str, Field(pattern=NAME_PATTERN, examples=["demo"])]
ModelName = Annotated[Name, Field(description="A model's id, or an alias.")]
NewName = Annotated[Name | None, Field(description="The new model's id. One is made up if you give none.")]
Variance = Annotated[
    float, AfterValidator(check_variance), Field(json_schema_extra={"exclusiveMinimum": 0, "maximum": 1})
]
TAG_PATTERN = r"^[^,\x00-\x1f\x7f]{1,128}$"
Tags = Annotated[
    Items[Annotated[str, Field(pattern=TAG_PATTERN)]],
    Field(max_length=32),
    AfterValidator(lambda tags: list(dict.fromkeys(tags))),
]
Values = Annotated[Items[float], Field(min_length=1)]


class InQuery(Options):
    """The options of a GET. JSON's types are taken strictly, but here `2` has to mean a number."""

    model_config = ConfigDict(strict=False)


class OfModel(Options):
    model_id: ModelName


class KOptions(Options):
    n_components: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """How many components to use."""
    variance: Variance | None = None
    """Or the fewest components that hold this fraction of the variance."""

    @model_validator(mode="after")
    def _one_way_to_name_k(self) -> Self:
        check_k(self.n_components, self.variance)
        return self


class NewModel(KOptions):
    model_id: NewName = None
    tags: Tags = Field(default=[])
    """Labels to find the model by, such as `nightly` or `team=risk`."""


class AnalysisOptions(ColumnOptions):
    scaling: Scaling = "standard"
    """Divide by the standard deviation, by nothing, by the range, or by the root of the standard deviation."""
    ddof: Annotated[int, Field(ge=0, le=1)] = 1
    """Variances divide by the number of rows less this."""
    whiten: bool = False
    """Give scores unit variance."""
    center: bool = True
    """Subtract the means. Without that, scores keep the rows' cosines and dot products."""
    max_components: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Find and keep only this many leading components."""
    missing: Literal["error", "estimate", "drop", "mean"] = "error"
    """Refuse a missing cell, estimate it from the other columns, drop its row, or fill it with the column's mean."""
    robust: bool = False
    """Fit the clean majority of the rows, and set the others aside."""
    cv_folds: FoldOrder = "shuffled"
    """How rows are dealt into the ten folds. Use `contiguous` for time series."""


# Those of every fit, whether its rows come in a request or are a job's files.
class AnyFitOptions(NewModel, AnalysisOptions):
    base_model: Name | None = None
    """Fit this model's rows as well as the new ones, with its settings."""
    align_to: Name | None = None
    """Point each component the way this model's points."""
    calibrate: bool = True
    """Measure the outlier limits on the rows themselves."""

    def settings(self) -> Settings:
        return Settings(self.scaling, self.ddof, self.whiten, self.n_components, self.variance, self.center)


class FitOptions(AnyFitOptions):
    return_scores: bool = False
    """Also return the scores of the fitted rows."""

    @property
    def reads_rows_again(self) -> bool:
        return self.return_scores or self.missing == "mean"


class MergeOptions(NewModel):
    model_ids: Annotated[Items[Name], Field(min_length=2, max_length=1000)]
    """The models to merge, or their aliases."""
    align_to: Name | None = None
    """Point each component the way this model's points."""


class ArrayOptions(NewModel):
    components: SkipValidation[list[list[float]]]  # checked later, off the event loop
    """The unit eigenvectors of the scaled features, one row each. Their signs are kept."""
    eigenvalues: Values
    """The variance along each component, descending."""
    total_variance: Annotated[float, Field(gt=0)]
    """The sum of the scaled features' variances, which counts the components that were left out."""
    n_samples: Annotated[int, Field(ge=2, lt=2**53)]
    """How many rows were fitted."""
    mean: Values | None = None
    """What is taken from each feature. Required unless `center` is false."""
    scale: Values | None = None
    """What each feature is then divided by. By default, 1."""
    features: Annotated[Items[str], Field(min_length=1)] | None = None
    """The features' names. Without them, columns are matched by position."""
    ddof: Annotated[int, Field(ge=0, le=1)] = 1
    """The eigenvalues were divided by the number of rows less this."""
    whiten: bool = False
    """Give scores unit variance."""
    center: bool = True
    """Whether the rows were centred."""
    preprocess: Steps = Field(default=[])
    """What was done to each row first, in order. The model does the same to new rows."""

    @model_validator(mode="after")
    def _mean_goes_with_centring(self) -> Self:
        if self.center and not self.mean:
            raise ValueError("mean is required. If the rows were not centred, give center=false.")
        if not self.center and any(self.mean or ()):
            raise ValueError("center=false takes nothing from the rows, so leave out mean.")
        return self


class FileOptions(InQuery):
    tags: Tags = Field(default=[])
    """In place of the file's own."""


class ViewOptions(KOptions, InQuery): ...


class InverseOptions(TableOptions, OfModel): ...


class RowOptions(TableOptions, KOptions, OfModel):
    missing: Literal["error", "mean", "estimate"] | None = None
    """Refuse a missing cell, fill it with the model's mean, or estimate it from the rest of its row."""


class ScoreOptions(Options):
    normalize: bool = False
    """Bring each row of scores to unit length."""
    dtype: Precision = "float64"
    """The precision of the scores."""


class TransformOptions(ScoreOptions, RowOptions):
    encoding_format: Literal["float", "base64"] = "float"
    """In a JSON reply, each row of scores as a list, or as little-endian float32 in base64."""


class LimitOptions(Options):
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """The share of healthy new rows that should pass."""
    limits: LimitKind = "calibrated"
    """From the fitted rows themselves, from the Gaussian law, or as other tools have them, which flags too many."""


class OutlierOptions(LimitOptions, RowOptions): ...


class ColourOptions(Options):
    color_by: str | None = None
    """The column that colours the biplot's points."""


class ReportOptions(ColourOptions, OutlierOptions):
    missing: Literal["error", "mean", "estimate", "drop"] | None = None  # type: ignore[assignment]
    """Refuse a missing cell, fill it with the model's mean, estimate it, or leave its row out."""


class SpectrumSource(Options):
    model_id: Name | None = None
    """A model's id, or an alias."""
    eigenvalues: Annotated[Items[float], Field(min_length=1, max_length=100_000)] | None = None
    """Or bare eigenvalues, in any order."""


class SpectrumQuery(SpectrumSource, InQuery): ...


class PostedSpectrumSource(KOptions, AnalysisOptions, SpectrumSource): ...


class DecompositionOptions(KOptions, AnalysisOptions): ...


class ChoiceOptions(SpectrumSource):
    method: Literal[(*METHODS, "recall")] | None = None  # type: ignore[valid-type]
    """The rule that `n_components` follows: by default `variance`, or `cv` with a target and no `variance`."""
    variance: Variance | None = None
    """The fraction that the rule `variance` keeps; by default 0.95."""
    recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of each row's ten nearest neighbours that the rule `recall` keeps; by default 0.95."""


class ChoiceQuery(ChoiceOptions, InQuery): ...


class PostedChoiceOptions(AnalysisOptions, ChoiceOptions): ...


class LoadingsOptions(ViewOptions):
    rotation: Literal["none", "varimax"] = "none"


class OnnxOptions(ViewOptions):
    normalize: bool = False
    """Bring each row of scores to unit length."""
    dtype: Literal["float64", "float32"] = "float64"
    """The type of the graph's rows and scores."""


class CovarianceOptions(InQuery):
    kind: Literal["covariance", "correlation"] = "covariance"


class Paging(InQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Name | None = None
    """The `next_cursor` of the page before."""


class PageOptions(Paging):
    tags: Tags = Field(default=[])
    """Only the models that have all of these."""


class AliasOptions(OfModel):
    force: bool = False
    """Move it even to a model with other features, other preprocessing or another default k."""
