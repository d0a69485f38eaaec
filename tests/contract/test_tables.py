"""Tables as people and programs send them: the clean table's result, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pca_core
from tests.files import ARROW_FILE, ARROW_STREAM, NPY, PARQUET, arrow, npy, parquet
from tests.reference import assert_close
from tests.server import ok, refused

NAMES = ["a", "b", "c"]
ROWS = np.array([[1.5, 2.25, -3], [0.28, 1200, 4], [7, 5.5, 6.125], [2, -8, 1], [9.75, 3, 0]])
FRAME = pd.DataFrame(ROWS, columns=NAMES)
LINES = ["a,b,c", "1.5,2.25,-3", "0.28,1200,4", "7,5.5,6.125", "2,-8,1", "9.75,3,0"]
CLEAN = "\n".join(LINES) + "\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADERLESS = CLEAN.partition("\n")[2]
LABELS = list("pqrst")
DAYS = [f"2024-01-0{day}" for day in range(1, 6)]


def with_column(name, cells, lines=LINES):
    return "\n".join(f"{cell},{line}" for cell, line in zip([name, *cells], lines, strict=True))


def assert_clean(summary, features=NAMES):
    assert (summary["features"], summary["n_samples"]) == (features, 5)
    assert_close(summary["mean"], ROWS.mean(axis=0), 1e-7)
    assert_close(summary["eigenvalues"], pca_core.fit(ROWS).eigenvalues, 1e-7)


@pytest.fixture
def model(client):
    return client.fit(CLEAN)["model_id"]


ORDINARY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", "),
    "padded": CLEAN.replace(",", " , "),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "quoted": "\n".join('"' + line.replace(",", '", "') + '"' for line in LINES),
    "spellings": CLEAN.replace("0.28", ".28").replace("1200", "1.2E+03").replace("7,", "+7.,"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": '"' + EUROPEAN.strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "title": "Results\n\n" + CLEAN,
    "title with commas": "Results, March 2024\n\n" + CLEAN,
    "title with as many commas": "Results, March, site 2\n\n" + CLEAN,
    "title with more commas": "Results for north, south, east, and west\n\n" + CLEAN,
    "title from a sheet": "Results;;\nBy Ann, 2024;;\n;;\n" + EUROPEAN,
    "title with a note at the right": "Rates,,,,,(Unit: %)\n" + with_column("p,q,r", ["x,y,z"] * 5),
    "title with no gap": "Results\n" + CLEAN,
    "title that is a year": "2024\n\n" + CLEAN,
    "comments": "# exported\n# by hand, twice\n" + CLEAN,
    "excel's hint": "sep=;\n" + EUROPEAN,
    "title with a gap under the header": "Results\n\n" + CLEAN.replace("c\n", "c\n\n"),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "bare separators": ",,\n" + CLEAN + ",,,\n , ,\n",
    "bare separators among labelled rows": with_column("name", LABELS).replace("\nr", "\n,,,\n , ,,\nr"),
    "spaces alone": CLEAN.replace(",", " "),
    "lined up": "\n".join("".join(f"{cell:>9}" for cell in line.split(",")) + "  " for line in LINES),
    "spaces and tabs": CLEAN.replace(",", "  ", 7).replace(",", " \t", 2).replace(",", " "),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "spaces under a title": "Results for March 2024\n\n" + CLEAN.replace(",", " "),
    "unicode minus": CLEAN.replace("-3", "\u22123").replace("-8", "\u20138"),
    "labels that end in numbers": with_column("run name", [f"Run {1000 + i}" for i in range(5)]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing on the header": CLEAN.replace("c\n", "c,\n"),
    "trailing on the rows": "a,b,c\n" + HEADERLESS.replace("\n", ",\n"),
    "id": with_column("ID", [1001, 1002, 1003, 1004, 1005]),
    "r's counter": with_column('""', ['"1"', '"2"', '"3"', '"4"', '"5"']),
    "r's write.table": "a,b,c\n" + with_column("", LABELS).partition("\n")[2],
    "nameless labels last": "\n".join(f"{line},{label}" for line, label in zip(LINES, ["", *LABELS], strict=True)),
    "pandas twice": with_column("", range(5), with_column("Unnamed: 0", range(5)).split("\n")),
    "text": with_column("note", ['"x, y"', '"two\nlines"', "NA", '5" pipe', "2024_01"]),
    "dates and decimal commas": with_column("day", ["01.02.2024"] * 5, EUROPEAN.replace(",", "@").split())
    .replace(",", ";")
    .replace("@", ","),
    "lists in a cell": with_column("genes", ["1017|1019|7157|4609|5290"] * 5),
    "title over cells of several lines": "Results\n" + EUROPEAN.replace("\n", ';"wet, cold\n\n3, 4\nlate, 5"\n'),
    "name that ends in a line break": CLEAN.replace("c", '"c\n"'),
    "title with quotes": '"Big" study\n\n' + CLEAN,
    "r's numbered write.table": "a,b,c\n" + with_column("", range(1, 6)).partition("\n")[2],
    "reset_index": with_column("index", range(5)),
    "dates": with_column("day", [f"0{day}.02.2024" for day in range(1, 6)]),
    "empty column": with_column("spare", [""] * 5),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_an_ordinary_file_gives_the_clean_result(client, model, form):
    assert_clean(client.fit(ORDINARY[form]))
    scores = client.call("/transform", ORDINARY[form], model_id=model)["scores"]
    assert_close(scores, pca_core.fit(ROWS).transform(ROWS))


@pytest.mark.parametrize(
    ("text", "status", "phrase", "remedy"),
    [
        (CLEAN + "20.53,1202.75,8.125\n", 422, "totals", {"skip_footer": 1}),
        (with_column("name", LABELS) + "\nTotal,20.5,1203,\n,,,\n", 422, "totals", {"skip_footer": 1}),
        (with_column("name", LABELS) + "\nMean,4.106,240.55,1.625", 422, "totals", {"skip_footer": 1}),
        (with_column("name", LABELS) + "\nTotal,20.5,1203,8\nSD,4,5,3", 422, "skip_footer=2", {"skip_footer": 2}),
        (with_column("name", LABELS) + "\nMean,4.1,240,1.6\nSD,4,5,3", 422, "skip_footer=2", {"skip_footer": 2}),
        ("n,a,b\np,1,2\nTotal,1,2\nq,3,5\nTotal,3,5\nTotal,4,7", 422, "totals", None),
        (
            ",x,y,z\n" + with_column("", LABELS, ["2020,2021,2022", *LINES[1:]]).replace("1200", "12"),
            422,
            "second header",
            None,
        ),
        (CLEAN.replace("c\n", "c\n\ncm,kg,%\n"), 422, "units row", {"skip_after_header": 1}),
        ("Jan,120,135,150\nFeb,130,120,150\nMar,150,125,120\nApr,110,140,135", 422, "header=true", None),
        ("p,true,false\nq,false,true\nr,true,true", 422, "'true'", None),
        ("p,0,1\nq,3,2\nr,1,5\ns,2,2", 422, "header=true", None),
        ("x,2.5\n3.1,4.9\n5.2,1.3\n2.2,8.1", 422, "header=true", None),
        ("plot,1043,877,2210\np,1,2,3\nq,3,1,2", 422, "header=true", None),
        ("d;a;b\n01.02.2024;1.234;2\n02.02.2024;987;7", 422, "thousands", None),
        pytest.param("a;b\n" + "1;2\n3;1\n" * 50_000 + "1.234;2", 422, "thousands", None, id="a late mark"),
        (CLEAN + "Source: us\n", 422, "skip_footer", {"skip_footer": 1}),
        (CLEAN.replace("c\n", "c\ncm,kg,%\n"), 422, "units row", {"skip_after_header": 1}),
        ("size,size,mass\n" + CLEAN, 422, "skip_rows", {"skip_rows": 1}),
        ("size,,mass\n" + CLEAN, 422, "skip_rows", {"skip_rows": 1}),
        (CLEAN.replace("1200", '"1,200"'), 422, "thousands", {"decimal": "."}),
        (CLEAN.replace("1200", "1,200"), 422, "thousands", None),
        (EUROPEAN.replace("1200", "1.200"), 422, "thousands", {"decimal": ","}),
        (EUROPEAN.replace("1200", "1 200"), 422, "thousands", {"decimal": ","}),
        ("a;b\n1,200;3\n2,500;4\n", 422, "thousands", None),
        ("a;b\n1.200;3\n2.500;4\n", 422, "thousands", None),
        ('a,b\n"1,200.5",3\n"2,500.5",4\n', 422, "thousands", None),
        ("a,b\n12%,3\n15%,4\n", 422, "'12%'", None),
        (CLEAN.replace(",", "~"), 422, "delimiter", {"delimiter": "~"}),
        (CLEAN.replace(",", "\t").replace("\t4", "\t\t4"), 422, "a space as delimiter", {"delimiter": " "}),
        (("Été\n\n" + CLEAN).encode("cp1252"), 400, "encoding=windows-1252", {"encoding": "windows-1252"}),
        (CLEAN.encode("utf-16"), 422, "encoding=utf-16", {"encoding": "utf-16"}),
        (CLEAN.encode("utf-16-le"), 422, "utf-16-le", {"encoding": "utf-16-le"}),
        (CLEAN.replace("c\n", "c\ncm,-,-\n"), 422, "skip_after_header=1", {"skip_after_header": 1}),
        (CLEAN.replace("c\n", "c\nHow tall?,How old?,Why?\ncm,y,%\n"), 422, "header=2", {"skip_after_header": 2}),
        ("Results\n\n" + CLEAN.replace("c\n", "c\ncm,kg,%\n"), 422, "header=1", {"skip_after_header": 1}),
        (with_column("day", ["codes", *DAYS], [LINES[0], "5,2,1", *LINES[1:]]), 422, "codes", {"skip_after_header": 1}),
        (CLEAN + '1,2,"3', 400, "line 7", None),
        (CLEAN + "1,2", 422, "truncated", None),
        (CLEAN.replace("a,b", "a,a"), 422, "Duplicate", None),
        ("a,b,c\n", 422, "no rows", None),
        (b"PK\x03\x04...", 415, "Save the sheet as CSV", None),
    ],
)
def test_an_ambiguous_file_gets_its_cause_and_the_option_that_settles_it(client, text, status, phrase, remedy):
    refused(client.send_table("/fit", text), status, phrase)
    if remedy:
        assert_clean(client.fit(text, **remedy))


@pytest.mark.parametrize("header", ["0,1,2", "900,902,904", "2019,2020,2021", "1350.5,1352.4,1354.4"])
def test_a_header_of_numbers_must_be_declared(client, header):
    text = f"{header}\n{HEADERLESS}"
    refused(client.send_table("/fit", text), 422, "header=true")
    assert_clean(client.fit(text, header=True), header.split(","))
    assert client.fit(text, header=False)["n_samples"] == 6
    assert_clean(client.fit(with_column("sample", LABELS, text.split())), header.split(","))


@pytest.mark.parametrize(
    "text",
    ["1,2,3\n4,5,6\n7,8,10", "1,2,setosa\n4,5,setosa\n7,9,other", "1,5;2,25\n2;3,5\n4,5;1", "# by me\n1,2.5\n3,1\n4,4"],
)
def test_a_first_line_of_ordinary_numbers_is_data(client, text):
    summary = client.fit(text)
    assert summary["n_samples"] == 3
    assert client.call("/transform", text, model_id=summary["model_id"])["scores"]


@pytest.mark.parametrize(
    ("cell", "phrase"),
    [("#DIV/0!", "#DIV/0!"), ("ca. 12", "ca. 12"), ("inf", "infinite"), ("", "missing"), ("TRUE", "TRUE")],
)
def test_a_bad_cell_is_placed(client, cell, phrase):
    text = "Title\n\n" + CLEAN.replace("5.5", cell).replace("\n0.28", "\n\n0.28")
    problem = refused(client.send_table("/fit", text), 422, "line 7", phrase)
    assert (problem["row"], problem["column"]) == (2, "b")


@pytest.mark.parametrize("header", ["country,2020,7,1", "sample,0,5,10", "id,1,2,3", '"","1","2","3"', "plot,0,1,2"])
def test_numbers_beside_the_labels_name_are_names(client, header):
    text = header + "\n" + with_column("", LABELS).partition("\n")[2].replace(",2,-8,1", ",2.0,-8,1")
    assert client.fit(text.replace("1200", "1.2").replace("9.75,3", "9.75,3.5"))["n_samples"] == 5


def test_rows_that_only_happen_to_add_up_are_data(client, model):
    assert client.fit("a,b\n0,0\n0,1\n0,0\n1,0\n1,1")["n_samples"] == 5
    assert len(client.call("/transform", "a,b,c\n1,1,1\n2,2,2\n3,3,3\n6,6,6", model_id=model)["scores"]) == 4


def test_the_decimal_mark_is_found_however_late_it_comes(client):
    assert client.fit("a;b\n" + "1;2\n3;1\n" * 50_000 + "2,0;1,5")["mean"] == pytest.approx([2, 1.5])


def test_polars_files_tensors_and_unusual_labels(client):
    pl.from_pandas(FRAME).write_ipc(file := io.BytesIO())
    assert_clean(client.fit(file.getvalue(), ARROW_FILE))
    months = pa.table(pd.DataFrame({"month": pd.period_range("2024-01", periods=5, freq="M")}))
    for labels in (pa.array([uuid.UUID(int=i) for i in range(5)]), pa.array([Decimal(10**18 + i) for i in range(5)])):
        table = months.append_column("id", labels).append_column("v", pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS))
        summary = client.fit(parquet(table), PARQUET, return_scores=True)
        assert_clean(summary, ["v[0]", "v[1]", "v[2]"])
        assert summary["index"] == list(map(str, labels.to_pylist()))


def test_periods_label_rows_as_pandas_shows_them(client):
    for frequency in ["Y-JUN", "Q-MAR", "2M", "W-SUN", "W-FRI", "D", "h", "min", "s"]:
        periods = pd.period_range("1969-12-30", periods=5, freq=frequency)
        summary = client.fit(parquet(pa.table(FRAME.set_axis(periods))), PARQUET, return_scores=True)
        assert summary["index"] == list(map(str, periods))


@pytest.mark.parametrize("charset", ["windows-1252", "utf-16"])
def test_a_declared_charset_is_honoured(client, charset):
    assert_clean(client.fit(("é" + CLEAN).encode(charset), f"text/csv; charset={charset}"), ["éa", "b", "c"])


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<f2", ">i4", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy(client, dtype, order):
    array = np.abs(ROWS).clip(0, 200).astype(dtype, order=order)
    assert_close(client.fit(npy(array), NPY)["eigenvalues"], pca_core.fit(array).eigenvalues)


FILES = {
    "text/csv": CLEAN.encode(),
    "application/json": FRAME.to_json(orient="split").encode(),
    ARROW_STREAM: arrow(pa.table(FRAME)),
    ARROW_FILE: arrow(pa.table(FRAME), pa.ipc.new_file, compression="lz4"),
    PARQUET: parquet(pa.table(FRAME)),
}


@pytest.mark.parametrize("media_type", FILES)
def test_each_format_plain_gzipped_or_in_a_form(client, media_type):
    content = FILES[media_type]
    assert_clean(client.fit(content, media_type))
    assert_clean(client.fit(content, "application/x-www-form-urlencoded"))
    assert_clean(client.fit(gzip.compress(content), media_type, headers={"content-encoding": "gzip"}))
    for part in [("data", content, "application/vnd.ms-excel"), ("data.gz", gzip.compress(content))]:
        summary = ok(client.post("/fit", files={"file": part}, data={"n_components": "2", "features": NAMES}))
        assert_clean(summary)
        assert summary["n_components"] == 2
    assert_clean(
        ok(client.post("/fit", content=iter([content[:9], content[9:]]), headers={"content-type": media_type}))
    )


@pytest.mark.parametrize("media_type", [NPY, ARROW_STREAM, ARROW_FILE, PARQUET])
@pytest.mark.parametrize("lost", [1, 8, 50])
def test_a_truncated_file_is_refused(client, media_type, lost):
    content = FILES.get(media_type, npy(ROWS))
    refused(client.send_table("/fit", content[:-lost], media_type), 400, "truncated")
    refused(client.send_table("/fit", gzip.compress(content)[:-lost], media_type), 400, "truncated")


def test_npy_that_is_not_a_matrix_of_numbers(client):
    refused(client.send_table("/fit", npy(ROWS.astype(object)), NPY), 422, "object")
    refused(client.send_table("/fit", npy(ROWS.astype(complex)), NPY), 422, "complex")
    refused(client.send_table("/fit", npy(ROWS[0]), NPY), 422, "2-D")


def test_records_may_differ_in_order_and_in_keys(client):
    records = FRAME.to_dict("records")
    records[1] = dict(reversed(records[1].items())) | {"note": "late"}
    assert_clean(client.fit(records))
    late_duplicate = '{"data": [' + '{"a": 1}, {"a": 2}, ' * 20_000 + '{"a": 1, "a": 2}' + ', {"a": 3}' * 30_000 + "]}"
    refused(client.post("/fit", content=late_duplicate), 422, "duplicate")
    del records[3]["b"]
    assert refused(client.send_table("/fit", records), 422, "missing")["column"] == "b"


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 3)])
def test_a_column_of_lists_is_that_many_columns(client, kind):
    table = pa.table({"id": [2**60 + i for i in range(5)], "v": pa.array(ROWS.tolist(), kind)})
    summary = client.fit(parquet(table), PARQUET, features="v", return_scores=True)
    assert_clean(summary, ["v[0]", "v[1]", "v[2]"])
    assert summary["index"] == table["id"].to_pylist()
    assert_close(client.call("/transform", ROWS, model_id=summary["model_id"])["scores"], summary["scores"], 1e-6)


def test_lists_of_unequal_length_are_placed(client):
    table = pa.table({"v": [[1.0, 2.0], [3.0, 4.0], [5.0]]})
    assert refused(client.send_table("/fit", parquet(table), PARQUET), 422, "equally long")["row"] == 2
    assert client.fit(parquet(table.append_column("x", [[1, 2, 4]])), PARQUET, exclude="v")["features"] == ["x"]


@pytest.mark.parametrize("index", [pd.Index([9, 7, 5, 3, 40], name="key"), pd.Index(LABELS), pd.RangeIndex(10, 15)])
def test_a_stored_pandas_index_labels_the_rows(client, index):
    summary = client.fit(FRAME.set_axis(index).to_parquet(), PARQUET, return_scores=True)
    assert_clean(summary)
    assert summary["index"] == list(index)


def test_parquet_with_delta_encoded_text(client):
    table = pa.table(FRAME.assign(name=LABELS))
    assert_clean(
        client.fit(parquet(table, use_dictionary=False, column_encoding={"name": "DELTA_BYTE_ARRAY"}), PARQUET)
    )


def test_parquet_whose_metadata_would_abort_pyarrow(client):
    content = parquet(pa.table(FRAME.assign(name=LABELS)))
    # In Thrift, the text column's histogram of definition levels, [0, 5], becomes [0, 5, 0].
    before, histogram, after = content.rpartition(b"\x26\x00\x0a")
    footer = int.from_bytes(content[-8:-4], "little") + 1
    assert histogram
    damaged = before + b"\x36\x00\x0a\x00" + after[:-8] + footer.to_bytes(4, "little") + b"PAR1"
    refused(client.send_table("/fit", damaged, PARQUET), 400, "histogram")


def test_arrow_types(client):
    table = pa.table(
        {
            "when": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
            "kind": pa.array(["x", None, "x"]).dictionary_encode(),
            "small": pa.array([0.5, 1, 3], pa.float32()),
            "large": pa.array([2**24 + 1, 2**24 + 3, 2**24 + 5], pa.int32()),
            "flag": [True, False, False],
            "money": pa.array([1, 2, 6]).cast(pa.decimal128(30, 2)),
            "blob": [b"\xff", b"", b""],
        }
    )
    for content, media_type in [(arrow(table), ARROW_STREAM), (parquet(table), PARQUET)]:
        summary = client.fit(content, media_type, return_scores=True)
        assert summary["mean"] == pytest.approx([1.5, 2**24 + 3, 1 / 3, 3], rel=1e-12)
        assert [column["reason"] for column in summary["ignored_columns"]] == ["row labels", "text", "text"]
        assert summary["index"] == ["2024-01-01", "2024-01-02", "2024-01-03"]


def test_true_and_false_count_as_one_and_zero(client):
    assert client.fit("x,ok\n1,TRUE\n2,false\n4,True\n9,true")["mean"] == [4, 0.75]
    assert client.fit([{"x": 1, "ok": True}, {"x": 2, "ok": False}])["mean"] == [1.5, 0.5]


def test_new_rows_are_matched_by_name(client, model):
    expected = client.call("/transform", ROWS[:1], model_id=model)["scores"]
    for rows in ["extra, C ,A,b\n#DIV/0!,-3,1.5,2.25", [{"c": -3, "B": 2.25, "a": 1.5, "more": [1]}]]:
        assert_close(client.call("/transform", rows, model_id=model)["scores"], expected)
    assert refused(client.send_table("/transform", "a,c,d\n1,2,3", model_id=model), 422, "'b'")["column"] == "b"
    refused(client.send_table("/transform", "a,b,c\n1,x,3", model_id=model), 422, "'x'")
    twins = client.fit("t,T\n1,2\n3,1\n4,4")["model_id"]
    refused(client.send_table("/transform", "t,u\n1,2", model_id=twins), 422, "'T'")


def test_unnamed_columns_are_matched_by_position(client):
    summary = client.fit(ROWS, exclude=["x1"], return_scores=True)
    for rows in (ROWS, ROWS[:, 1:], FRAME[["b", "c"]].to_csv(), FRAME[["b", "c"]].assign(name=LABELS).to_csv()):
        assert_close(client.call("/transform", rows, model_id=summary["model_id"])["scores"], summary["scores"])
    refused(client.send_table("/transform", "n,b,c\n7,1,2", model_id=summary["model_id"]), 422, "needs 2")
    refused(client.send_table("/fit", ROWS, skip_rows=1), 422, "only to CSV")


@pytest.mark.parametrize(
    ("table", "options", "labels"),
    [
        (CLEAN, {}, None),
        (with_column("id", ["007", "8", "NA", "8", "1.50"]), {}, ["007", "8", "NA", "8", "1.50"]),
        (with_column("group", "xxyyy", with_column("name", LABELS).split()), {}, LABELS),
        (with_column("id", range(5), with_column("name", LABELS).split()), {"index_column": "name"}, LABELS),
        ({"data": ROWS.tolist(), "index": [1, "b", None, 2.5, [1, 2]]}, {}, [1, "b", None, 2.5, "[1, 2]"]),
        ({"data": [[2**62 + 1, 1, 2, 3]], "columns": ["id", *NAMES]}, {}, [2**62 + 1]),
    ],
)
def test_row_labels(client, model, table, options, labels):
    assert client.call("/transform", table, model_id=model, **options)["index"] == labels


def test_missing_values_at_fit(client):
    text = "a,b,y,note\nNA,2,1,\n2,,2,x\n3,7,4,NA\n7,1,3,x\n8,2,9,x"
    dropped = client.fit(text, missing="drop", target="y", return_scores=True)
    assert (dropped["index"], dropped["dropped_rows"], len(dropped["scores"])) == ([2, 3, 4], 2, 3)
    filled = client.fit(text, missing="mean", target="y")
    assert_close(filled["eigenvalues"], pca_core.fit([[5, 2], [2, 3], [3, 7], [7, 1], [8, 2]]).eigenvalues)
    refused(client.send_table("/fit", text + "\n1,1,,x", missing="mean", target="y"), 422, "never filled")
    refused(client.send_table("/fit", "a,b\n1,\n,2", missing="drop"), 422, "All 2 rows")

    reply = client.call("/transform", [[5, 3], [None, None]], model_id=filled["model_id"])
    assert reply["imputed_rows"] == [1]
    assert np.abs(reply["scores"]).max() < 1e-12
    refused(client.send_table("/outliers", [[None, 1]], model_id=filled["model_id"]), 422, "missing=estimate")


def test_a_missing_cell_is_estimated_from_its_row(client):
    model = client.fit([[x, 2 * x + 1] for x in range(20)])["model_id"]
    reply = client.call("/transform", [[15, None], [15, 31]], model_id=model, missing="estimate")
    assert_close(*reply["scores"], 1e-6)


READERS = {
    "text/csv": lambda content: pd.read_csv(io.BytesIO(content)),
    "text/tab-separated-values": lambda content: pd.read_csv(io.BytesIO(content), sep="\t"),
    NPY: lambda content: pd.DataFrame(np.load(io.BytesIO(content))),
    ARROW_STREAM: lambda content: pa.ipc.open_stream(content).read_pandas(),
    ARROW_FILE: lambda content: pa.ipc.open_file(content).read_pandas(),
    PARQUET: lambda content: pq.read_table(pa.BufferReader(content)).to_pandas(),
}


@pytest.mark.parametrize("media_type", READERS)
def test_results_come_in_the_accepted_format_and_go_back_in(client, model, media_type):
    text, accept = with_column("id", range(5)), {"accept": f"application/json;q=0.5, {media_type}"}
    reply = client.send_table("/transform", text, headers=accept, model_id=model)
    assert (reply.headers["content-type"].partition(";")[0], reply.headers["pca-model-id"]) == (media_type, model)
    assert_close(READERS[media_type](reply.content).iloc[:, -3:], pca_core.fit(ROWS).transform(ROWS))
    restored = client.call("/inverse-transform", reply.content, media_type, model_id=model)
    assert_close(restored["data"], ROWS)
    assert restored["index"] == (None if media_type == NPY else list("01234"))
    flags = client.send_table("/outliers", [[1, 2, 3], [1e6, 0, 0]], headers=accept, model_id=model)
    assert READERS[media_type](flags.content).iloc[:, -1].tolist() == [False, True]


def test_text_stays_text_in_a_spreadsheet(client):
    labels = ["=1+1", "@x", "-2+3", "-5", 'a,"b"\nc']
    table = {"data": ROWS.tolist(), "columns": ["=a", "index", "c"], "index": labels}
    summary = client.fit(table, return_scores=True)
    scores = {"data": summary["scores"], "index": labels}
    reply = client.send_table(
        "/inverse-transform", scores, headers={"accept": "text/csv"}, model_id=summary["model_id"]
    )
    header, *rows = csv.reader(io.StringIO(reply.text))
    assert header == ["_index", "'=a", "index", "c"]
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "'-2+3", "-5", labels[4]]
    assert float(rows[0][3]) == pytest.approx(-3)
