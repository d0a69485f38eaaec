"""The kinds of table that public data files showed: each gives the analyst's answer, or advice that leads to it."""

import gzip
import io
import json
import re
from urllib.parse import parse_qs

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pca_core
from tests.files import ARROW_STREAM, JSON_LINES, NPY, PARQUET, arrow, each_format, npy, parquet
from tests.reference import DATA, assert_close
from tests.server import eventually, ok, refused, serving

ROWS = np.random.default_rng(0).normal(10, 2, size=(12, 3)).round(2)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])
SCORES = pca_core.fit(ROWS).transform(ROWS)
COUNTER = np.arange(1, 13)
SCATTERED = COUNTER * 7 % 13 * 101


def first(name, cells):
    return pd.concat([pd.DataFrame({name: cells}), FRAME], axis=1)


def reasons(summary):
    return {column["name"]: column["reason"] for column in summary["ignored_columns"]}


def warning(summary, code):
    return "".join(each["detail"] for each in summary["warnings"] if each["code"] == code)


@pytest.fixture
def model(client):
    return client.fit(FRAME.to_csv(index=False))["model_id"]


@pytest.mark.parametrize(
    ("name", "advice", "shape", "share"),
    [
        ("id_as_feature.csv", [], (5, 2), 0.8048),
        ("date_serial.csv", [], (4, 2), 0.8721),
        ("pandas_epoch_dates.json", [], (3, 2), 0.75),
        ("sentinel.csv", ["na_values=-9999", "missing=drop"], (4, 2), 0.9983),
        ("question_mark.csv", ["missing=drop"], (4, 3), 0.9476),
        ("mostly_dash.csv", ["missing=mean"], (5, 3), None),
        ("embedding_in_cell.csv", [], (6, 4), 0.5201),
        ("embedding_records.json", [], (6, 4), 0.5201),
        ("spark_vector.parquet", [], (6, 4), 0.4287),
        ("code_row.csv", ["skip_after_header=1"], (4, 2), 0.6852),
        ("r_write_table.txt", [], (4, 3), 0.9392),
        ("r_numeric_rownames.tsv", [], (4, 3), 0.8882),
        ("latin1.csv", ["encoding=windows-1252"], (3, 2), 0.9976),
        ("lines.jsonl", [], (3, 2), 0.75),
        ("records.json", [], (3, 2), 0.75),
        ("unicode_minus.csv", [], (3, 2), 0.9461),
    ],
)
def test_a_file_sent_as_a_form_is_read_once_each_piece_of_advice_is_followed(client, name, advice, shape, share):
    files, options = {"file": ("data", (DATA / "awkward" / name).read_bytes())}, {}
    for step in advice:
        assert step in client.post("/fit", files=files, data=options).json()["detail"]
        options |= parse_qs(step)
    summary = ok(client.post("/fit", files=files, data=options))
    assert (summary["n_samples"], summary["n_features"]) == shape
    assert share is None or summary["explained_variance_ratio"][0] == pytest.approx(share, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        *((name, SCATTERED, "identifier") for name in ["CustomerID", "customer_id", "Sample ID", "Id_Clientes"]),
        ("userid", [f"{number:05}" for number in SCATTERED], "identifier"),
        ("No", COUNTER, "row counter"),
        ("_c0", COUNTER - 1, "row counter"),
        ("date", 45292 + COUNTER, "date"),
        ("Order Date", 20240100 + COUNTER, "date"),
        ("timestamp", 1_700_000_000 + SCATTERED, "date"),
        ("t", (19_000 + COUNTER) * 86_400_000, "date"),
        ("Week", 45292 + 7 * COUNTER, "date"),
        ("month", np.arange("2020-01", "2021-01", dtype="M8[M]").astype("M8[ms]").astype(int), "date"),
    ],
)
def test_what_is_not_a_measurement_labels_the_rows_in_every_format(client, name, cells, reason):
    for content, media_type in each_format(first(name, cells)):
        summary = client.fit(content, media_type, return_scores=True)
        assert_close(summary["scores"], SCORES)
        assert list(map(str, summary["index"])) == list(map(str, cells))
        assert client.call("/transform", content, media_type, model_id=summary["model_id"])["index"] == summary["index"]
    assert reasons(client.fit(first(name, cells).to_csv()))[name] == reason


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, SCATTERED) for name in ["acid", "paid", "LIPID", "id_01", "time", "number of rooms"]),
        *((name, SCATTERED) for name in ["ID (mm)", "Id (mA)", "Id [A]", "ID_mm", "Id/µA", "Id sat (mA)"]),
        ("pipe ID", SCATTERED / 8),
        ("has_id", COUNTER % 2),
        ("NO", COUNTER % 5),
        ("sales to date", 45292 + SCATTERED + 0.5),
    ],
)
def test_a_measurement_is_kept_without_remark(client, name, cells):
    summary = client.fit(first(name, cells).to_csv(index=False))
    assert (summary["features"], summary["warnings"]) == ([name, *FRAME], [])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *[("year", 2007 + COUNTER % 3), ("class", COUNTER % 3), ("x", COUNTER), ("x1", COUNTER % 3), ("x1", SCATTERED)],
        ("cap", 1.08e12 + COUNTER * 5.4e10),  # each is a midnight in milliseconds
        ("Month", 30_000.25 + SCATTERED),
        ("Week", 30_000 + SCATTERED),
        ("Day", 1e9 + 1e5 * SCATTERED),
        ("created", 30_000 + SCATTERED),
        ("ID (customer)", SCATTERED),
    ],
)
def test_what_cannot_be_told_from_a_measurement_is_kept_with_a_warning(client, name, cells):
    text = first(name, cells).to_csv(index=False, header=name != "x1")
    summary = client.fit(text)
    assert summary["features"][0] == name
    assert re.search(f"'{re.escape(name)}'.*exclude", warning(summary, "doubtful_feature"))
    assert (
        client.fit(text, exclude=name)["warnings"] == client.fit(text, features=summary["features"])["warnings"] == []
    )


