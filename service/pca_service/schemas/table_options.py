"""How to read a table, and which of its columns to analyse."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pca_core.preprocessing import Step
from pca_service.schemas.base import Items, Options


def _as_text(marker: object) -> object:
    return str(marker).strip() if type(marker) in (str, int, float) else marker


def _one_step(step: object) -> object:
    if isinstance(step, str) and "," in step:
        raise ValueError("preprocess is a list, so give each step by itself: preprocess=total&preprocess=log1p.")
    return step


Count = Annotated[int, Field(ge=0, le=1_000_000)]
Marker = Annotated[str, Field(max_length=100), BeforeValidator(_as_text, json_schema_input_type=str | float)]
Steps = Annotated[Items[Annotated[Step, BeforeValidator(_one_step)]], Field(max_length=8)]
Delimiter = Annotated[
    str,
    Field(pattern=r"^([\t !#-*,/:-@\[-`{-~]|tab|\\t)$"),
    AfterValidator(lambda mark: mark if len(mark) == 1 else "\t"),
]


class TableOptions(Options):
    index_column: str | None = None
    """The column that holds row labels."""
    na_values: Annotated[Items[Marker], Field(max_length=100)] | None = None
    """More cells that mean missing, such as `ND` or `-9999`. A model remembers those of its fit."""
    transpose: bool = False
    """The samples are in columns: the row labels become feature names, and the header becomes labels."""
    n_features: Annotated[int, Field(ge=1)] | None = None
    """The number of columns in JSON rows of `indices` and `values`. A model knows it for new rows."""
    encoding: Annotated[str, Field(pattern=r"^[A-Za-z0-9_ .:-]{1,40}$", examples=["utf-8"])] | None = None
    """CSV, JSON and JSON Lines: the file's character encoding, such as `windows-1252`. By default, UTF-8."""
    delimiter: Delimiter | None = None
    """CSV: one character, or `tab`. A space stands for any run of spaces and tabs."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark. Giving it also admits thousands separators."""
    header: bool | None = None
    """CSV: whether the first row holds names."""
    skip_rows: Count = 0
    """CSV: lines to leave out at the top."""
    skip_after_header: Annotated[int, Field(ge=0, le=100)] | None = None
    """CSV: rows of units or codes to leave out under the header. 0 says that the first row is data."""
    skip_footer: Count | None = None
    """CSV: filled lines to leave out at the bottom. 0 says that the last row is data, though it looks like totals."""

    @property
    def reads_rows_again(self) -> bool:
        """Whether a second pass over the table is to be expected."""
        return False


class ColumnOptions(TableOptions):
    features: Annotated[Items[str], Field(min_length=1)] | None = None
    """The columns to analyse. By default, all that hold numbers and are not row labels or the target."""
    exclude: Items[str] | None = None
    """Columns to leave out."""
    target: str | None = None
    """A column to predict from the components."""
    preprocess: Steps = Field(default=[])
    """What to do to each row's features first, in order. A model does the same to new rows."""
