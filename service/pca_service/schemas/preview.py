"""A fit that is shown and not stored."""

from pca_service.findings import FitWarning, IgnoredColumn
from pca_service.schemas.options import AnyFitOptions, ColourOptions
from pca_service.schemas.replies import Names, Schema


class PreviewOptions(ColourOptions, AnyFitOptions):
    @property
    def reads_rows_again(self) -> bool:
        return True


class Preview(Schema):
    columns: Names
    """All the table's columns, in order."""
    ignored_columns: list[IgnoredColumn]
    n_components: int
    """The k that the report shows."""
    warnings: list[FitWarning]
    report: str
    """As HTML, with the rows drawn."""
