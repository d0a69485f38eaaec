"""The options of every operation. Each may come in the path, the query string, a JSON object or a form."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from pca_core import Settings
from pca_core.limits import LimitKind
from pca_core.model import Scaling
from pca_core.regression import FoldOrder
from pca_core.rules import METHODS
from pca_core.spectrum import DEFAULT_VARIANCE, check_k, check_variance

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"

Name = Annotated[str, Field(pattern=NAME_PATTERN, examples=["demo"])]
ModelName = Annotated[Name, Field(description="A model's id, or an alias.")]
NewName = Annotated[Name | None, Field(description="The new model's id. One is made up if you give none.")]
Item = TypeVar("Item")
# Describing every fault of a long list would take far more memory than the list itself.
Items = Annotated[list[Item], Field(fail_fast=True)]
Variance = Annotated[
    float, AfterValidator(check_variance), Field(json_schema_extra={"exclusiveMinimum": 0, "maximum": 1})
]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Delimiter = Annotated[
    str,
    Field(pattern=r"^([\t !#-*,/:-@\[-`{-~]|tab|\\t)$"),
    AfterValidator(lambda mark: mark if len(mark) == 1 else "\t"),
]


class Options(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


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


class TableOptions(Options):
    index_column: str | None = None
    """The column that holds row labels."""
    delimiter: Delimiter | None = None
    """CSV: one character, or `tab`."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark. Giving it also admits thousands separators."""
    header: bool | None = None
    """CSV: whether the first row holds names."""
    skip_rows: Count = 0
    """CSV: lines to leave out at the top."""
    skip_footer: Count | None = None
    """CSV: rows to leave out at the bottom. 0 says that the last row is data, though it looks like totals."""


class AnalysisOptions(TableOptions):
    scaling: Scaling = "standard"
    """Divide by the standard deviation, by nothing, by the range, or by the root of the standard deviation."""
    ddof: Annotated[int, Field(ge=0, le=1)] = 1
    """Variances divide by the number of rows less this."""
    whiten: bool = False
    """Give scores unit variance."""
    features: Annotated[Items[str], Field(min_length=1)] | None = None
    """The columns to analyse. By default, all that hold numbers and are not row labels or the target."""
    exclude: Items[str] | None = None
    """Columns to leave out."""
    missing: Literal["error", "drop", "mean"] = "error"
    """Refuse a missing cell, drop its row, or fill it with the column's mean."""
    target: str | None = None
    """A column to predict from the components."""
    cv_folds: FoldOrder = "shuffled"
    """How rows are dealt into the ten folds. Use `contiguous` for time series."""


class JobOptions(KOptions, AnalysisOptions):
    model_id: NewName = None
    base_model: Name | None = None
    """Fit this model's rows as well as the new ones, with its settings."""
    align_to: Name | None = None
    """Point each component the way this model's points."""

    def settings(self) -> Settings:
        return Settings(self.scaling, self.ddof, self.whiten, self.n_components, self.variance)


class FitOptions(JobOptions):
    return_scores: bool = False
    """Also return the scores of the fitted rows."""


class SubmitOptions(JobOptions):
    source: Annotated[str, Field(min_length=1, max_length=1024, examples=["readings/*.parquet"])]
    """A file, folder or glob under the data root."""


class MergeOptions(KOptions):
    model_ids: Annotated[Items[Name], Field(min_length=2, max_length=1000)]
    """The models to merge, or their aliases."""
    model_id: NewName = None
    align_to: Name | None = None
    """Point each component the way this model's points."""


class ViewOptions(KOptions, OfModel): ...


class InverseOptions(TableOptions, OfModel): ...


class RowOptions(TableOptions, ViewOptions):
    missing: Literal["error", "mean", "estimate"] | None = None
    """Refuse a missing cell, fill it with the model's mean, or estimate it from the rest of its row."""


class OutlierOptions(RowOptions):
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    """The share of healthy new rows that should pass."""
    limits: LimitKind = "calibrated"
    """`textbook` reproduces other tools, and flags too many new rows."""


class ReportOptions(OutlierOptions):
    color_by: str | None = None
    """The column that colours the biplot's points."""


class SpectrumSource(Options):
    model_id: Name | None = None
    """A model's id, or an alias."""
    eigenvalues: Annotated[Items[float], Field(min_length=1, max_length=100_000)] | None = None
    """Or bare eigenvalues, in any order."""


class PostedSpectrumSource(KOptions, AnalysisOptions, SpectrumSource): ...


class ChoiceOptions(SpectrumSource):
    method: Literal[METHODS] = "variance"  # type: ignore[valid-type]
    """The rule that `n_components` follows."""
    variance: Variance = DEFAULT_VARIANCE
    """The fraction that the rule `variance` keeps."""


class PostedChoiceOptions(AnalysisOptions, ChoiceOptions): ...


class LoadingsOptions(ViewOptions):
    rotation: Literal["none", "varimax"] = "none"


class CovarianceOptions(OfModel):
    kind: Literal["covariance", "correlation"] = "covariance"


class PageOptions(Options):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Name | None = None
    """The `next_cursor` of the page before."""


class OfAlias(Options):
    name: Annotated[Name, Field(examples=["current"])]


class AliasOptions(OfAlias, OfModel):
    force: bool = False
    """Move it even to a model with other features or another default k."""


class OfJob(Options):
    job_id: Name