def test_an_identifier_that_repeats_is_left_out_but_labels_nothing(client):
    text = first("store_id", COUNTER % 3).to_csv(index=False)
    summary = client.fit(text, return_scores=True)
    assert (reasons(summary), summary["index"]) == ({"store_id": "identifier"}, None)
    assert client.fit(text, features=["store_id", "a"])["features"] == ["store_id", "a"]


@pytest.mark.parametrize("marker", ["?", "-", ".", "#N/A", "ND"])
@pytest.mark.parametrize("count", [2, 9])
def test_a_marker_is_a_gap_however_common(client, marker, count):
    frame = FRAME.assign(b=[marker] * count + ROWS[count:, 1].tolist())
    for table in (frame.to_csv(index=False), frame.to_dict("records")):
        options = {"na_values": [marker]} if marker == "ND" else {}
        if options:
            refused(client.send_table("/fit", table, missing="mean"), 422, "'ND'", "na_values")
        summary = client.fit(table, missing="mean", **options)
        assert_close(summary["mean"], [ROWS[:, 0].mean(), ROWS[count:, 1].mean(), ROWS[:, 2].mean()])
        assert client.call("/transform", table, model_id=summary["model_id"])["imputed_rows"] == list(range(count))


@pytest.mark.parametrize(("code", "columns"), [(-9999, [1]), (-999.9, [1]), (-200, [0, 2])])
def test_a_sentinel_is_asked_about_in_text_and_remembered(client, code, columns):
    rows = ROWS.copy()
    rows[3:5, columns] = code
    text = pd.DataFrame(rows, columns=FRAME.columns).to_csv(index=False)
    refused(client.send_table("/fit", text), 422, f"na_values={code}.", "na_values=NA")
    for real in ("NA", ""):
        assert_close(client.fit(text, na_values=real)["mean"], rows.mean(axis=0))
    assert f"na_values={code}" in warning(client.fit(npy(rows), NPY), "possible_sentinel")

    for table in [(text,), (npy(rows.astype("f4")), NPY), (rows,)]:
        summary = client.fit(*table, na_values=[code], missing="drop")
        assert_close(summary["mean"], np.delete(ROWS, [3, 4], axis=0).mean(axis=0), 1e-6)
        assert client.call("/transform", *table, model_id=summary["model_id"], missing="mean")["imputed_rows"] == [3, 4]
        assert client.fit(*table, base_model=summary["model_id"], missing="drop")["n_samples"] == 20


def test_negative_numbers_among_their_like_are_data(client):
    for text in ["a,b\n-999,1\n-640,2\n300,4", "a,b\n-200,1\n5,2\n7,4", "a,b\n-1,1\n1,-1\n-1,-1"]:
        assert client.fit(text)["warnings"] == []


def test_samples_in_columns(client):
    genes = pd.DataFrame({"gene": ["a", "b", "c"], "note": list("xxy"), "length": [5, 7, 9]})
    genes = pd.concat([genes, pd.DataFrame(ROWS.T, columns=[f"s{i}" for i in COUNTER])], axis=1)
    for table in each_format(genes):
        summary = client.fit(*table, transpose=True, exclude="length", return_scores=True)
        assert (summary["features"], summary["index"]) == (["a", "b", "c"], list(genes)[3:])
        assert reasons(summary) == {"gene": "feature names", "note": "text", "length": "excluded"}
        assert_close(summary["scores"], SCORES)
    new, model = genes[["s2", "gene"]][::-1].to_csv(index=False), summary["model_id"]
    refused(client.send_table("/transform", new, model_id=model), 422, "transpose=true")
    assert_close(client.call("/transform", new, model_id=model, transpose=True)["scores"], SCORES[1:2])
    assert_close(client.call("/transform", npy(ROWS.T), NPY, model_id=model, transpose=True)["scores"], SCORES)
    text = (DATA / "awkward/genes_in_rows.csv").read_bytes()
    assert "transpose=true" in warning(client.fit(text), "samples_in_columns")
    assert client.fit(text, transpose=True)["explained_variance_ratio"][0] == pytest.approx(0.7416, abs=5e-5)


def test_transposing_finds_numeric_names_and_keeps_odd_cells(client):
    text = "{},s1,s2,s3\n900,1,2,4\n902,3,ND,1\n904,5,2,2\n906,x,y,y\n"
    refused(client.send_table("/fit", text.format("nm"), transpose=True), 422, "'902'", "'ND'", "na_values")
    for name, options in [("nm", {}), ("w", {"index_column": "w"})]:
        summary = client.fit(text.format(name), transpose=True, na_values="ND", missing="mean", **options)
        assert (summary["features"], summary["mean"]) == (["900", "902", "904"], pytest.approx([7 / 3, 2, 3]))


