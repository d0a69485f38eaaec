"""Schemathesis's hooks. A schema cannot say what a Parquet file is, nor which columns a model has, and without that
nearly every case would be refused before any mathematics had run."""

import io
import random
import secrets

import numpy as np
import pandas as pd
import pyarrow as pa
import schemathesis
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pca_service.schemas.table_options import ColumnOptions
from tests.reference import DATA

MODELS = {
    "longley": {"target": "Employed", "whiten": True},  # nearly collinear
    "airquality": {"target": "Temp", "missing": "mean", "scaling": "range"},  # with gaps
    "gasoline": {"target": "octane", "scaling": "none"},  # more features than rows
    "decathlon": {"target": "Points", "n_components": 3},
}
TABLES = {name: pd.read_csv(DATA / f"{name}.csv", index_col=0).select_dtypes("number") for name in MODELS}
TABLES["gasoline"] = TABLES["gasoline"].iloc[:, ::5].reset_index()

# Options that name something, or describe a file, are right only by chance.
_NAMING = {*ColumnOptions.model_fields, "model_id", "base_model", "align_to", "color_by", "eigenvalues"}
_JSON_TABLE = {"data", "columns", "index"}
_REAL_SHARE, _REAL_REPORT_SHARE = 0.75, 0.1  # a report takes a hundred times as long
_origins = {}
"""The model whose rows each generated file holds."""


def write_npy(frame, file):
    np.save(file, frame.to_numpy())


def write_arrow_stream(frame, file):
    table = pa.table(frame)
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write(table)


WRITERS = {
    "text/csv": lambda frame, file: frame.to_csv(file, index=False),
    "text/tab-separated-values": lambda frame, file: frame.to_csv(file, sep="\t"),
    "application/x-ndjson": lambda frame, file: frame.to_json(file, orient="records", lines=True),
    "application/x-npy": write_npy,
    "application/vnd.apache.arrow.stream": write_arrow_stream,
    "application/vnd.apache.arrow.file": pd.DataFrame.to_feather,
    "application/vnd.apache.parquet": pd.DataFrame.to_parquet,
}


def some_rows(name, dice):
    """Now and then in very different units."""
    rows = TABLES[name].sample(dice.randint(2, len(TABLES[name])), random_state=dice.getrandbits(32))
    return rows.reset_index(drop=True) * dice.choice([1, 1, 1e-9, 1e9])


@st.composite
def files(draw, *writers):
    if name := draw(st.sampled_from([*MODELS, None, None])):
        frame = some_rows(name, random.Random(draw(st.integers())))
    else:
        shape = st.tuples(st.integers(0, 12), st.integers(2, 4))
        cells = draw(st.sampled_from([st.floats(-1000, 1000), st.floats()]))
        matrix = draw(arrays(float, shape, elements=cells, fill=st.nothing()))
        frame = pd.DataFrame(matrix, columns=["height", "weight", "age", "pulse"][: matrix.shape[1]])
    draw(st.sampled_from(writers))(frame, file := io.BytesIO())
    _origins[file.getvalue()] = name
    return file.getvalue()


for media_type, writer in WRITERS.items():
    schemathesis.openapi.media_type(media_type, files(writer))
schemathesis.openapi.media_type("application/octet-stream", files(*WRITERS.values()))


@schemathesis.hook
def map_case(context, case):
    """Point most valid cases at a real model, with rows of its own table. Their other options stay as generated."""
    dice = random.Random(repr((case.path_parameters, case.query, case.body)))
    share = _REAL_REPORT_SHARE if case.path in ("/report", "/preview") else _REAL_SHARE
    if case.meta.generation.mode.is_positive and "Idempotency-Key" in (case.headers or {}):
        case.headers["Idempotency-Key"] = secrets.token_hex(8)  # a key that comes again with another case is refused
    if not case.meta.generation.mode.is_positive or dice.random() > share:
        return case
    name, operation = dice.choice(list(MODELS)), case.operation.definition.raw
    if case.method.upper() == "GET":
        if "{model_id}" in case.path:
            case.path_parameters, case.query = {"model_id": name}, _plausible(case.query)
        elif "spectra" in operation["tags"]:
            case.query = _plausible(case.query) | {"model_id": name}
    elif "multipart/form-data" in operation.get("requestBody", {}).get("content", ()):
        if isinstance(case.body, bytes) and (origin := _origins.get(case.body)):
            case.query = _plausible(case.query) | _naming(case.path, origin, dice)
        elif case.media_type == "application/json" and isinstance(case.body, dict):
            rows = some_rows(name, dice)
            if case.path == "/inverse-transform":
                rows = rows.dropna().iloc[:, : dice.randint(1, 5)]
            table = {"columns": list(rows), "data": rows.astype(object).where(rows.notna(), None).to_numpy().tolist()}
            case.query, case.body = {}, _plausible(case.body) | _naming(case.path, name, dice) | table
    return case


def _plausible(options):
    kept = {name: value for name, value in (options or {}).items() if name not in _NAMING | _JSON_TABLE}
    if str(kept.get("n_components")).isdigit():
        kept["n_components"] = 1 + int(kept["n_components"]) % 5
        kept.pop("variance", None)
    return kept


def _naming(path, name, dice):
    if path in ("/fit", "/preview", "/components", "/choose-k", "/explained-variance"):
        return dice.choice([{}, {"target": MODELS[name]["target"]}])
    return {"model_id": name}
