"""A set of rows, as all that a model needs of them and where they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pca_core import Moments
from pca_core.sampling import Sample
from pca_service.findings import FitWarning
from pca_service.registry.stored import Filling, StoredModel
from pca_service.tables.columns import Columns

MomentsT = TypeVar("MomentsT", bound=Moments | None, covariant=True)


@dataclass(frozen=True)
class RowSet(Generic[MomentsT]):
    moments: MomentsT
    """None for rows whose leading components are found without them."""
    count: int
    columns: Columns
    batches: list[str]
    parents: list[str] = field(default_factory=list)
    dropped_rows: int = 0
    filled_cells: int = 0
    set_aside_rows: int = 0
    fills: Filling | None = None
    warnings: list[FitWarning] = field(default_factory=list)
    """Found while reading them."""
    folds: Sequence[Moments] = ()
    sample: Sample | None = None

    @staticmethod
    def of(stored: StoredModel) -> "RowSet[Moments]":
        kept = stored.history.model_dump(include={"batches", "dropped_rows", "filled_cells", "set_aside_rows", "fills"})
        moments = stored.model.require_moments("adding rows to it")
        return RowSet(moments, moments.count, stored.columns, parents=[stored.id], **kept)
