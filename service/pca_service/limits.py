"""How large one request or job may be. Each limit is checked before the memory is taken."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from pca_service.errors import LimitExceeded
from pca_service.suggestions import Suggestion, suggest

MEGABYTE = 1 << 20
_ONLY_LEADING = suggest("max_components", 50)  # as many as scanpy keeps
# Past these shares of the limits, work needs more than some tens of megabytes.
_LARGE_SHARES = {
    "max_json_mb": 1 / 32,
    "max_decompressed_mb": 1 / 32,
    "max_cells": 1 / 32,
    "max_result_cells": 1 / 32,
    "max_labels": 1 / 128,
    "max_eigen_size": 1 / 4,
}
_FLOAT_BYTES = 8
_CHARACTERS_PER_CELL = 20  # as many as a number takes in JSON
_TEXT_ADVICE = f"Names and labels count as a cell for every {_CHARACTERS_PER_CELL} characters."
# The most memory that work takes for each unit of a limit, with a margin.
_JSON_EXPANSION = 12  # short text cells, as Python objects
_DECODED_COPIES = 3
_BYTES_PER_CELL = 48  # a wide fit holds its rows, their copies and the components
_BYTES_PER_RESULT_CELL = 64
_BYTES_PER_LABEL = 256  # as a Python string, in a set and in the reply
_BYTES_PER_SPARSE_FEATURE = 512  # its name, its statistics and its place in each product
_BYTES_PER_COVARIANCE = 200  # a fit with a target holds a covariance matrix for each fold

on_large_work: ContextVar[Callable[[], None]] = ContextVar("on_large_work", default=lambda: None)
"""Called before much memory is taken. It may block until there is room."""
on_remote_work: ContextVar[Callable[[], None]] = ContextVar("on_remote_work", default=lambda: None)
"""Called before each request to a remote registry. The first call may block until there is room."""


class Limits(BaseModel):
    """The settings that bound one request or job. They hold no secret, so they may travel to a cluster."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    max_body_mb: PositiveFloat = Field(default=2048, description="Largest request body.")
    max_json_mb: PositiveFloat = Field(default=256, description="Largest JSON body.")
    max_decompressed_mb: PositiveFloat = Field(default=1024, description="Most that a compressed body may expand to.")
    max_cells: PositiveInt = Field(default=100_000_000, description="Most input cells held in memory at once.")
    max_result_cells: PositiveInt = Field(default=40_000_000, description="Most cells in a reply.")
    max_labels: PositiveInt = Field(default=40_000_000, description="Most row labels held for a reply.")
    max_features: PositiveInt = Field(default=100_000, description="Most columns in a table.")
    max_sparse_features: PositiveInt = Field(default=1 << 20, description="Most columns in a sparse table.")
    max_eigen_size: PositiveInt = Field(default=4096, description="Largest min(rows - 1, features) in a fit.")

    def check(
        self, setting: str, amount: float, what: str, advice: str = "", suggestions: list[Suggestion] | None = None
    ) -> None:
        large, limit = self._bounds[setting]
        if amount > limit:
            found, most = (
                f"{size / MEGABYTE:,.1f} MB" if setting.endswith("_mb") else f"{size:,}" for size in (amount, limit)
            )
            raise LimitExceeded(
                f"{what} reaches {found}, and the limit is {most} ({variable_name(setting)}). {advice}".strip(),
                suggestions=suggestions,
            )
        if amount > large:
            on_large_work.get()()

    @cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        """For each limit, in bytes or cells: where large work begins, and the limit itself."""
        limits = {name: getattr(self, name) * (MEGABYTE if name.endswith("_mb") else 1) for name in Limits.model_fields}
        return {name: (limit * _LARGE_SHARES.get(name, 1), limit) for name, limit in limits.items()}

    def check_width(self, columns: int) -> None:
        self.check("max_features", columns, "The number of columns")

    def check_sparse(self, rows: int, columns: int, entries: int) -> None:
        self.check("max_sparse_features", columns, "The number of columns")
        self.check("max_cells", entries, "A sparse matrix is held in memory, and its number of stored entries")
        # Like an empty column, an empty row costs memory though it takes no room in a file.
        self.check("max_sparse_features", rows - entries, "The number of empty rows")

    def check_filled_in(self, cells: int) -> None:
        """Work that visits a sparse table's zeros too may take as long as it could on a dense body."""
        what = "This work visits every cell of the sparse table. At a byte for each, its size"
        self.check("max_body_mb", cells, what, "Send fewer rows, or at a fit give n_components.")

    def check_expansion(self, decoded_bytes: int, sent_bytes: int) -> None:
        """A compact format may expand to the limit, or as far as one-byte cells would anyway."""
        if decoded_bytes > _FLOAT_BYTES * sent_bytes:
            self.check("max_decompressed_mb", decoded_bytes, "Once decoded, the body", "Send it in parts.")

    def check_fit(self, rows: int, features: int, *, could_truncate: bool = False) -> None:
        size, what = min(rows - 1, features), "The lesser of rows - 1 and features"
        if could_truncate:
            advice = "To find only the leading components, give max_components."
            self.check("max_eigen_size", size, what, advice, _ONLY_LEADING)
        else:
            self.check("max_eigen_size", size, what, "This work needs every component, so use fewer features.")
        if rows <= features:
            self.check("max_cells", rows * features, "Wide data is fitted in memory, and its number of cells")

    def check_labels(self, count: int) -> None:
        self.check("max_labels", count, "The number of row labels", "Send fewer rows, or ask for npy, which has none.")

    def check_leading(self, count: int, rows: int, features: int) -> None:
        if features > self.max_features:
            self.check("max_sparse_features", features, "The number of columns")
        self.check("max_eigen_size", kept := min(count, rows, features), "The number of components")
        self.check("max_cells", kept * features, "The number of cells in the components")

    def check_text(self, characters: int) -> None:
        """One long name or label can be sent once and come back in every row."""
        self.check_result(characters // _CHARACTERS_PER_CELL, _TEXT_ADVICE)

    def check_result(self, cells: int, advice: str = "Ask for fewer components, or send fewer rows.") -> None:
        self.check("max_result_cells", cells, "A reply is built in memory, and its number of cells", advice)


def limits_within(megabytes: float) -> dict[str, int]:
    """The limits under which one request stays within this much memory. `make bench ARGS=memory` tries them."""
    size = megabytes * MEGABYTE
    return {
        "max_json_mb": int(megabytes / _JSON_EXPANSION),
        "max_decompressed_mb": int(megabytes / _DECODED_COPIES),
        "max_cells": int(size / _BYTES_PER_CELL),
        "max_result_cells": int(size / _BYTES_PER_RESULT_CELL),
        "max_labels": int(size / _BYTES_PER_LABEL),
        "max_sparse_features": int(size / _BYTES_PER_SPARSE_FEATURE),
        "max_eigen_size": int((size / _BYTES_PER_COVARIANCE) ** 0.5),
    }


def variable_name(setting: str) -> str:
    return f"PCA_{setting.upper()}"