def by_sample(samples="s1,s2,s3,s4,s5", **columns):
    """COUNTS with its samples in columns, after these others."""
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(COUNTS.T, columns=samples.split(","))], axis=1)


COUNTS = np.array([[1, 4, 9], [2, 1, 3], [3, 7, 3], [5, 2, 1], [1, 3, 8]])
GENES, MASSES = ["A", "B", "C"], [101.2, 999.1, 205.7]


@pytest.mark.parametrize(
    ("table", "features"),
    [
        (by_sample("ID_A,ID_B,ID_C,s4,s5", gene=GENES), GENES),
        (by_sample("ID_A,ID_B,ID_C,ID_D,ID_E", symbol=GENES), GENES),
        (by_sample("A_id,B_id,C_id,D_id,E_id", ID_REF=[7, 3, 5]), [7, 3, 5]),
        (by_sample(No=[1, 2, 3], note=list("xyz"), gene=GENES), GENES),
        (by_sample(gene=GENES, entrez_id=[7, 3, 5]), GENES),
        (by_sample(compound=GENES, mass=MASSES), GENES),
        (by_sample(Id_Clientes=[7, 3, 5]), [7, 3, 5]),
        (by_sample(compound=GENES, mz=MASSES, rt=[1.5, 2.5, 2.5]), GENES),
        (by_sample(mz=MASSES, rt=[1.5, 2.5, 2.5]), MASSES),
        *((by_sample(**{name: MASSES}), MASSES) for name in ["ppm", "Raman shift", "cm-1", "mass", "RT [min]"]),
    ],
)
def test_transposing_keeps_every_sample_and_nothing_else(client, table, features):
    for form in each_format(table):
        summary = client.fit(*form, transpose=True, return_scores=True)
        assert (summary["features"], summary["index"]) == (list(map(str, features)), list(table)[-5:])
        assert_close(summary["scores"], pca_core.fit(COUNTS).transform(COUNTS))
        assert summary["warnings"] == []


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"gene": GENES, "RT": MASSES}, "exclude"),
        ({"gene": GENES, "db_id": [7, 3, 5]}, "exclude"),
        ({"q": MASSES}, "index_column"),
    ],
)
def test_what_cannot_be_told_from_a_sample_is_kept_with_a_warning(client, columns, option):
    text, name = by_sample(**columns).to_csv(index=False), list(columns)[-1]
    summary = client.fit(text, transpose=True)
    assert summary["n_samples"] == 6
    assert re.search(f"'{name}'.*{option}", warning(summary, "doubtful_sample"))
    summary = client.fit(text, transpose=True, **{option: name})
    assert (summary["n_samples"], summary["warnings"]) == (5, [])


def test_beside_an_index_the_first_column_is_a_sample(client):
    text = by_sample("ID_A,s2,s3,s4,s5").set_axis(GENES).to_json(orient="split")
    assert client.fit(text, "application/json", transpose=True)["mean"] == pytest.approx(COUNTS.mean(axis=0))


def test_a_sorted_first_column_could_be_an_axis_or_a_sample(client):
    frame = first("q", COUNTER**1.5)
    refused(client.send_table("/fit", frame.to_csv(index=False), transpose=True), 422, "index_column=q", "add a column")
    assert client.fit(frame.to_csv(index=False), transpose=True, index_column="q")["n_samples"] == 3
    assert client.fit(frame.to_csv(), transpose=True)["n_samples"] == 4


@pytest.mark.parametrize("markers", [["ND", "ND"], ["ND", "<LOD"]])
def test_a_sample_that_is_mostly_markers_is_not_text(client, markers):
    text = "gene,s1,s2,s3,s4\nA,1,{},3,5\nB,4,{},7,2\nC,9,3,3,1".format(*markers)
    refused(client.send_table("/fit", text, transpose=True), 422, "'s2'", "'ND'", "na_values")
    summary = client.fit(text, transpose=True, na_values=markers, missing="mean")
    assert (summary["n_samples"], summary["mean"]) == (4, pytest.approx([3, 13 / 3, 4]))


def test_duplicate_names_get_advice_that_suits_the_table(client):
    text = by_sample(gene=["A", "B", "A"]).to_csv(index=False)
    assert "skip_rows" not in refused(client.send_table("/fit", text, transpose=True), 422, "'A'", "exclude")["detail"]
    assert client.fit(text, transpose=True, exclude="A")["features"] == ["B"]
    twice = {"columns": ["a", "a"], "data": [[1, 2], [3, 5]]}
    assert "skip_rows" not in refused(client.post("/fit", json=twice), 422, "'a'")["detail"]


@pytest.mark.parametrize("delimiter", " \t,")
@pytest.mark.parametrize("repeats", [1, 1000])
def test_quotes_as_r_escapes_them(client, delimiter, repeats):
    cells = {r"5\" disk": '5" disk', r"7\"": '7"', r"\"a\", \"b\"": '"a", "b"', "C:\\": "C:\\", r'x\"" y': r"x\" y"}
    rows = [[f'"{i}"', str(i % 7), f"{i % 3}.5", f'"{cell}"'] for i, cell in enumerate([*cells] * repeats)]
    text = "\n".join(map(delimiter.join, [['"a"', '"b"', '"s"'], *rows]))
    summary = client.fit(text, index_column="s", return_scores=True)
    assert (summary["features"], summary["index"]) == (["a", "b"], [*cells.values()] * repeats)
    assert summary["mean"][0] == pytest.approx(np.mean(np.arange(len(rows)) % 7))


