"""How a pass over the rows should treat them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pca_core import Model
from pca_core.preprocessing import Step
from pca_core.regression import FoldOrder
from pca_service.registry.stored import Filling
from pca_service.tables.preprocessing import Preprocessing
from pca_service.tables.selection import Selection
from pca_service.tables.table import Table

_WIDEST_NARROW = 300


@dataclass(frozen=True)
class Plan:
    positions: list[int]
    """Of the features, then the target."""
    has_target: bool
    missing: Literal["error", "estimate", "drop", "mean"]
    bounds: bool
    fill: list[float] | None = None
    folds: FoldOrder | None = None
    na_values: Sequence[str] = ()
    samples: bool = False
    """Keep a sample of the rows, to calibrate the outlier limits on."""
    robust: bool = False
    preprocess: Sequence[Step] = ()
    leading: bool = False
    """Take no moments: the leading components are to be found from products with the rows."""
    extends: bool = False
    """The rows are added to a model's, so their gaps cannot be filled."""
    estimator: Model | None = None
    """Once rows with missing=estimate are fitted: the model with every component, which can estimate their gaps."""
    part_rows: tuple[int, ...] = ()
    """How many usable rows each part of the source has. Contiguous folds need to know."""

    @property
    def n_features(self) -> int:
        return len(self.positions) - self.has_target

    @property
    def is_narrow(self) -> bool:
        """BLAS shares out a narrow product poorly, so batches of such rows are shared among the cores instead."""
        return len(self.positions) <= _WIDEST_NARROW

    @property
    def fills(self) -> Filling | None:
        return self.missing if self.missing == "mean" or self.missing == "estimate" else None

    @property
    def holds_rows(self) -> bool:
        """Whether the moments can be taken only with all the rows at hand."""
        return self.robust or self.missing == "estimate"

    def selection(self, table: Table) -> Selection:
        steps = Preprocessing(self.preprocess, self.n_features, self.missing == "drop") if self.preprocess else None
        if self.missing == "error":
            advice = (
                "Give missing=estimate to infer such cells from the rest, missing=drop to leave their rows out, "
                "or missing=mean to fill in the column's mean."
            )
            advised = ["estimate", "drop", "mean"]
            if self.extends:
                advice, advised = "Give missing=drop to leave such rows out.", ["drop"]
            elif self.leading:
                advice = "Give missing=drop to leave such rows out, or missing=mean to fill in the column's mean."
                advised = ["drop", "mean"]
            return Selection(table, self.positions, 0, advice, self.na_values, steps, advised)
        may_lack = len(self.positions) - (self.missing == "mean" and self.has_target)
        advice = "A target is never filled. Give missing=drop."
        return Selection(table, self.positions, may_lack, advice, self.na_values, steps, ["drop"])
