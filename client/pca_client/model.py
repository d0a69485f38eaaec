"""A stored model: its summary, and everything that the service can do with it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, Unpack, overload

import numpy as np

from pca_client.connection import Connection
from pca_client.files import rows_of
from pca_client.options import (
    KOptions,
    ModelChoiceOptions,
    OnnxOptions,
    OutlierOptions,
    ReportOptions,
    RowOptions,
    TableOptions,
    TransformOptions,
)
from pca_client.replies import Array, Choice, Decomposition, Loadings, Outliers, Regression, Summary, read
from pca_client.results import as_column, as_table
from pca_client.scoring import Scoring


class _Frame(Protocol):
    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


Frame = TypeVar("Frame", bound=_Frame)


class Model(Summary):
    """`Client.fit` and `Client.model` make these. One stays the same model, even if an alias that led to it moves."""

    def __init__(self, connection: Connection, summary: dict[str, Any]) -> None:
        vars(self).update(vars(read(Summary, summary)))
        self._connection, self._path = connection, f"/models/{self.model_id}"

    def __repr__(self) -> str:
        return (
            f"<Model {self.model_id}: {self.n_components} of {max(self.rank, self.n_components)} components, "
            f"from {self.n_samples:,} rows of {self.n_features:,} features>"
        )

    @overload
    def transform(self, data: Frame, **options: Unpack[TransformOptions]) -> Frame: ...
    @overload
    def transform(self, data: Any, **options: Unpack[TransformOptions]) -> Array: ...
    def transform(self, data: Any, **options: Unpack[TransformOptions]) -> Any:
        """The rows' scores. In a frame, the columns are PC1, PC2 and so on."""
        width = self.n_components if options.get("variance") is None else self.rank
        if isinstance(k := options.get("n_components"), int):
            width = min(k, self.rank)
        scores, index = self._scoring("/transform", data, options).matrix("scores", width)
        return as_table(data, scores, (f"PC{number + 1}" for number in range(scores.shape[1])), index)

    @overload
    def inverse_transform(self, scores: Frame, **options: Unpack[TableOptions]) -> Frame: ...
    @overload
    def inverse_transform(self, scores: Any, **options: Unpack[TableOptions]) -> Array: ...
    def inverse_transform(self, scores: Any, **options: Unpack[TableOptions]) -> Any:
        """Rows in the original units, from as many components as `scores` has columns."""
        rows, index = self._scoring("/inverse-transform", scores, options).matrix("data", self.n_features)
        return as_table(scores, rows, self.features, index)

    def predict(self, data: Any, **options: Unpack[RowOptions]) -> Any:
        """The `target` of each row, by principal component regression: an array, or a frame's kind of column."""
        predictions, index = self._scoring("/predict", data, options).matrix("predictions", 1)
        return as_column(data, predictions[:, 0], str(self.target), index)

    def outliers(self, data: Any, **options: Unpack[OutlierOptions]) -> Outliers:
        """Which rows are unlike those that were fitted, and which features are responsible."""
        return self._scoring("/outliers", data, options).outliers()

    def choose_k(self, data: Any = None, **options: Unpack[ModelChoiceOptions]) -> Choice:
        """How many components to keep. Only `method="recall"` takes rows."""
        query = {**options, "model_id": self.model_id}
        if data is None:
            return read(Choice, self._connection.get("/choose-k", query))
        return read(Choice, self._connection.send("POST", "/choose-k", query, rows_of(data, options).body()).json())

    def components(self, **options: Unpack[KOptions]) -> Array:
        """The unit eigenvectors, as (k, features)."""
        return np.array(self._connection.get(f"{self._path}/components", options)["components"], np.float64)

    def decomposition(self, **options: Unpack[KOptions]) -> Decomposition:
        """The first k components, with all that it takes to score rows without the service."""
        components = self.components(**options)
        # An import may have components past its rank, which have no variance.
        eigenvalues = np.pad(self.eigenvalues, (0, len(components)))[: len(components)]
        return Decomposition(
            self.features, self.n_samples, self.mean, self.scale, components, eigenvalues, self.total_variance
        )

    def covariance(self) -> Array:
        """The features' covariance matrix, in their original units."""
        return self._matrix("covariance")

    def correlation(self) -> Array:
        return self._matrix("correlation")

    def loadings(self, *, rotation: Literal["none", "varimax"] = "none", **options: Unpack[KOptions]) -> Loadings:
        """What the components mean in terms of the features."""
        return read(Loadings, self._connection.get(f"{self._path}/loadings", {**options, "rotation": rotation}))

    def regression(self, **options: Unpack[KOptions]) -> Regression:
        """The coefficients behind `predict`, in the original units."""
        return read(Regression, self._connection.get(f"{self._path}/regression", options))

    def scree(self, format: Literal["svg", "png"] = "svg", **options: Unpack[KOptions]) -> bytes:
        """The scree plot."""
        return self._download(f"scree.{format}", options)

    def report(self, data: Any = None, **options: Unpack[ReportOptions]) -> str:
        """A self-contained HTML page. With rows, it has a biplot and an outlier chart of them."""
        if data is None:
            return self._download("report", options).decode()
        body, query = rows_of(data, options, with_index=True).body(), {**options, "model_id": self.model_id}
        return self._connection.send("POST", "/report", query, body, accept="text/html").text

    def onnx(self, **options: Unpack[OnnxOptions]) -> bytes:
        """The whole transform as a graph, from the input `rows` to the output `scores`."""
        return self._download("onnx", options)

    def to_sklearn(self, **options: Unpack[KOptions]) -> Any:
        """A fitted `Pipeline` of scikit-learn's own classes that gives the same scores. Its last step is a `PCA`."""
        from pca_client.conversion import pipeline_of

        return pipeline_of(self, self.decomposition(**options))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's file, which `Client.load` takes to any service."""
        Path(path).expanduser().write_bytes(self._download("file", {}))

    def delete(self) -> None:
        self._connection.send("DELETE", self._path)

    def _scoring(self, path: str, data: Any, options: Mapping[str, Any]) -> Scoring:
        return Scoring(self._connection, path, data, {**options, "model_id": self.model_id})

    def _matrix(self, kind: str) -> Array:
        return np.array(self._connection.get(f"{self._path}/covariance", {"kind": kind})["matrix"], np.float64)

    def _download(self, name: str, options: Mapping[str, Any]) -> bytes:
        return self._connection.send("GET", f"{self._path}/{name}", options, accept="*/*").content