def spark_vector(row, is_sparse):
    if is_sparse:
        return {"type": 0, "size": len(row), "indices": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()}
    return {"type": 1, "size": None, "indices": None, "values": row.tolist()}


VECTORS = np.where(np.eye(12, 3), 0, ROWS).repeat(2, axis=0)
LISTS = pa.array(VECTORS.tolist())


@pytest.mark.parametrize(
    "cells",
    [
        LISTS,
        pa.array(map(str, VECTORS.tolist())),
        pa.array(map(str, VECTORS)),
        pa.array([spark_vector(row, number % 3 == 0) for number, row in enumerate(VECTORS)]),
        pa.array(VECTORS.tolist(), pa.list_view(pa.float64())),
        pa.array(VECTORS.tolist(), pa.large_list_view(pa.float64())),
        pa.RunEndEncodedArray.from_arrays(2 * COUNTER, pa.array(VECTORS[::2].tolist())),
    ],
    ids=["lists", "text", "numpy's text", "spark", "views", "large views", "runs"],
)
def test_vectors_in_cells_expand(client, cells):
    table = pa.table({"doc": [f"d{i}" for i in range(24)], "v": cells, "y": np.arange(24.0) % 5})
    forms = [(arrow(table), ARROW_STREAM), (table.to_pylist(),)]
    if pa.types.is_string(cells.type):
        forms += each_format(table.to_pandas())
    for form in forms:
        summary = client.fit(*form, target="y", return_scores=True)
        assert (summary["features"], summary["index"]) == (["v[0]", "v[1]", "v[2]"], table["doc"].to_pylist())
        assert_close(summary["scores"], pca_core.fit(VECTORS).transform(VECTORS))


def test_a_vector_that_does_not_fit_is_placed_and_a_null_one_is_missing(client):
    for odd in ['"[5, 6, 7]"', '"[5 ... 7]"', "8"]:
        text = f'v,x\n"[1, 2]",1\n"[3, 1]",5\n{odd},2\n'
        assert refused(client.send_table("/fit", text), 422, "equally long", "exclude")["row"] == 2
        assert client.fit(text, exclude="v")["features"] == ["x"]
    records = [{"v": None}, {"v": [1, 2]}, {"v": [3, None]}, {"v": [5, 8]}]
    assert client.fit(records, missing="mean")["mean"] == [3, 5]


def late_vectors(gaps):
    """Vectors of the rows' first two numbers, under this many rows that lack theirs."""
    return pd.DataFrame({"v": [None] * gaps + ROWS[:, :2].tolist(), "c": [1.5] * gaps + ROWS[:, 2].tolist()})


@pytest.mark.parametrize("options", [{}, {"features": ["v", "c"]}])
def test_vectors_may_start_far_down(client, options):
    frame = late_vectors(300)
    for form in each_format(frame) + each_format(frame.assign(v=frame["v"].map(str, na_action="ignore"))):
        summary = client.fit(*form, missing="drop", return_scores=True, **options)
        assert summary["features"] == ["v[0]", "v[1]", "c"]
        assert_close(summary["scores"], SCORES)
        found = client.call("/transform", *form, model_id=summary["model_id"], missing="mean")
        assert_close(found["scores"][300:], SCORES)
        grown = client.fit(*form, missing="drop", base_model=summary["model_id"])
        assert grown["n_samples"] == 2 * len(ROWS)


@pytest.mark.parametrize(
    ("options", "features"),
    [({"exclude": ["v[1]"]}, ["v[0]", "c"]), ({"target": "v[1]"}, ["v[0]", "c"]), ({"features": ["v[0]"]}, ["v[0]"])],
)
def test_an_entry_of_a_late_vector_can_be_named(client, options, features):
    text = late_vectors(300).to_csv(index=False)
    summary = client.fit(text, missing="drop", **options)
    assert (summary["features"], summary["n_samples"]) == (features, len(ROWS))
    assert len(client.call("/transform", text, model_id=summary["model_id"], missing="mean")["imputed_rows"]) == 300
    assert client.call("/preview", text, missing="drop", **options)["columns"] == ["v[0]", "v[1]", "c"]
    refused(client.send_table("/fit", text, missing="drop", features=["w[0]"]), 422, "no column 'w[0]'")


def test_limits_take_a_late_vector_as_they_do_an_early_one(rng):
    text = pd.DataFrame({"v": [None] * 30 + rng.normal(size=(1000, 20)).tolist(), "c": rng.random(1030)}).to_csv()
    with serving("memory", "--max-decompressed-mb", 0.1, "--max-eigen-size", 10) as server:
        summary = server.client.fit(text, missing="mean", max_components=2)
        assert len(server.client.call("/transform", text, model_id=summary["model_id"])["scores"]) == 1030


def test_a_name_with_brackets_makes_no_other_column_a_vector(client):
    text = FRAME.set_axis(["sales", "sales[1]", "cost"], axis=1).to_csv(index=False)
    assert_close(client.call("/transform", text, model_id=client.fit(text)["model_id"])["scores"], SCORES)


