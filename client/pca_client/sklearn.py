"""A scikit-learn transformer that is fitted by the service. It needs scikit-learn 1.6 or later."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pca_client.client import Client
from pca_client.conversion import set_pca_attributes
from pca_client.errors import InvalidOption
from pca_client.options import DecompositionOptions
from pca_client.replies import Array, Decomposition
from pca_client.results import as_table

_FLOATS = [np.float64, np.float32]


class RemotePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Stands wherever `sklearn.decomposition.PCA` does, and by default gives the same scores.

    The service fits it and stores nothing, unless there is a `model_id`. The estimator keeps the arrays and scores
    rows itself, so a fitted one, or its pickle, never needs the service again.

    Parameters
    ----------
    url : str
        The service's address.
    n_components : int, float or None
        A count, or a fraction of the variance. None keeps as many as there are rows or features.
    whiten, scaling, center, ddof, robust
        As at the service's `/fit`, except that by default the features are not scaled.
    model_id : str or None
        Also store the model, under this id. A fit never replaces a stored model, so the id must be free.
    api_key : str or None
        By default, the environment's PCA_API_KEY. One that is given here is hidden in print, but is in pickles.

    Attributes
    ----------
    Those of `PCA`, and `scale_`, by which each centred feature is divided.
    """

    def __init__(
        self,
        url: str = "http://localhost:8000",
        n_components: float | None = None,
        *,
        whiten: bool = False,
        scaling: Literal["none", "standard", "range", "pareto"] = "none",
        center: bool = True,
        ddof: int = 1,
        robust: bool = False,
        model_id: str | None = None,
        api_key: str | None = None,
    ) -> None:
        self.url = url
        self.n_components = n_components
        self.whiten = whiten
        self.scaling = scaling
        self.center = center
        self.ddof = ddof
        self.robust = robust
        self.model_id = model_id
        self.api_key = api_key

    @property
    def api_key(self) -> str | None:
        return self._api_key

    @api_key.setter
    def api_key(self, key: str | None) -> None:
        self._api_key = _Secret(key) if type(key) is str else key

    def fit(self, X: Any, y: object = None) -> Self:
        rows = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, ensure_min_samples=2)
        options, most = self._options(), min(rows.shape)
        count = most if self.n_components is None else options.get("n_components")
        # npy is quickest, but has no names. A stored model matches rows by them, and when scaling, the service
        # takes a nameless column in tiny units for a vector's rounding.
        if hasattr(self, "feature_names_in_") and (self.model_id is not None or self.scaling != "none"):
            options["features"] = self.feature_names_in_
            rows = as_table(X, rows, self.feature_names_in_, None)
        try:
            parts = self._decompose(rows, options)
        except InvalidOption:
            # PCA takes a count above the rank. Any other fault is refused again.
            if not 1 < (options.pop("n_components", None) or 0) <= most:
                raise
            parts = self._decompose(rows, options)
        parts = _with_count(parts, count) if count else parts
        set_pca_attributes(self, parts, self.ddof)
        self.mean_, self.scale_ = parts.mean, parts.scale
        self._score_scale = np.where(self.whiten & (parts.eigenvalues > 0), np.sqrt(parts.eigenvalues), 1)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        rows = validate_data(self, X, accept_sparse=("csr", "csc"), dtype=_FLOATS, reset=False)
        weights = (self.components_ / self.scale_).T / self._score_scale
        scores = rows @ weights - self.mean_ @ weights if issparse(rows) else (rows - self.mean_) @ weights
        return scores.astype(rows.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Array:
        check_is_fitted(self)
        scores = check_array(X, dtype=_FLOATS)
        if scores.shape[1] != self.n_components_:
            raise ValueError(f"X has {scores.shape[1]} columns, but there are {self.n_components_} components.")
        rows: Array = (scores * self._score_scale) @ (self.components_ * self.scale_) + self.mean_
        return rows.astype(scores.dtype, copy=False)

    def _decompose(self, rows: Any, options: DecompositionOptions) -> Decomposition:
        with Client(self.url, self.api_key) as client:
            if self.model_id is None:
                return client.decompose(rows, **options)
            return client.fit(rows, model_id=self.model_id, **options).decomposition()

    def _options(self) -> DecompositionOptions:
        options = DecompositionOptions(
            whiten=self.whiten, scaling=self.scaling, center=self.center, ddof=self.ddof, robust=self.robust
        )
        k: object = self.n_components
        if isinstance(k, Integral):
            options["n_components"] = int(k)
        elif isinstance(k, Real) and 0 < float(k) < 1:
            options["variance"] = float(k)
        elif k is not None:
            raise InvalidOption(f"n_components is a whole number, a fraction between 0 and 1, or None; got {k!r}.")
        return options

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _with_count(parts: Decomposition, count: int) -> Decomposition:
    """Past the rank no component has variance, so any that are orthonormal will do."""
    rank = len(parts.components)
    if count <= rank:
        return replace(parts, components=parts.components[:count], eigenvalues=parts.eigenvalues[:count])
    basis = np.linalg.qr(np.pad(parts.components, ((0, count - rank), (0, 0))).T).Q
    components = np.vstack([parts.components, basis.T[rank:]])
    return replace(parts, components=components, eigenvalues=np.pad(parts.eigenvalues, (0, count - rank)))


class _Secret(str):
    """scikit-learn prints an estimator's parameters in notebooks, logs and errors."""

    def __repr__(self) -> str:
        return "'***'"
