"""FastAPI + scikit-learn. Routes are async, since a hop to a thread would only slow these benchmarks."""

import gc
import io
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from benchmarks.peers.pipelines import fit_and_store, load

gc.freeze()  # or the collections that parsing sets off would also walk every imported object
app = FastAPI()
Row = TypeVar("Row")


class Table(BaseModel, Generic[Row]):
    data: list[Row]
    model_id: str = ""
    n_components: int = 2


class Scores(BaseModel):
    scores: list[list[float]]


def scores(model_id: str, rows: np.ndarray) -> Scores:
    return Scores.model_construct(scores=load(model_id).transform(rows).tolist())


@app.get("/health")
async def health() -> dict:
    return {"status": "ok"}


@app.post("/transform/json")
async def transform_matrix(table: Table[list[float]]) -> Scores:
    return scores(table.model_id, np.array(table.data))


@app.post("/fit/json")
async def fit_matrix(table: Table[list[float]]) -> dict:
    return fit_and_store(np.array(table.data), table.n_components)


@app.post("/transform/nullable")
async def transform_nullable(table: Table[list[float | None]]) -> Scores:
    return scores(table.model_id, filled(np.array(table.data, dtype=float), load(table.model_id)[0].mean_))


@app.post("/fit/nullable")
async def fit_nullable(table: Table[list[float | None]]) -> dict:
    return fit_and_store(filled(np.array(table.data, dtype=float)), table.n_components)


@app.post("/transform/records")
async def transform_records(table: Table[dict[str, float]]) -> Scores:
    return scores(table.model_id, from_records(table.data))


@app.post("/fit/records")
async def fit_records(table: Table[dict[str, float]]) -> dict:
    return fit_and_store(from_records(table.data), table.n_components)


@app.post("/transform/csv")
async def transform_csv(model_id: str, request: Request) -> Scores:
    return scores(model_id, read_file("csv", await request.body()))


@app.post("/transform/gappy")
async def transform_gappy_csv(model_id: str, request: Request) -> Scores:
    return scores(model_id, filled(read_file("csv", await request.body()), load(model_id)[0].mean_))


@app.post("/fit/gappy")
async def fit_gappy_csv(n_components: int, request: Request) -> dict:
    return fit_and_store(filled(read_file("csv", await request.body())), n_components)


@app.post("/transform/labelled")
async def transform_labelled_parquet(model_id: str, request: Request) -> Response:
    table = pq.read_table(pa.BufferReader(await request.body()))
    found = load(model_id).transform(table.remove_column(0).to_pandas().to_numpy())
    return Response(write_file("parquet", found, index=table.column(0)))


@app.post("/transform/{form}")
async def transform_binary(form: str, model_id: str, request: Request) -> Response:
    return Response(write_file(form, load(model_id).transform(read_file(form, await request.body()))))


@app.post("/fit/{form}")
async def fit_file(form: str, n_components: int, request: Request) -> dict:
    return fit_and_store(read_file(form, await request.body()), n_components)


def filled(rows: np.ndarray, means: np.ndarray | None = None) -> np.ndarray:
    return np.where(np.isnan(rows), np.nanmean(rows, axis=0) if means is None else means, rows)


def from_records(records: list[dict[str, float]]) -> np.ndarray:
    return pd.DataFrame(records).to_numpy()


def read_file(form: str, body: bytes) -> np.ndarray:
    if form == "npy":
        return np.load(io.BytesIO(body))
    if form == "csv":
        return pd.read_csv(io.BytesIO(body)).select_dtypes("number").to_numpy()
    table = pa.ipc.open_stream(body).read_all() if form == "arrow" else pq.read_table(pa.BufferReader(body))
    return (table.remove_column(0) if form == "labelled" else table).to_pandas().to_numpy()


def write_file(form: str, matrix: np.ndarray, **labels: pa.ChunkedArray) -> bytes:
    buffer = io.BytesIO()
    if form == "npy":
        np.save(buffer, matrix)
    else:
        table = pa.table(labels | {f"PC{index + 1}": column for index, column in enumerate(matrix.T)})
        with (pa.ipc.new_stream if form == "arrow" else pq.ParquetWriter)(buffer, table.schema) as writer:
            writer.write_table(table)
    return buffer.getvalue()
