"""The way in: making, finding and naming models, and starting jobs."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from pca_client.bodies import ANY_FILE, NPZ, Body, as_json
from pca_client.connection import Connection
from pca_client.errors import ConnectionFailed, InvalidOption, PcaWarning, Unavailable
from pca_client.files import rows_of
from pca_client.jobs import Job
from pca_client.model import Model
from pca_client.options import (
    AnalysisOptions,
    ArrayOptions,
    DecompositionOptions,
    FitOptions,
    ImportOptions,
    MergeOptions,
    ModelName,
    PreviewOptions,
    ScoringJobOptions,
    TableChoiceOptions,
    as_plain,
    in_path,
)
from pca_client.replies import Choice, Decomposition, ExplainedVariance, ModelEntry, Preview, read

_LARGEST_PAGE = 1000


class Client:
    """A pca-service at `url`. Threads may share a client, and it can be pickled, key and all.

    `api_key` is by default the environment's PCA_API_KEY. `timeout` is the most seconds that the service may be silent.
    A 503 or a lost connection is tried again up to `retries` times. Other `settings`, such as `verify` and `headers`,
    go to `httpx.Client`.
    """

    def __init__(
        self, url: str, api_key: str | None = None, *, timeout: float | None = 600, retries: int = 5, **settings: Any
    ) -> None:
        self._connection = Connection(url, api_key, timeout, retries, **settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the open sockets. The client and its models can still be used, and then open new ones."""
        self._connection.close()

    def fit(self, data: Any, **options: Unpack[FitOptions]) -> Model:
        """Fit a model to an array, a frame, a sparse matrix, a list of rows or a file, and store it."""
        if "return_scores" in options:
            raise InvalidOption("The client takes no return_scores. Use model.transform(data).")
        return self._made(self._connection.create("/fit", options, rows_of(data, options).body()))

    def merge(self, models: Iterable[ModelName], **options: Unpack[MergeOptions]) -> Model:
        """Make the model of all these models' rows."""
        return self._made(self._connection.create("/merge", options, as_json(as_plain({"model_ids": models}))))

    def import_sklearn(self, pipeline: Any, **options: Unpack[ImportOptions]) -> Model:
        """Store a fitted `PCA`, alone or in a `Pipeline` after a `StandardScaler`. Only its arrays are sent."""
        from pca_client.conversion import arrays_of

        return self._made(self._post_arrays(arrays_of(pipeline), options))

    def import_arrays(
        self,
        components: ArrayLike,
        eigenvalues: ArrayLike,
        *,
        total_variance: float,
        n_samples: int,
        mean: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        **options: Unpack[ArrayOptions],
    ) -> Model:
        """Store the model whose scores are `(rows - mean) / scale @ components.T`."""
        arrays = {"components": components, "eigenvalues": eigenvalues, "mean": mean, "scale": scale}
        numbers = {name: np.asarray(array, np.float64) for name, array in arrays.items() if array is not None}
        return self._made(
            self._post_arrays(numbers, {**options, "total_variance": total_variance, "n_samples": n_samples})
        )

    def load(self, path: str | os.PathLike[str], model_id: str, *, tags: Iterable[str] | None = None) -> Model:
        """Store a file that `Model.save` wrote. `tags` replace the file's own."""
        place, body = f"/models/{in_path(model_id)}/file", Body(ANY_FILE, [Path(path).expanduser()])
        return Model(self._connection, self._connection.send("PUT", place, {"tags": tags}, body, creates=True).json())

    def model(self, name: ModelName) -> Model:
        """The model with this id, or the one that this alias names now."""
        return Model(self._connection, self._connection.get(f"/models/{in_path(name)}"))

    def models(self, *, tags: Iterable[str] | None = None) -> list[ModelEntry]:
        """Every model, or those that have all these tags, in order of id."""
        return [read(ModelEntry, entry) for entry in self._listing("models", {"tags": tags})]

    def delete(self, name: ModelName) -> None:
        """Delete a model, even one that is too damaged to open."""
        self._connection.send("DELETE", f"/models/{in_path(name)}")

    def set_alias(self, alias: str, model: ModelName, *, force: bool = False) -> None:
        """Create an alias, or move it. Moving it to a model that takes or gives other columns needs `force`."""
        self._connection.send_json("PUT", f"/aliases/{in_path(alias)}", {"model_id": model, "force": force})

    def aliases(self) -> dict[str, str]:
        """Each alias, and the id of its model."""
        return {alias["name"]: alias["model_id"] for alias in self._connection.get("/aliases")["aliases"]}

    def delete_alias(self, alias: str) -> None:
        self._connection.send("DELETE", f"/aliases/{in_path(alias)}")

    def decompose(self, data: Any, **options: Unpack[DecompositionOptions]) -> Decomposition:
        """Fit a table, and return the arrays. Nothing is stored."""
        return read(Decomposition, self._post_table("/components", data, options))

    def preview(self, data: Any, **options: Unpack[PreviewOptions]) -> Preview:
        """What `fit` would make of a table, with the report of its rows. Nothing is stored."""
        body = rows_of(data, options, with_index=True).body()
        return read(Preview, self._connection.send("POST", "/preview", options, body).json())

    def explained_variance(
        self, data: Any = None, *, eigenvalues: ArrayLike | None = None, **options: Unpack[AnalysisOptions]
    ) -> ExplainedVariance:
        """The spectrum of a table, or of bare eigenvalues. Nothing is stored."""
        return read(ExplainedVariance, self._analyse("/explained-variance", data, eigenvalues, options))

    def choose_k(
        self, data: Any = None, *, eigenvalues: ArrayLike | None = None, **options: Unpack[TableChoiceOptions]
    ) -> Choice:
        """How many components to keep of a table, or of bare eigenvalues. Nothing is stored."""
        return read(Choice, self._analyse("/choose-k", data, eigenvalues, options))

    @overload
    def submit(self, source: str, *, operation: Literal["fit"] = ..., **options: Unpack[FitOptions]) -> Job: ...
    @overload
    def submit(
        self,
        source: str,
        *,
        operation: Literal["transform", "predict", "outliers"],
        model_id: ModelName,
        destination: str,
        **options: Unpack[ScoringJobOptions],
    ) -> Job: ...
    def submit(self, source: str, **options: Any) -> Job:
        """Start fitting or scoring a file, folder or glob under the service's data root."""
        return Job(self._connection, self._connection.create("/jobs", options, as_json({"source": source})))

    def job(self, job_id: str) -> Job:
        return Job(self._connection, self._connection.get(f"/jobs/{in_path(job_id)}"))

    def jobs(self) -> list[Job]:
        """Every job that the service has a record of, newest first."""
        return [Job(self._connection, record) for record in self._listing("jobs", {})]

    def ready(self) -> bool:
        """Whether the service answers now, and can use its registry."""
        try:
            self._connection.send("GET", "/ready", retry=False)
        except (ConnectionFailed, Unavailable):
            return False
        return True

    def _made(self, summary: dict[str, Any]) -> Model:
        model = Model(self._connection, summary)
        for warning in model.warnings:
            warnings.warn(f"{warning.code}: {warning.detail}", PcaWarning, stacklevel=3)
        return model

    def _post_table(self, path: str, data: Any, options: Mapping[str, Any]) -> Any:
        return self._connection.send("POST", path, options, rows_of(data, options).body()).json()

    def _post_arrays(self, arrays: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        np.savez(file := io.BytesIO(), **arrays)
        return self._connection.create("/models", options, Body(NPZ, [file.getvalue()]))

    def _analyse(self, path: str, data: Any, eigenvalues: ArrayLike | None, options: Mapping[str, Any]) -> Any:
        options = {**options, "eigenvalues": eigenvalues}
        if data is None:
            return self._connection.send_json("POST", path, options)
        return self._post_table(path, data, options)

    def _listing(self, name: str, options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        query = as_plain(options) | {"limit": _LARGEST_PAGE}
        while True:
            page = self._connection.get(f"/{name}", query)
            yield from page[name]
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]
