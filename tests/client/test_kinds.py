"""Every kind of data goes in, means what it would through curl, and comes back as the same kind."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from pca_client import PcaWarning, errors

DATA = Path(__file__).parents[1] / "data"


def scores_of(model, rows):
    return (rows - model.mean) / model.scale @ model.components().T


@pytest.fixture(params=["with pyarrow", "without"])
def _either_way(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr("pca_client.rows._to_arrow", lambda *_: __import__("no_pyarrow"))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: rows.astype(">f8"),
        lambda rows: rows.astype(object),
        np.ma.masked_invalid,
        np.ndarray.tolist,
        lambda rows: [dict(zip("abcd", row, strict=True)) for row in rows],
        scipy.sparse.csr_matrix,
        scipy.sparse.coo_array,
        scipy.sparse.lil_array,
    ],
)
def test_what_is_not_a_frame_gives_an_array(pca, client, rows, convert):
    model = pca.fit(convert(rows))
    assert_allclose(model.eigenvalues, client.fit(rows)["eigenvalues"])
    scores = model.transform(convert(rows))
    assert type(scores) is np.ndarray
    assert scores.flags.writeable
    assert_allclose(scores, scores_of(model, rows), atol=1e-12)


@pytest.mark.usefixtures("_either_way")
def test_pandas_keeps_its_index_and_is_matched_by_name(pca, frame):
    model = pca.fit(frame, target="d")
    new = frame.set_axis(pd.MultiIndex.from_arrays([[1, "x"] * 30, frame.index])).assign(note="text").iloc[::-1, ::-1]
    scores = model.transform(new)
    assert list(scores) == ["PC1", "PC2", "PC3"]
    assert_allclose(scores, scores_of(model, new[["a", "b", "c"]].to_numpy()), atol=1e-12)
    pd.testing.assert_frame_equal(model.inverse_transform(scores), new[["a", "b", "c"]])
    fitted, predictions, found = model.regression(), model.predict(new), model.outliers(new)
    assert_allclose(predictions, new[fitted.features] @ fitted.coefficients + fitted.intercept)
    assert (predictions.name, found.is_outlier.dtype) == ("d", bool)
    for result in (scores, predictions, found, found.t2):
        pd.testing.assert_index_equal(result.index, new.index)
    with pytest.raises(errors.InvalidTable, match="no column 'b'"):
        model.transform(frame.drop(columns="b"))


@pytest.mark.parametrize(
    ("convert", "table", "column"),
    [
        (pl.from_pandas, pl.DataFrame, pl.Series),
        (lambda frame: pl.from_pandas(frame).lazy(), pl.DataFrame, pl.Series),
        (pa.table, pa.Table, pa.Array),
    ],
)
def test_polars_and_arrow_come_back_as_such(pca, frame, convert, table, column):
    frame = frame.reset_index(drop=True).assign(note="text")[:3]
    model = pca.fit(convert(frame), target="d", exclude=["c"])
    scores = model.transform(convert(frame.iloc[:2, ::-1]))  # square, so that rows could pass for columns
    assert isinstance(scores, table)
    assert_allclose(scores.to_pandas()[["PC1", "PC2"]], scores_of(model, frame[["a", "b"]].to_numpy()[:2]))
    assert isinstance(model.predict(convert(frame)), column)


@pytest.mark.usefixtures("_either_way")
def test_gaps_and_odd_columns_mean_what_they_do_in_a_file(pca, client, frame, rng):
    frame = frame.reset_index().assign(
        id=range(60),
        kind=pd.Categorical(["x", "y"] * 30),
        flag=rng.random(60) < 0.5,
        count=pd.array([None, *rng.integers(9, size=59)], "Int64"),
    )
    frame.loc[5, "b"] = np.nan
    with pytest.raises(errors.InvalidCell) as refusal:
        pca.fit(frame)
    assert (refusal.value.row, refusal.value.column, refusal.value.status) == (0, "count", 422)
    model, text = pca.fit(frame, missing="estimate"), frame.to_csv(index=False)
    by_curl = client.fit(text, missing="estimate")
    assert model.features == by_curl["features"] == ["a", "b", "c", "d", "flag", "count"]
    assert [column.name for column in model.ignored_columns] == ["day", "id", "kind"]
    assert_allclose(model.transform(frame), client.call("/transform", text, model_id=by_curl["model_id"])["scores"])


@pytest.mark.usefixtures("_either_way")
def test_a_bad_cell_is_named(pca, frame):
    for cell, phrase in [("ND", "not a number"), (np.inf, "infinite")]:
        spoilt = frame.astype({"c": object})
        spoilt.iloc[7, 2] = cell
        with pytest.raises(errors.InvalidCell, match=f"Row 7, column 'c' is .*{phrase}"):
            pca.fit(spoilt)
    with pytest.raises(errors.InvalidTable, match="Duplicate"):
        pca.fit(frame.set_axis(list("abca"), axis=1))


@pytest.mark.parametrize("cell", [np.nan, -np.inf, 1e200])
def test_few_rows_are_refused_as_many_are(pca, frame, cell):
    model, refusals = pca.fit(frame), set()
    frame.iloc[2, 1] = cell
    for table in (frame, pd.concat([frame] * 10)):
        with pytest.raises(errors.InvalidCell, match="Row 2, column 'b'") as refusal:
            model.transform(table)
        refusals.add(refusal.value.detail)
    assert len(refusals) == 1


def test_a_masked_cell_is_missing(pca, rows):
    with pytest.raises(errors.InvalidCell, match="Row 3, column 'x2' is missing"):
        pca.fit(np.ma.masked_equal(rows, rows[3, 1]))


@pytest.mark.parametrize("data", [np.ones(4), [1, 2], pd.Series([1, 2]), {"a": [1]}, None, np.ones((3, 2), complex)])
def test_what_is_not_a_table_is_refused(pca, data):
    with pytest.raises(errors.InvalidTable, match=r"2-D array|real numbers"):
        pca.fit(data)


def test_a_file_is_read_by_the_service(pca, client):
    path = DATA / "USArrests.csv"
    model = pca.fit(str(path))
    by_curl = client.call("/transform", path.read_bytes(), model_id=model.model_id)
    assert_allclose(model.transform(path), by_curl["scores"])
    assert model.outliers(path).index == by_curl["index"]
    with pytest.raises(FileNotFoundError):
        pca.fit(DATA / "absent.csv")


@pytest.mark.usefixtures("_either_way")
def test_samples_in_columns_become_the_index(pca, frame):
    frame = frame.set_axis([f"s{number}" for number in range(60)])
    model = pca.fit(frame.T, transpose=True, target="d")
    pd.testing.assert_frame_equal(model.transform(frame.T, transpose=True), model.transform(frame))
    pd.testing.assert_series_equal(model.predict(frame.T, transpose=True), model.predict(frame))
    pd.testing.assert_series_equal(model.outliers(frame.T, transpose=True).t2, model.outliers(frame).t2)


def test_options_may_be_long_or_of_numpy_types(pca, rng):
    wide = pd.DataFrame(rng.normal(size=(5, 700))).add_prefix("é & " + "long " * 20)
    model = pca.fit(wide, features=wide.columns[1:], n_components=np.int64(2), whiten=np.True_)
    assert (model.features, model.n_components, model.whiten) == (list(wide)[1:], 2, True)
    assert model.transform(wide.to_numpy()[:, 1:], dtype=np.float32).dtype == np.float32
    assert model.transform(wide.to_numpy()[:1, 1:], dtype=float).dtype == np.float64
    with pytest.raises(errors.InvalidOption, match="features is empty"):
        pca.fit(wide, features=[])


def test_a_doubt_about_the_table_is_a_warning_at_the_call(pca, frame):
    with pytest.warns(PcaWarning, match="constant_column") as caught:
        pca.fit(frame.assign(e=1.5))
    assert caught[0].filename == __file__


def test_httpx_and_numpy_are_enough(server):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "scipy", "sklearn", "pca_core", "pydantic"]))
from pca_client import Client
print(Client({server.url!r}).fit([[1, 2], [2, 5], [4, 7]]).transform([[1, 2]]).shape)
"""
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", program], text=True) == "(1, 2)\n"
