"""The options of a job: which files, which operation, that operation's own options, and where its results go."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pca_service.errors import quote
from pca_service.schemas.options import (
    AnyFitOptions,
    LimitOptions,
    Name,
    OutlierOptions,
    RowOptions,
    ScoreOptions,
    TransformOptions,
)
from pca_service.schemas.replies import Operation

_SCORING: dict[Operation, type[RowOptions]] = {
    "transform": TransformOptions,
    "predict": RowOptions,
    "outliers": OutlierOptions,
}
# Readers of Parquet pass over names that start with . or _, and take * ? [ { for a glob.
_is_folder_name = re.compile(r"[^\W_][\w .=+,@()-]*").fullmatch
_LONGEST_NAME_BYTES = 255


def _check_destination(destination: str) -> str:
    names = destination.removesuffix("/").split("/")
    if not all(_is_folder_name(name) and len(name.encode()) <= _LONGEST_NAME_BYTES for name in names):
        raise ValueError(
            f"destination is {quote(destination)}, but should be a path under the output root, such as scores/monday. "
            "Each name in it starts with a letter or a digit, and may go on with those, spaces and _ . = + , @ ( ) -"
        )
    return "/".join(names)


Destination = Annotated[str, Field(max_length=512), AfterValidator(_check_destination)]


class SubmitOptions(LimitOptions, ScoreOptions, AnyFitOptions):
    source: Annotated[str, Field(min_length=1, max_length=1024, examples=["readings/*.parquet"])]
    """A file, folder or glob under the data root."""
    operation: Operation = "fit"
    """What to do with the rows. A job takes the options of the route of that name."""
    model_id: Name | None = None
    """The model to score with, or its alias. For a fit, the new model's id: one is made up if you give none."""
    destination: Destination | None = None
    """Except for a fit: a new folder under the output root, for the results."""

    @model_validator(mode="after")
    def _suit_the_operation(self) -> Self:
        is_fit = self.operation == "fit"
        own = _SCORING.get(self.operation, AnyFitOptions).model_fields.keys() & SubmitOptions.model_fields.keys()
        taken = own | {"source", "operation"} | (set() if is_fit else {"destination"})
        if foreign := sorted(self._given().keys() - taken):
            raise ValueError(
                f"With operation={self.operation}, a job has no option {quote(foreign[0])}. "
                f"It takes: {', '.join(sorted(taken))}."
            )
        if not is_fit and not (self.model_id and self.destination):
            raise ValueError(f"With operation={self.operation}, a job needs both model_id and destination.")
        if not is_fit and self.missing == "drop":
            raise ValueError("Every row gets a result, so missing should be 'error', 'mean' or 'estimate'.")
        return self

    def for_scoring(self) -> RowOptions:
        """As the operation's route would have them."""
        schema = _SCORING[self.operation]
        return schema.model_validate({name: v for name, v in self._given().items() if name in schema.model_fields})

    def _given(self) -> dict[str, object]:
        return self.model_dump(exclude_unset=True, exclude_none=True)
