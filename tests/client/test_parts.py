"""Rows that the service will not take whole give the same results, and the same errors, in parts."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from pca_client import Client, errors
from tests import files

COUNT = 900


@pytest.fixture
def many(rng):
    values = rng.standard_t(3, size=(COUNT, 3))
    return pd.DataFrame(values, [f"row {number}" for number in range(COUNT)], list("abc"))


@pytest.fixture
def models(pca, strict, many):
    """The same model on a service that takes the rows whole, and on one that does not."""
    return pca.fit(many), strict.fit(many)


def awkward_csv(frame):
    notes = ['two\nlines "quoted"', "plain"] * (len(frame) // 2)
    return b"# a title\n" + frame.assign(note=notes).to_csv(sep=";", decimal=",").encode()


FILES = {
    "a.csv": awkward_csv,
    "a.csv.gz": lambda frame: gzip.compress(frame.to_csv().encode()),
    "bare.tsv": lambda frame: frame.to_csv(sep="\t", header=False, index=False).encode().rstrip(),
    "a.jsonl": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "a.parquet": lambda frame: frame.to_parquet(),
    "a.arrow": lambda frame: pl.from_pandas(frame).write_ipc(None).getvalue(),
    "a.npy": lambda frame: files.npy(frame.to_numpy()),
    "a.npz": lambda frame: files.npz(scipy.sparse.csc_array(frame.to_numpy())),
}
IN_MEMORY = {
    "pandas": lambda frame: frame.iloc[:, ::-1],
    "polars": pl.from_pandas,
    "array": pd.DataFrame.to_numpy,
    "sparse": lambda frame: scipy.sparse.csc_array(frame.to_numpy()),
    "records": lambda frame: frame.to_dict("records"),
}


def as_kind(kind, frame, folder):
    if kind in IN_MEMORY:
        return IN_MEMORY[kind](frame)
    (folder / kind).write_bytes(FILES[kind](frame))
    return folder / kind


@pytest.mark.parametrize("kind", [*IN_MEMORY, *FILES])
def test_parts_equal_the_whole(models, many, tmp_path, kind):
    many.iloc[[3, 700], 1] = np.nan
    data = as_kind(kind, many, tmp_path)
    whole, parts = (model.transform(data, missing="mean") for model in models)
    assert (type(parts), parts.shape) == (type(whole), (COUNT, 3))
    assert_allclose(parts, whole, atol=1e-12)

    whole, parts = (model.outliers(data, missing="mean", n_components=2, confidence=0.9) for model in models)
    assert_allclose(parts.t2, whole.t2, atol=1e-12)
    assert parts.causes == whole.causes
    assert list(parts.causes) == np.flatnonzero(whole.is_outlier).tolist() != []
    assert parts.imputed_rows == [3, 700]
    assert np.array_equal(parts.index, whole.index)

    many.iloc[3, 1] = 0
    refusals = []
    for model in models:
        with pytest.raises(errors.InvalidCell) as refusal:
            model.outliers(as_kind(kind, many, tmp_path))
        refusals.append((refusal.value.row, refusal.value.detail))
    assert refusals[0] == refusals[1]
    assert refusals[0][0] == 700


def test_large_inputs_are_cut_before_they_are_refused(server, many, monkeypatch):
    monkeypatch.setattr("pca_client.scoring._PART_CELLS", 1500)
    statuses = []
    pca = Client(server.url, event_hooks={"response": [lambda response: statuses.append(response.status_code)]})
    model = pca.fit(many)
    pd.testing.assert_frame_equal(model.inverse_transform(model.transform(many)), many)
    assert statuses == [201] + [200] * 8


def test_what_cannot_be_cut_is_refused(models, many, tmp_path, strict, rng):
    (path := tmp_path / "a.json").write_text(many.to_json(orient="split", indent=1))
    with pytest.raises(errors.LimitExceeded, match="PCA_MAX_RESULT_CELLS"):
        models[1].transform(path)
    with pytest.raises(errors.LimitExceeded, match="PCA_MAX_RESULT_CELLS"):
        strict.fit(rng.normal(size=(3, 2001))).inverse_transform(np.ones((4, 1)))
