"""Fitted scikit-learn objects to plain arrays, and back. Whatever would score differently is refused."""

import re
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from pca_client.errors import NotConvertible
from pca_client.replies import Array, Decomposition, Summary

# PCA subtracts its mean after the product, which costs as many digits as the mean has over the scores.
_LARGEST_LATE_MEAN = 1e4
_is_number = re.compile(r"[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?").fullmatch
_LOGARITHMS = {"log": (np.log, np.exp), "log1p": (np.log1p, np.expm1)}


def arrays_of(estimator: Any) -> dict[str, Any]:
    """What `POST /models` takes, for a `PCA` alone or after a `StandardScaler`."""
    steps = _steps(estimator)
    # A subclass may transform in its own way.
    if [type(step) for step in steps] not in ([PCA], [StandardScaler, PCA]):
        found = ", then ".join(type(step).__name__ for step in steps) or "no steps"
        raise NotConvertible(
            f"Only a PCA, alone or after a StandardScaler, can be imported; got {found}. "
            "If a pipeline goes on after its PCA, give a slice such as pipeline[:-1]."
        )
    for step in steps:
        check_is_fitted(step)
    pca, scaler = steps[-1], steps[0] if len(steps) > 1 else None
    if not pca.n_components_:
        raise NotConvertible("The PCA has no components.")
    if pca.whiten:
        _require_true_whitening(pca.explained_variance_)
    scale = np.asarray(scaler.scale_ if scaler and scaler.with_std else np.ones(pca.n_features_in_), np.float64)
    shift = scaler.mean_ if scaler and scaler.with_mean else 0
    eigenvalues = pca.explained_variance_.astype(np.float64)
    arrays = {
        "mean": shift + pca.mean_ * scale,
        "scale": scale,
        "components": pca.components_,
        "eigenvalues": eigenvalues,
        "total_variance": eigenvalues[0] / pca.explained_variance_ratio_[0],
        "n_samples": pca.n_samples_,
        "whiten": bool(pca.whiten),
    }
    if hasattr(steps[0], "feature_names_in_"):
        arrays["features"] = steps[0].feature_names_in_.astype(str)
    return arrays


def pipeline_of(model: Summary, parts: Decomposition) -> Pipeline:
    """The model's `preprocess` steps, a `StandardScaler` if one is needed, and a `PCA`, all fitted."""
    if model.whiten:
        _require_true_whitening(parts.eigenvalues)
    if codes := list(filter(_is_number, model.na_values)):
        raise NotConvertible(
            f"The model takes {codes[0]} for a missing value, and scikit-learn would score it as a measurement. "
            "model.onnx() holds the whole transform."
        )
    steps = list(map(_preprocessor, model.preprocess))
    scaled_mean = parts.mean / parts.scale
    # Centring in the PCA lets sparse rows through. Rows with large means are not sparse, and need their digits.
    late_mean = np.abs(parts.components[: model.rank]) @ np.abs(scaled_mean) / np.sqrt(parts.eigenvalues[: model.rank])
    centres_first = bool(late_mean.max() > _LARGEST_LATE_MEAN)
    scales = bool((parts.scale != 1).any())
    if scales or centres_first:
        scaler = StandardScaler(with_mean=centres_first, with_std=scales)
        scaler.mean_, scaler.n_samples_seen_ = parts.mean.copy(), parts.n_samples
        scaler.scale_, scaler.var_ = (parts.scale.copy(), parts.scale**2) if scales else (None, None)
        steps.append(scaler)
    pca = PCA(len(parts.components), whiten=model.whiten)
    set_pca_attributes(pca, parts, model.ddof)
    pca.mean_ = np.zeros_like(scaled_mean) if centres_first else scaled_mean
    steps.append(pca)
    for step in steps:
        step.n_features_in_ = model.n_features
    if model.named:
        steps[0].feature_names_in_ = np.array(model.features, object)
    return make_pipeline(*steps)


def set_pca_attributes(estimator: Any, parts: Decomposition, ddof: int) -> None:
    """Those of a fitted `PCA`, but for its mean."""
    count, width = parts.components.shape
    left_out = min(parts.n_samples, width) - count
    residual = max(parts.total_variance - parts.eigenvalues.sum(), 0)
    estimator.components_, estimator.n_components_, estimator.n_samples_ = parts.components, count, parts.n_samples
    estimator.explained_variance_ = parts.eigenvalues.copy()
    estimator.explained_variance_ratio_ = parts.eigenvalues / parts.total_variance
    estimator.singular_values_ = np.sqrt(parts.eigenvalues * (parts.n_samples - ddof))
    estimator.noise_variance_ = residual / left_out if left_out > 0 else 0.0


def _steps(estimator: Any) -> list[Any]:
    if type(estimator) is Pipeline:
        return [step for _, inner in estimator.steps for step in _steps(inner)]
    return [] if estimator is None or (isinstance(estimator, str) and estimator == "passthrough") else [estimator]


def _preprocessor(name: str) -> Any:
    if name == "l2":
        return Normalizer()
    if name in _LOGARITHMS:
        settings = {"validate": True, "accept_sparse": name == "log1p", "feature_names_out": "one-to-one"}
        return FunctionTransformer(*_LOGARITHMS[name], **settings)
    raise NotConvertible(f"scikit-learn has no step like preprocess={name}. model.onnx() holds the whole transform.")


def _require_true_whitening(eigenvalues: Array) -> None:
    """scikit-learn never divides by less than machine epsilon, whatever the units."""
    epsilon = np.finfo(eigenvalues.dtype).eps
    if ((eigenvalues < epsilon**2) & (eigenvalues > epsilon * eigenvalues[0])).any():
        raise NotConvertible(
            f"scikit-learn does not whiten a component whose standard deviation is under {epsilon:.0e}, and the "
            "service does. Refit in larger units."
        )