def test_longer_vectors_than_the_models_are_refused_unless_it_has_no_use_for_them(client):
    fitted = late_vectors(0).to_dict("records")
    of_all, of_rest = (client.fit(fitted, exclude=names)["model_id"] for names in ([], ["v"]))
    for form in each_format(pd.DataFrame({"v": ROWS.tolist(), "c": 1.5})):
        refused(client.send_table("/transform", *form, model_id=of_all), 422, "3 entries, but the model's have 2")
        assert len(client.call("/transform", *form, model_id=of_rest)["scores"]) == len(ROWS)


def test_new_rows_may_all_lack_their_vector(client):
    model, frame = client.fit(late_vectors(0).to_dict("records"))["model_id"], late_vectors(2)
    expected = client.call("/transform", [[*ROWS[:, :2].mean(axis=0), 1.5]] * 2, model_id=model)["scores"]
    for form in [*each_format(frame[:2]), (parquet(pa.table(frame)[:2]), PARQUET)]:
        assert_close(client.call("/transform", *form, model_id=model, missing="mean")["scores"], expected)
        refused(client.send_table("/transform", *form, model_id=model), 422, "'v[0]' is missing")


def test_a_stray_list_among_text_is_text(client):
    frame = pd.concat([FRAME] * 3).assign(note=[None] * 28 + ["[1, 2]", *"uvwxyzz"])
    assert reasons(client.fit(frame.to_csv(index=False))) == {"note": "text"}


def test_a_duration_is_measured_in_seconds(client):
    table = pa.table(FRAME.assign(c=pd.to_timedelta(FRAME["c"], unit="s")))
    for form in [(arrow(table), ARROW_STREAM), (parquet(table), PARQUET)]:
        assert_close(client.fit(*form)["mean"], ROWS.mean(axis=0))


def test_lists_of_numpys_scalars_are_vectors(client):
    for repeats in (1, 1000):  # for each reader
        text = pd.DataFrame({"v": [list(row) for row in ROWS] * repeats}).to_csv(index=False)
        assert "np.float64" in text
        assert_close(client.fit(text)["mean"], ROWS.mean(axis=0))


BODY = FRAME.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    ("text", "options", "features"),
    [
        ("#a,b,c\n#m,s,kg\n" + BODY, {}, ["#a", "b", "c"]),
        ("#a,b,c\n#types,numeric,numeric\n" + BODY, {}, ["#a", "b", "c"]),
        ("a,b,c\nHow old?,How tall?,How fit?\nQ1,Q2,Q3\n" + BODY, {"skip_after_header": 1}, ["a", "b", "c"]),
        ("a,b,\n,y,z\n" + BODY, {"skip_after_header": 1}, ["a", "b", "x3"]),
        ("north,east,zone,height\n52.5,13.4,GMT,38\n\na,b,c\n" + BODY, {}, ["a", "b", "c"]),
        (FRAME.rename("n{}".format).to_csv() + "\nMin,1,1,1\nMax,9,9,9\nSD,2,2,2\n", {}, ["a", "b", "c"]),
    ],
    ids=["NOAA", "QIIME", "Qualtrics", "SurveyMonkey", "Open-Meteo", "summary"],
)
def test_suggestions_to_skip_lead_to_the_table(client, text, options, features):
    for _ in range(3):
        if (response := client.send_table("/fit", text, return_scores=True, **options)).is_error:
            suggestion = next(each for each in response.json()["suggestions"] if each["option"].startswith("skip_"))
            options = options | {suggestion["option"]: suggestion["value"]}
    assert ok(response)["features"] == features
    assert_close(ok(response)["scores"], SCORES)


def test_a_header_that_passes_for_a_title_loses_no_row(client):
    text = "Question,,\na,b,c\n" + BODY
    as_data, as_note = refused(client.send_table("/fit", text, skip_after_header=1), 422, "line 3")["suggestions"]
    for suggestion, count in [(as_data, len(ROWS)), (as_note, len(ROWS) - 1)]:
        options = {"skip_after_header": 1} | {suggestion["option"]: suggestion["value"]}
        assert client.fit(text, **options)["n_samples"] == count
    assert client.fit("Title,,\na,b,c\nm,s,kg\n" + BODY, skip_after_header=1)["n_samples"] == len(ROWS)


@pytest.mark.parametrize("labels", [["Min", "Max"] * 6, [*"abcdefghijk", "Max"]])
def test_rows_may_be_called_min_or_max(client, labels):
    assert client.fit(first("kind", labels).to_csv(index=False))["n_samples"] == len(ROWS)


def test_measurements_in_text_are_not_dropped_without_a_word(client):
    for form in each_format(first("weight", [f"{x + 0.01:.2f} kg" for x in ROWS[:, 0]])):
        assert "'weight'" in warning(client.fit(*form), "numbers_as_text")
        assert not client.fit(*form, exclude=["weight"])["warnings"]
    nested = pa.table(FRAME).append_column("place", [[{"x": 1.5, "y": 2.5}] * len(ROWS)])
    assert "'place'" in warning(client.fit(parquet(nested), PARQUET), "numbers_as_text")
    lead = first("lead", [1.5, 2.5, *(f"<0.{number}" for number in range(10, 20))])
    refused(client.send_table("/fit", lead.to_csv(index=False)), 422, "'<0.10'", "na_values")


