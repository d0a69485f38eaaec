"""A model as the service knows it: the mathematics, the names of its columns and its history."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from pca_core import Model
from pca_core.limits import ControlLimits, LimitKind
from pca_service.findings import FitWarning
from pca_service.schemas.base import Items
from pca_service.schemas.options import NAME_PATTERN, Tags
from pca_service.tables.columns import Columns

Count = Annotated[int, Field(ge=0, lt=2**53)]
Filling = Literal["mean", "estimate"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def new_model_id() -> str:
    return secrets.token_hex(8)


class History(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, allow_inf_nan=False)

    model_id: str = Field(pattern=NAME_PATTERN)
    created_at: str = Field(default_factory=now)
    batches: Items[str]
    """A random mark for each set of rows that went in, so that no merge counts one twice."""
    parents: Items[str] = []
    dropped_rows: Count = 0
    filled_cells: Count = 0
    set_aside_rows: Count = 0
    fills: Filling | None = None
    """How the fit was told to fill gaps, and so how those of new rows are."""
    warnings: Items[FitWarning] = []
    alignment: Items[float] | None = None
    tags: Tags = []
    receipt: str | None = None
    """The mark of the request that stored it here, if that had an idempotency key."""


@dataclass(frozen=True)
class StoredModel:
    model: Model
    columns: Columns
    history: History
    known_limits: dict[tuple[int, float, LimitKind], ControlLimits] = field(default_factory=dict, compare=False)
    """Outlier limits worked out so far, by k, confidence and kind."""

    @property
    def id(self) -> str:
        return self.history.model_id

    def with_history(self, **changes: object) -> "StoredModel":
        return StoredModel(self.model, self.columns, self.history.model_copy(update=changes))
