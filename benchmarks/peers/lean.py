"""FastAPI + NumPy + orjson: what a careful engineer would write for one known model. It checks nothing."""

import gc
import io
import os
import uuid
from functools import cache
from pathlib import Path

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

from benchmarks.peers.durable import write_durably

gc.freeze()
app = FastAPI()


@app.get("/health")
async def health() -> dict:
    return {"status": "ok"}


@app.post("/transform/json")
async def transform_json(request: Request) -> Response:
    sent = orjson.loads(await request.body())
    return as_json({"scores": scores(sent["model_id"], np.array(sent["data"]))})


@app.post("/transform/npy")
async def transform_npy(model_id: str, request: Request) -> Response:
    np.save(file := io.BytesIO(), scores(model_id, np.load(io.BytesIO(await request.body()))))
    return Response(file.getvalue())


@app.post("/fit/json")
async def fit_json(request: Request) -> Response:
    sent = orjson.loads(await request.body())
    return fit(np.array(sent["data"]), sent["n_components"])


@app.post("/fit/npy")
async def fit_npy(n_components: int, request: Request) -> Response:
    return fit(np.load(io.BytesIO(await request.body())), n_components)


def scores(model_id: str, rows: np.ndarray) -> np.ndarray:
    weights, offset = load(model_id)
    return rows @ weights - offset


def fit(rows: np.ndarray, k: int) -> Response:
    mean = rows.mean(axis=0)
    rows -= mean
    products = rows.T @ rows / len(rows)
    scale = np.sqrt(products.diagonal())
    values, vectors = np.linalg.eigh(products / np.outer(scale, scale))
    weights, model_id = vectors[:, : -k - 1 : -1] / scale[:, None], uuid.uuid4().hex
    write_durably(path(model_id), lambda file: np.savez(file, weights=weights, offset=mean @ weights))
    return as_json({"model_id": model_id, "explained_variance_ratio": values[: -k - 1 : -1] / values.sum()})


def as_json(content: dict) -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


def path(model_id: str) -> Path:
    return Path(os.environ["MODELS"], f"{model_id}.npz")


@cache
def load(model_id: str) -> tuple[np.ndarray, np.ndarray]:
    with np.load(path(model_id)) as arrays:
        return np.ascontiguousarray(arrays["weights"]), arrays["offset"]