def test_codes_of_common_tools_are_left_out_or_doubted(client):
    logged = first("RECORD", COUNTER + 5000).assign(FIPS=SCATTERED, IID=SCATTERED, yyyymm=COUNTER + 200_000)
    summary = client.fit(logged.to_csv(index=False))
    assert reasons(summary) == {"RECORD": "row labels"}
    assert all(name in warning(summary, "doubtful_feature") for name in ("FIPS", "IID", "yyyymm"))
    proteins = genes(Peptides=[5, 2, 4], Score=[12.1, 8.5, 10.2]).to_csv(index=False)
    doubt = warning(client.fit(proteins, transpose=True), "doubtful_sample")
    assert all(name in doubt for name in ("Peptides", "Score"))
    otus = genes(taxonomy=["Bacteria"] * 3).assign(Geneid=[7, 91, 40]).rename(columns={"Geneid": "#OTU ID"})
    assert client.fit(otus.to_csv(index=False), transpose=True)["features"] == ["7", "91", "40"]
    refused(client.send_table("/fit", FRAME.to_json(orient="table"), "application/json"), 422, 'orient="split"')


def test_suggested_markers_add_up(client):
    text = FRAME.astype(object).assign(a=["ND", "ND", *ROWS[2:, 0]], b=[*ROWS[2:, 1], "BDL", "BDL"]).to_csv(index=False)
    options = {"missing": "drop"}
    for _ in range(2):
        suggestion = refused(client.send_table("/fit", text, **options), 422)["suggestions"][0]
        options[suggestion["option"]] = suggestion["value"]
    assert client.fit(text, **options)["n_samples"] == len(ROWS) - 4


def genes(**notes):
    return pd.concat([pd.DataFrame({"Geneid": ["a", "b", "c"], **notes}), pd.DataFrame(ROWS.T).add_prefix("S")], axis=1)


def test_a_genes_coordinates_are_not_samples(client):
    places = {"Start": [11869, 14404, 17369], "End": [14409, 29570, 17436], "Length": [1735, 1351, 68]}
    for chromosomes in (["chr1", "chr1", "chrX"], [1, 1, 2]):
        for form in each_format(genes(Chr=chromosomes, **places)):
            assert_close(client.fit(*form, transpose=True, return_scores=True)["scores"], SCORES)
    alone = client.fit(genes(Length=places["Length"]).to_csv(index=False), transpose=True)
    assert "'Length'" in warning(alone, "doubtful_sample")


def test_a_gct_files_version_and_size_are_passed_over(client):
    text = "#1.2\n3\t12\n" + genes(Description=["na"] * 3).to_csv(sep="\t", index=False)
    assert_close(client.fit(text, transpose=True, return_scores=True)["scores"], SCORES)


def test_new_rows_are_told_which_column_named_the_features(client):
    text, options = genes(symbol=["x", "y", "z"]).to_csv(index=False), {"transpose": True, "index_column": "symbol"}
    model = client.fit(text, **options)["model_id"]
    refused(client.send_table("/transform", text, model_id=model), 422, "transpose=true and index_column=symbol")
    refused(client.send_table("/transform", text, model_id=model, transpose=True), 422, "give index_column=symbol")
    assert_close(client.call("/transform", text, model_id=model, **options)["scores"], SCORES)


@pytest.mark.parametrize("first_marker", [0, 5000])
def test_markers_in_a_long_file_are_gaps_except_among_the_labels(client, rng, first_marker):
    frame = pd.DataFrame(rng.normal(size=(6000, 3)), ["ND", *map(str, range(1, 6000))], list("abc"))
    frame.iloc[first_marker::7, 1] = frame.iloc[-1, 2] = np.nan
    options = {"missing": "mean", "return_scores": True}
    summary = client.fit(frame.to_csv(na_rep="ND"), na_values=["ND"], **options)
    assert summary["index"] == list(frame.index)
    assert_close(summary["scores"], client.fit(frame.to_csv(), **options)["scores"])


def test_markers_in_many_transposed_rows(client, rng):
    frame = pd.DataFrame(rng.normal(size=(200, 6)), [f"g{number}" for number in range(200)]).add_prefix("S")
    frame = frame.mask(np.arange(1200).reshape(200, 6) % 7 == 0)
    options = {"transpose": True, "missing": "mean"}
    summary = client.fit(frame.to_csv(na_rep="ND"), na_values=["ND"], **options)
    assert_close(summary["eigenvalues"], client.fit(frame.to_csv(), **options)["eigenvalues"])
    text = frame.to_csv(na_rep="ND").replace("g7,ND", "g7,oops")
    refused(client.send_table("/fit", text, na_values=["ND"], **options), 422, "'S0'", "'g7' is 'oops'")


