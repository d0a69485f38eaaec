"""The steps of a fit that need all the rows at once: setting bad ones aside, and estimating gaps."""

from dataclasses import replace

import numpy as np

from pca_core import Moments
from pca_core.completion import complete
from pca_core.robust import clean_rows
from pca_core.vectors import Vectors
from pca_service.operations.fitting.plan import Plan
from pca_service.operations.fitting.scan import Scan, total
from pca_service.tables.table import stack


def sum_held_rows(result: Scan, plan: Plan, vectors: Vectors | None) -> tuple[Moments, Plan]:
    """Turn the rows that a scan held into its folds and sample. Returns their moments, and the plan as settled."""
    rows, result.held = stack(result.held), []
    if plan.missing == "estimate":  # a row with no target, or nothing at all, has nothing to tell
        is_blank = np.isnan(rows[:, -1]) if plan.has_target else np.isnan(rows).all(axis=1)
        rows, result.dropped_rows = rows[~is_blank] if is_blank.any() else rows, int(is_blank.sum())
    if plan.robust:
        rows = rows[clean_rows(rows[:, : plan.n_features], vectors)]
    result.filled = (absent := np.isnan(rows)).sum(axis=0)
    completed = None
    if plan.missing == "mean":
        means = np.nansum(rows, axis=0) / np.maximum(len(rows) - result.filled, 1)
        rows, plan = np.where(absent, means, rows), replace(plan, fill=means.tolist())
    elif absent.any():
        rows = (completed := complete(rows, bounds=plan.bounds)).rows
    as_one_part = replace(plan, part_rows=(len(rows),) if plan.folds == "contiguous" else ())
    result.include(Scan.of(result.tally, as_one_part, rows))
    return completed.moments if completed else total(result), plan
