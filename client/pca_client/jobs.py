"""Work that the service does in the background, and waiting for it."""

import sys
import time
from contextlib import ExitStack
from typing import Any, Self

from pca_client.connection import Connection
from pca_client.errors import JobCancelled, NotFound, from_document
from pca_client.model import Model

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 1
_BAR_WIDTH = 30


class Job:
    """Its attributes are as the service last gave them. `refresh`, `wait` and `cancel` bring them up to date."""

    def __init__(self, connection: Connection, record: dict[str, Any]) -> None:
        self._connection, self._path = connection, f"/jobs/{record['job_id']}"
        self._update(record)

    def __repr__(self) -> str:
        return f"<Job {self.job_id}: {self.state}, {self.progress:.0%}>"

    @property
    def done(self) -> bool:
        return self.state not in ("queued", "running")

    def refresh(self) -> Self:
        return self._update(self._connection.get(self._path))

    def cancel(self) -> Self:
        """A job that has ended stays as it is."""
        self._connection.send("DELETE", self._path)  # a retry that finds no job passes for a success
        return self.refresh()

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> Self:
        """Until the job succeeds. If it fails, its error is raised. After a `TimeoutError` it is still running.

        By default, there is a progress bar in a terminal or a notebook.
        """
        if progress is None:
            progress = sys.stderr.isatty() or "ipykernel" in sys.modules
        deadline, pause = time.monotonic() + (float("inf") if timeout is None else timeout), _FIRST_POLL_SECONDS
        with ExitStack() as ending:
            if progress:
                ending.callback(self._draw, "\n")
            while not self.refresh().done:
                if progress:
                    self._draw("")
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError(f"Job {self.job_id} is still {self.state} after {timeout:g} seconds.")
                time.sleep(min(pause, left))
                pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
        if self.state == "cancelled":
            raise JobCancelled(f"Job {self.job_id} was cancelled.")
        if self.error:
            raise self.error
        return self

    def model(self) -> Model:
        """The model that the job made, or scored with."""
        if self.model_id is None:
            raise NotFound(f"Job {self.job_id} has no model: it is {self.state}.")
        return Model(self._connection, self._connection.get(f"/models/{self.model_id}"))

    def _update(self, record: dict[str, Any]) -> Self:
        self.job_id: str = record["job_id"]
        self.state: str = record["state"]
        self.progress: float = record["progress"]
        self.created_at: str = record["created_at"]
        self.operation: str = record["operation"]
        self.source: str = record["source"]
        self.n_files: int = record["n_files"]
        self.destination: str | None = record["destination"]
        self.n_rows: int | None = record["n_rows"]
        self.model_id: str | None = record["model_id"]
        self.error = from_document(record["error"]) if record["error"] else None
        return self

    def _draw(self, end: str) -> None:
        bar = "#" * int(self.progress * _BAR_WIDTH)
        print(f"\r[{bar:.<{_BAR_WIDTH}}] {self.progress:4.0%} {self.state:9}", end=end, file=sys.stderr, flush=True)