@pytest.mark.parametrize(("marker", "row"), [("ND", 0), ("ND", 2), ("-9999", 2)])
def test_a_marker_stands_for_a_whole_vector(client, marker, row):
    lists = [[1, 2], [3, 1], [5, 5], [1, 7]]
    lists.insert(row, marker)
    frame = pd.DataFrame({"v": lists, "a": [1, 2, 4, 9, 3]})
    for form in [*each_format(frame.astype({"v": str})), (frame.to_dict("records"),)]:
        if row:
            refused(client.send_table("/fit", *form), 422, marker, "na_values")
        summary = client.fit(*form, na_values=[marker], missing="drop")
        assert (summary["n_samples"], summary["mean"][:2]) == (4, [2.5, 3.75])
        assert client.call("/transform", *form, model_id=summary["model_id"], missing="mean")["imputed_rows"] == [row]


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-16"])
def test_json_in_another_encoding(client, encoding):
    content = '{"columns": ["größe", "b"], "data": [[1, 2], [3, 5], [4, 4]]}'.encode(encoding)
    refused(client.send_table("/fit", content, "application/json"), 400, f"encoding={encoding}")
    summaries = [
        client.fit(content, "application/json", encoding=encoding),
        client.fit(content, f"application/json; charset={encoding}"),
        ok(client.post("/fit", files={"file": ("data", content)}, data={"encoding": encoding})),
    ]
    assert [summary["features"] for summary in summaries] == [["größe", "b"]] * 3


def test_arrow_from_polars_and_in_runs(client):
    kinds = ["x", None, "y"] * 4
    frame = pl.from_pandas(FRAME).with_columns(
        kind=pl.Series(kinds, dtype=pl.Categorical),
        level=pl.Series(kinds, dtype=pl.Enum(["x", "y"])),
        name=pl.Series([f"a rather long name {i}" for i in COUNTER], dtype=pl.Categorical),
    )
    summary = client.fit(frame.write_ipc_stream(None).getvalue(), ARROW_STREAM, return_scores=True)
    assert (summary["features"], summary["index"]) == (list(FRAME), frame["name"].to_list())
    runs = {"dose": [1.5, 4.5], "site": ["p", "q"]}
    table = pa.table({name: pa.RunEndEncodedArray.from_arrays([4, 12], values) for name, values in runs.items()})
    summary = client.fit(arrow(table), ARROW_STREAM)
    assert (summary["mean"], reasons(summary)) == ([3.5], {"site": "text"})


def test_a_row_of_codes_with_no_caption(client, model):
    text = "a,b,c,d\n5,2,5,1\n" + (FRAME.assign(d=ROWS[::-1, 0]) + 100).to_csv(index=False, header=False)
    refused(client.send_table("/fit", text), 422, "skip_after_header=1", "skip_after_header=0")
    assert [client.fit(text, skip_after_header=count)["n_samples"] for count in (0, 1)] == [13, 12]
    assert len(client.call("/outliers", text, model_id=model)["t2"]) == 13


@pytest.mark.parametrize("rows", ['"7157" 1 2 3', "7157\t1\t2\t3\n672\t4\t5\t", '"7157",1,2,3\n"672",4,5,NA'])
def test_row_names_under_a_short_header(client, model, rows):
    header = re.search("[ \t,]", rows)[0].join("abc")
    reply = client.call("/transform", f"{header}\n{rows}\n", model_id=model, missing="mean")
    assert reply["index"][0] == "7157"
    assert_close(reply["scores"][:1], client.call("/transform", [[1, 2, 3]], model_id=model)["scores"])


def test_numbers_cut_at_their_marks_are_not_taken_for_row_names(client):
    refused(client.send_table("/fit", "a,b\n1,200,3\n5,300,4\n2,100,9"), 422, "thousands")
    refused(client.send_table("/fit", "price\n1 200\n2 500\n3 100"), 422, "decimal=.")


def test_a_last_column_that_starts_late_needs_no_header(client):
    summary = client.fit("1.5,2,\n3,1.5,\n" * 15 + "1,5,7\n2,2,9\n", missing="mean")
    assert summary["mean"][2] == 8
    assert client.fit("1.5,2,\n3,1.5,\n" * 15)["ignored_columns"] == []


def test_json_lines_in_and_out(client, model):
    frame = first("name", [f'"é{i}' for i in COUNTER])
    text = frame.to_json(orient="records", lines=True, force_ascii=False)
    for content in [("\ufeff" + text.replace("\n", "\r\n\r\n")).encode(), gzip.compress(text.encode())]:
        reply = client.send_table("/outliers", content, "text/plain", {"accept": JSON_LINES}, model_id=model)
        records = list(map(json.loads, reply.text.splitlines()))
        assert [(record["index"], record["is_outlier"]) for record in records] == [(n, False) for n in frame["name"]]
    rows = "\n".join(map(str, ROWS.tolist()))
    scores = client.send_table("/transform", rows, JSON_LINES, {"accept": JSON_LINES}, model_id=model).content
    assert_close(pd.read_json(io.BytesIO(scores), lines=True), SCORES)
    assert_close(client.call("/inverse-transform", scores, JSON_LINES, model_id=model)["data"], ROWS)
    assert_close(client.fit(text.encode("cp1252"), JSON_LINES, encoding="cp1252")["mean"], ROWS.mean(axis=0))
    refused(client.send_table("/fit", text[:-9], JSON_LINES), 400, "Line 12")
    refused(client.send_table("/fit", text + '\n{"a": 1, "b": "x"}', JSON_LINES), 422, "line 14", "'x'")
    refused(client.send_table("/fit", text, "application/json"), 400, JSON_LINES)


