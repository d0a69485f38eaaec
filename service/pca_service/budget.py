"""Asking before allocating: is this work within the limits, and is it running in the right place?"""

from contextlib import AbstractContextManager, nullcontext
from math import inf

from pca_service.blas import BlasThreads
from pca_service.errors import LimitExceeded
from pca_service.settings import MEGABYTE, Limits, variable_name

# Rough costs in nanoseconds. They only choose where work runs: see `web.lanes`.
INSTANT = 4e6
BLOCKING = 1e7  # touches the disk, or imports a large library
BRIEF = 3e8
HEAVY = 1e9
_LARGE_RESULT_CELLS = 500_000  # only the heavy lane bounds the memory that replies take
_WORTH_THREADS = 1e7


class NeedsMoreTime(Exception):
    """Start this work again where it may take longer."""


class Budget:
    def __init__(self, limits: Limits, nanoseconds: float = inf, blas: BlasThreads | None = None) -> None:
        self.limits, self._nanoseconds, self._blas = limits, nanoseconds, blas
        self._most = {name: value * MEGABYTE if name.endswith("_mb") else value for name, value in limits}

    def expect(self, nanoseconds: float) -> None:
        """Announce a costly step. Call this only before anything has been changed."""
        if nanoseconds > self._nanoseconds:
            raise NeedsMoreTime

    def computing(self, multiplications: float) -> AbstractContextManager[None]:
        """Announce linear algebra, and run it on every core that this worker has if that will pay."""
        self.expect(nanoseconds := multiplications / 16)
        return self._blas.borrow() if self._blas and nanoseconds > _WORTH_THREADS else nullcontext()

    def check(self, setting: str, amount: float, what: str, advice: str = "") -> None:
        if amount > self._most[setting]:
            found, most = (
                f"{size / MEGABYTE:,.1f} MB" if setting.endswith("_mb") else f"{size:,}"
                for size in (amount, self._most[setting])
            )
            raise LimitExceeded(
                f"{what} reaches {found}, and the limit is {most} ({variable_name(setting)}). {advice}".strip()
            )

    def check_width(self, columns: int) -> None:
        self.check("max_features", columns, "The number of columns")

    def check_expansion(self, decoded_bytes: int, sent_bytes: int) -> None:
        """A compact format may expand to the limit, or as far as one-byte cells would anyway."""
        if decoded_bytes > 8 * sent_bytes:
            self.check("max_decompressed_mb", decoded_bytes, "Once decoded, the body", "Send it in parts.")
        self.expect(decoded_bytes / 4 + 20 * max(0, decoded_bytes - sent_bytes))

    def check_fit(self, rows: int, features: int) -> None:
        size = min(rows - 1, features)
        self.check("max_eigen_size", size, "The lesser of rows - 1 and features", "Fit fewer of one or the other.")
        if rows <= features:
            self.check("max_cells", rows * features, "Wide data is fitted in memory, and its number of cells")

    def check_text(self, characters: int) -> None:
        """One long name or label can be sent once and come back in every row."""
        self.check_result(characters // 20, "Names and labels count as a cell for every 20 characters.")

    def check_result(self, cells: int, advice: str = "Ask for fewer components, or send fewer rows.") -> None:
        self.check("max_result_cells", cells, "A reply is built in memory, and its number of cells", advice)
        self.expect(HEAVY if cells > _LARGE_RESULT_CELLS else 30 * cells)
