"""What a model remembers of the table it was fitted to, so that later tables can be matched to it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from pca_service.findings import IgnoredColumn
from pca_service.schemas.base import Items
from pca_service.schemas.table_options import Steps
from pca_service.tables.names import Names


class Columns(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    features: Annotated[Items[str], Field(min_length=1)]
    target: str | None = None
    named: bool
    """False if the names were made up, so that new rows are matched by position."""
    source_width: int
    positions: Items[NonNegativeInt] | None = None
    """Where unnamed features, then the target, stood among `source_width` columns. None: in order."""
    index_column: str | None = None
    """It labelled the rows or, if they were transposed, named the features."""
    ignored: Items[IgnoredColumn] = []
    na_values: Items[str] = []
    """What stood for a missing cell at the fit, and so does in new rows."""
    vectors: dict[str, PositiveInt] = {}
    """The length of each named vector that gave features."""
    transposed: bool = False
    preprocess: Steps = []
    """What is done to each row's features before the model sees them."""

    def markers(self, more: list[str] | None) -> list[str]:
        """What stands for a missing cell in a request that gives `more` as na_values."""
        return list(dict.fromkeys(self.na_values + more)) if more else self.na_values

    def index_among(self, names: list[str] | None) -> str | None:
        """The fit's `index_column`, if a table with these names has it too."""
        name = None if self.transposed else self.index_column
        return name if name and names and Names(names).find(name) is not None else None

    @property
    def with_target(self) -> list[str]:
        return self.features if self.target is None else [*self.features, self.target]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names, positions = self.with_target, self.positions or range(len(self.with_target))
        if not len(names) == len(set(names)) == len(positions) or max(positions) >= self.source_width:
            raise ValueError("the names and positions of its columns disagree")
        return self
