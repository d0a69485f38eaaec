"""The options that each method takes, for type checkers and editors, and how they are sent. The service checks them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

import numpy as np

from pca_client.errors import InvalidOption
from pca_client.replies import Summary

ModelName = str | Summary
"""A model, its id or an alias."""
Step = Literal["l2", "total", "log1p", "log", "snv"]

_is_name = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}").fullmatch


class KOptions(TypedDict, total=False):
    n_components: int | None
    variance: float | None


class TableOptions(TypedDict, total=False):
    index_column: str | None
    na_values: Iterable[str | float] | None
    transpose: bool
    n_features: int | None
    encoding: str | None
    delimiter: str | None
    decimal: Literal[".", ","] | None
    header: bool | None
    skip_rows: int
    skip_after_header: int | None
    skip_footer: int | None


class AnalysisOptions(TableOptions, total=False):
    features: Iterable[str] | None
    exclude: Iterable[str] | None
    target: str | None
    preprocess: Iterable[Step]
    scaling: Literal["standard", "none", "range", "pareto"]
    ddof: int
    whiten: bool
    center: bool
    max_components: int | None
    missing: Literal["error", "estimate", "drop", "mean"]
    robust: bool
    cv_folds: Literal["shuffled", "contiguous"]


class NewModelOptions(KOptions, total=False):
    model_id: str | None
    tags: Iterable[str]


class ImportOptions(NewModelOptions, total=False):
    features: Iterable[str] | None


class ArrayOptions(ImportOptions, total=False):
    ddof: int
    whiten: bool
    center: bool
    preprocess: Iterable[Step]


class MergeOptions(NewModelOptions, total=False):
    align_to: ModelName | None


class DecompositionOptions(KOptions, AnalysisOptions): ...


class FitOptions(MergeOptions, AnalysisOptions, total=False):
    base_model: ModelName | None
    calibrate: bool


class RowOptions(KOptions, TableOptions, total=False):
    missing: Literal["error", "mean", "estimate"] | None


class TransformOptions(RowOptions, total=False):
    normalize: bool
    dtype: Literal["float64", "float32", "float16"]


class OnnxOptions(KOptions, total=False):
    normalize: bool
    dtype: Literal["float64", "float32"]


class LimitOptions(TypedDict, total=False):
    confidence: float
    limits: Literal["calibrated", "gaussian", "textbook"]


class OutlierOptions(RowOptions, LimitOptions): ...


class ReportOptions(KOptions, TableOptions, LimitOptions, total=False):
    missing: Literal["error", "mean", "estimate", "drop"] | None
    color_by: str | None


class PreviewOptions(FitOptions, total=False):
    color_by: str | None


class ScoringJobOptions(TransformOptions, OutlierOptions): ...


class RuleOptions(TypedDict, total=False):
    method: str | None
    variance: float | None


class TableChoiceOptions(RuleOptions, AnalysisOptions): ...


class ModelChoiceOptions(RuleOptions, TableOptions, total=False):
    recall: float | None


def as_plain(options: Mapping[str, object]) -> dict[str, Any]:
    """With JSON's types, and without those that are None."""
    return {name: _plain(value) for name, value in options.items() if value is not None}


def as_pairs(options: Mapping[str, object]) -> list[tuple[str, str]]:
    """For a query string or a form, where a list is an option that is repeated."""
    plain = as_plain(options)
    if plain.get("features") == []:  # left out, it would mean every column
        raise InvalidOption("features is empty. Name at least one column, or leave the option out.")
    return [
        (name, str(item).lower() if isinstance(item, bool) else str(item))
        for name, value in plain.items()
        for item in (value if isinstance(value, list) else [value])
    ]


def in_path(name: ModelName) -> str:
    """An id or an alias, checked so that it cannot lead to another path."""
    text = str(_plain(name))
    if not _is_name(text):
        raise InvalidOption(f"{text!r} is not 1 to 128 of A-Z a-z 0-9 . _ -, starting with a letter or a digit.")
    return text


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Summary):
        return value.model_id
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic | float)):
        return np.dtype(value).name
    return list(map(_plain, value)) if isinstance(value, Iterable) else value
