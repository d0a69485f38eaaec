"""The scikit-learn model that every peer serves, and its durable storage."""

import os
import uuid
from functools import cache
from pathlib import Path

import joblib
import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.peers.durable import write_durably


def fit(rows: np.ndarray, n_components: int, solver: str = "auto") -> Pipeline:
    return make_pipeline(StandardScaler(), PCA(n_components, svd_solver=solver, random_state=0)).fit(rows)


def store(pipeline: Pipeline, folder: Path, model_id: str) -> None:
    write_durably(folder / f"{model_id}.joblib", lambda file: joblib.dump(pipeline, file))


def fit_and_store(rows: np.ndarray, n_components: int) -> dict[str, object]:
    pipeline, model_id = fit(rows, n_components), uuid.uuid4().hex
    store(pipeline, Path(os.environ["MODELS"]), model_id)
    return {"model_id": model_id, "explained_variance_ratio": pipeline[-1].explained_variance_ratio_.tolist()}


@cache
def load(model_id: str) -> Pipeline:
    return joblib.load(Path(os.environ["MODELS"], f"{model_id}.joblib"))
