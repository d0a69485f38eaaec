"""A model as the service knows it: the mathematics, the names of its columns and its history."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from pca_core import Model
from pca_core.limits import LimitKind, Limits
from pca_service.schemas.options import Name
from pca_service.schemas.replies import FitWarning, IgnoredColumn

Item = TypeVar("Item")
# Describing every fault of a long list would take far more memory than the file that held it.
Items = Annotated[list[Item], Field(fail_fast=True)]
Rows = Annotated[int, Field(ge=0, lt=2**53)]


class Columns(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    features: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    target: str | None = None
    named: bool
    """False if the names were made up, so that new rows are matched by position."""
    source_width: int
    positions: Items[NonNegativeInt] | None = None
    """Where unnamed features, then the target, stood among `source_width` columns. None: in order."""
    index_column: str | None = None
    ignored: Items[IgnoredColumn] = []

    @property
    def with_target(self) -> list[str]:
        return self.features if self.target is None else [*self.features, self.target]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names, positions = self.with_target, self.positions or range(len(self.with_target))
        if not len(names) == len(set(names)) == len(positions) or max(positions) >= self.source_width:
            raise ValueError("the names and positions of its columns disagree")
        return self


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class History(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    model_id: Name
    created_at: str = Field(default_factory=now)
    batches: Items[str]
    """A random mark for each set of rows that went in, so that no merge counts one twice."""
    parents: Items[str] = []
    dropped_rows: Rows = 0
    filled_cells: Rows = 0
    fills_with_mean: bool = False
    warnings: Items[FitWarning] = []
    alignment: Items[float] | None = None


@dataclass(frozen=True)
class StoredModel:
    model: Model
    columns: Columns
    history: History
    known_limits: dict[tuple[int, float, LimitKind], Limits] = field(default_factory=dict, compare=False)
    """Outlier limits worked out so far, by k, confidence and kind."""

    @property
    def id(self) -> str:
        return self.history.model_id

    def renamed(self, model_id: str) -> "StoredModel":
        return StoredModel(self.model, self.columns, self.history.model_copy(update={"model_id": model_id}))