def test_a_bare_list_is_a_table_and_pandas_default_gets_advice(client):
    for orient in ("values", "records", "split"):
        assert_close(client.fit(FRAME.to_json(orient=orient), "application/json")["mean"], ROWS.mean(axis=0))
    for text in (FRAME.to_json(), FRAME.to_json(orient="index"), json.dumps({"data": FRAME.to_dict()})):
        refused(client.send_table("/fit", text, "application/json"), 422, 'orient="split"')


def test_bare_separators_among_new_rows_keep_results_in_line(client, model):
    text = "a,b,c\n,,\n1,2,3\n\n,,\n4,7,9\n,,\n"
    assert refused(client.send_table("/transform", text, model_id=model), 422, "line 2", "missing")["row"] == 0
    reply = client.call("/transform", text, model_id=model, missing="mean")
    assert (len(reply["scores"]), reply["imputed_rows"]) == (4, [0, 2])
    assert client.fit(text, return_scores=True)["n_samples"] == 2

    labelled = "n,a,b,c\np,1,2,3\n,,,\nq,4,7,9\n"
    assert client.call("/transform", labelled, model_id=model)["index"] == ["p", "q"]
    assert len(client.call("/transform", labelled.replace("q", "p"), model_id=model, missing="mean")["scores"]) == 3
    bare = client.send_table("/transform", labelled, headers={"accept": NPY}, model_id=model, missing="mean")
    assert len(np.load(io.BytesIO(bare.content))) == 3


@pytest.mark.parametrize("names", [None, ["site", "day"]])
@pytest.mark.parametrize("days", [range(12), [1, 2, 3] * 4])
def test_a_multiindex_keeps_every_level(client, model, names, days):
    frame = FRAME.set_axis(pd.MultiIndex.from_arrays([sorted("pqrs" * 3), days], names=names))
    forms = [(frame.to_parquet(), PARQUET), (arrow(pa.table(frame)), ARROW_STREAM)]
    forms += [(frame.to_json(orient="split"), "application/json")] + [(frame.to_csv(), "text/csv")] * (not names)
    expected = [[site, str(day)] for site, day in frame.index]
    for form in forms:
        summary = client.fit(*form, return_scores=True)
        assert (summary["features"], [[site, str(day)] for site, day in summary["index"]]) == (list(FRAME), expected)
    for media_type in ("text/csv", PARQUET, JSON_LINES):
        scores = client.send_table("/transform", *forms[0], {"accept": media_type}, model_id=model).content
        index = client.call("/inverse-transform", scores, media_type, model_id=model)["index"]
        assert [[site, str(day)] for site, day in index] == expected


def test_unused_fields_are_passed_over_whatever_their_shape(client, model):
    nested = {"s": [{"p": 1, "q": [1, 2]}] * 12, "m": pa.array([[("k", 1)]] * 12, pa.map_(pa.string(), pa.int8()))}
    table = pa.table({**nested, "a": ROWS[:, 0], "when": COUNTER.astype("M8[s]"), "b": ROWS[:, 1], "c": ROWS[:, 2]})
    for form in [(parquet(table), PARQUET), (arrow(table), ARROW_STREAM)]:
        assert_close(
            np.load(io.BytesIO(client.send_table("/transform", *form, {"accept": NPY}, model_id=model).content)), SCORES
        )
        assert client.call("/transform", *form, model_id=model)["index"][1].startswith("1970-01-01 00:00:02")


@pytest.mark.parametrize("labels", [{"name": [f"n{i}" for i in range(12)]}, {"order_id": 2**60 + COUNTER}])
def test_the_labels_are_found_among_many_columns_of_text(client, labels):
    notes = {f"note{j}": ["red", None, "blue"] * 4 for j in range(40)}
    frame = pd.DataFrame(notes | labels).join(FRAME)
    for form in [(frame.to_parquet(), PARQUET), (arrow(pa.table(frame)), ARROW_STREAM), (frame.to_csv(index=False),)]:
        summary = client.fit(*form, return_scores=True)
        assert summary["features"] == list(FRAME)
        assert list(map(str, summary["index"])) == list(map(str, *labels.values()))
        assert_close(summary["scores"], SCORES)


def test_jobs_read_json_lines_markers_and_samples_in_columns(tmp_path):
    (tmp_path / "lines").mkdir()
    frame = first("customer_id", SCATTERED)
    frame.loc[12] = [1, -9999, 2, 3]
    frame[:1].to_json(tmp_path / "lines/1.jsonl", orient="records", lines=True)
    frame[1:8][["c", "b", "a"]].to_json(tmp_path / "lines/2.ndjson.gz", orient="records", lines=True)
    frame[8:].to_parquet(tmp_path / "lines/3.parquet")
    FRAME.T.rename(columns=str).to_parquet(tmp_path / "genes.parquet", row_group_size=1)
    jobs = {"lines": {"na_values": [-9999], "missing": "drop"}, "genes.parquet": {"transpose": True}}
    with serving("memory", "--data-root", tmp_path) as server:
        for source, options in jobs.items():
            job = server.client.post("/jobs", json={"source": source, "model_id": source, **options}).headers[
                "location"
            ]
            eventually(lambda job=job: server.client.read(job)["state"] not in ("queued", "running"))
            summary = server.client.read(f"/models/{source}")
            assert summary["features"] == list(FRAME)
            assert_close(summary["eigenvalues"], pca_core.fit(ROWS).eigenvalues)
