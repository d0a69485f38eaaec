"""Scoring from files to files."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from tests.job_client import finished, submit, succeeded
from tests.reference import assert_close
from tests.server import eventually, ok, refused, serving

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 4)).cumsum(axis=1), columns=list("abcy"))
NAMED = FRAME.assign(id=[f"row {number}" for number in range(900)])
PARQUET = "application/vnd.apache.parquet"
NOON = pd.Timestamp("2026-01-01 12:00")
PLACES = ["source_file", "source_row"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    (root / "mixed").mkdir()
    (root / "mixed/0.csv").write_text("a,b,c,y,id\n")
    NAMED[:300].to_parquet(root / "mixed/1.parquet", row_group_size=50)
    NAMED[300:700][["id", *"ycba"]].to_csv(root / "mixed/2.csv", index=False, sep=";", decimal=",")
    NAMED[700:800].to_csv(root / "mixed/3.csv.gz", index=False)
    NAMED[800:].to_json(root / "mixed/4.jsonl", orient="records", lines=True, double_precision=15)
    return root


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def service(data, results):
    with serving("memory", "--data-root", data, "--output-root", results, "--part-mb", 0.004) as server:
        server.client.fit(FRAME.to_csv(index=False), model_id="m", target="y", n_components=2)
        yield server.client


@pytest.fixture
def source(data, tmp_path):
    """A folder of the test's own, whose name is also its destination's."""
    (folder := data / tmp_path.name).mkdir()
    return folder


def scoring(folder, **options):
    return {"source": folder.name, "operation": "transform", "model_id": "m", "destination": folder.name} | options


@pytest.fixture
def score(service, source, results):
    def run(**options):
        job = succeeded(service, submit(service, **scoring(source, **options)))
        frame = pd.read_parquet(results / job["destination"])
        assert job["n_rows"] == len(frame)
        return frame

    return run


def by_route(client, operation, *table, **options):
    reply = client.send_table(f"/{operation}", *table, headers={"accept": PARQUET}, **options)
    return pd.read_parquet(io.BytesIO(reply.content))


@pytest.mark.parametrize(
    ("operation", "options"),
    [
        ("transform", {}),
        ("transform", {"n_components": 3, "normalize": True, "dtype": "float32"}),
        ("predict", {"variance": 0.9}),
        ("outliers", {"confidence": 0.9, "limits": "gaussian"}),
    ],
)
def test_a_job_writes_what_the_route_replies(service, score, operation, options):
    found = score(source="mixed", operation=operation, **options)
    expected = by_route(service, operation, NAMED.to_csv(index=False), model_id="m", **options)
    pd.testing.assert_frame_equal(found.drop(columns=PLACES), expected, rtol=1e-6 if "dtype" in options else 1e-10)
    counts = {"mixed/1.parquet": 300, "mixed/2.csv": 400, "mixed/3.csv.gz": 100, "mixed/4.jsonl": 100}
    assert found[PLACES].values.tolist() == [[path, row] for path, count in counts.items() for row in range(count)]


def test_a_result_names_the_model_that_its_alias_named_at_first(service, source, results):
    service.fit(FRAME[:100].to_csv(index=False), model_id="other", target="y", n_components=2)
    ok(service.put("/aliases/live", json={"model_id": "m"}))
    location = submit(service, **scoring(source, source="mixed", model_id="live", destination="by/day=1/"))
    ok(service.put("/aliases/live", json={"model_id": "other"}))
    job, folder = succeeded(service, location), results / "by/day=1"
    success, marker, *parts = sorted(folder.iterdir())
    assert (job["model_id"], success.name, marker.name) == ("m", "_SUCCESS", f"_model-m.{job['job_id']}")
    (schema,) = set(map(pq.read_schema, parts))
    assert (len(parts) > 8, json.loads(schema.metadata[b"pca_service"])["model_id"]) == (True, "m")
    expected = by_route(service, "transform", NAMED.to_csv(index=False), model_id="m")
    assert_close(pl.read_parquet(folder)["PC1"], expected["PC1"])
    eventually(lambda: not list(results.glob("_*")))  # the folder of drafts goes just after the success is recorded


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(900),
        pd.RangeIndex(5, 1805, 2),
        pd.date_range("2026-01-01", periods=900, freq="min", tz="Europe/Oslo"),
        pd.Index(np.arange(900, dtype=np.uint64) ** 2 + 2**63),
        pd.CategoricalIndex(list("xyz") * 300).rename("kind"),
        pd.MultiIndex.from_product([list("xyz"), range(300)]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_an_index_from_pandas_comes_through_with_its_type(source, score, index):
    for number, rows in enumerate([slice(400), slice(400, 900)]):
        FRAME.set_index(index)[rows].to_parquet(source / f"{number}.parquet", row_group_size=100)
    found = score().filter(like="index")
    assert list(found.itertuples(index=False, name=None)) == list(index.to_frame().itertuples(index=False, name=None))


def test_a_row_group_that_is_decoded_whole_gives_the_same_results(service, source, score, rng):
    """Large enough to be read a column at a time, and to fill more than one row group of results."""
    frame = pd.DataFrame(rng.integers(9, size=(140_000, 4), dtype=np.int8), columns=list("cbad")).astype({"a": "f4"})
    for name in ("1.parquet", "2.parquet"):
        frame.assign(id=frame.index.astype(str), note="x").to_parquet(source / name)
    found, expected = score(), by_route(service, "transform", (source / name).read_bytes(), PARQUET, model_id="m")
    pd.testing.assert_frame_equal(found.drop(columns=PLACES), pd.concat([expected] * 2, ignore_index=True))


def test_rows_without_labels_are_known_by_their_place(service, source, score):
    lines = FRAME[list("abc")].to_csv(index=False).splitlines()
    lines[100:100], lines[700:700] = ["", ""], [",,"]
    (source / "gaps.csv").write_text(text := "\n".join(lines))
    found = score(missing="mean")
    assert (list(found), found["source_row"].tolist()) == (["PC1", "PC2", *PLACES], list(range(901)))
    assert_close(found["PC1"], by_route(service, "transform", text, model_id="m", missing="mean")["PC1"])


def test_a_labelled_row_keeps_its_number_though_bare_rows_are_left_out(source, score):
    lines = NAMED.to_csv(index=False).splitlines()
    lines[100:100], lines[700:700] = [",,,,"], [",,,,"]
    (source / "sheet.csv").write_text("\n".join(lines))
    found = score()
    assert found["index"].tolist() == NAMED["id"].tolist()
    assert pd.read_csv(source / "sheet.csv")["id"][found["source_row"]].tolist() == NAMED["id"].tolist()


def test_the_first_file_settles_the_labels_and_the_order_of_unnamed_features(service, source, score):
    model = service.fit(FRAME.to_numpy())["model_id"]
    first, second = NAMED[:50].rename(columns={"id": "tag"}), NAMED[50:100].assign(tag="same")
    first.to_csv(source / "1.csv", index=False)
    second[second.columns[::-1]].to_csv(source / "2.csv", index=False)
    found = score(model_id=model)
    assert found["index"].tolist() == [*first["tag"], *second["tag"]]
    assert_close(found.filter(like="PC"), service.call("/transform", FRAME[:100].to_numpy(), model_id=model)["scores"])


def test_sparse_and_transposed_files_are_scored(service, source, score):
    model, rows = service.fit(FRAME.to_numpy())["model_id"], FRAME.to_numpy().clip(0)
    sparse.save_npz(source / "1.npz", sparse.csr_array(rows[:500]))
    sparse.save_npz(source / "2.npz", sparse.csr_array(rows[500:]))
    assert_close(score(model_id=model).filter(like="PC"), service.call("/transform", rows, model_id=model)["scores"])
    NAMED.set_index("id").T.to_csv(source / "across.csv")
    found = score(source=f"{source.name}/across.csv", destination="across", transpose=True)
    expected = by_route(service, "transform", NAMED.to_csv(index=False), model_id="m")
    pd.testing.assert_frame_equal(found.drop(columns=PLACES), expected)


@pytest.mark.parametrize(
    ("last", "phrases"),
    [
        (NAMED.assign(b=NAMED["b"].mask(NAMED.index == 850)), ["In ", "2.csv: Row 850 (line 852), column 'b'"]),
        (NAMED, ["2.csv", "type int64"]),
        (FRAME, ["2.csv", "no column 'id'"]),
        (NAMED.drop(columns="c"), ["2.csv", "no column 'c'"]),
    ],
)
def test_a_failed_job_names_the_cause_and_leaves_nothing(service, source, results, last, phrases):
    (NAMED if "Row" in phrases[1] else FRAME.assign(id=range(900))).to_parquet(source / "1.parquet")
    last.to_csv(source / "2.csv", index=False)
    job = finished(service, submit(service, **scoring(source)))
    assert all(phrase in job["error"]["detail"] for phrase in phrases), job
    assert [*results.glob("_*"), *results.glob(source.name)] == []


@pytest.mark.parametrize(
    ("first", "later", "kept"),
    [
        (1, "7", 7),
        (1, 7.0, 7),
        ("a", 7, "7"),
        (NOON, "2026-01-01T12:00", NOON),
        (NOON, NOON.date(), NOON.normalize()),
        (1, "007", None),
        (True, 2, None),
        (NOON, 7, None),
        (NOON.date(), NOON, None),
        (NOON.tz_localize("Europe/Oslo"), NOON, None),
    ],
)
def test_a_label_of_another_type_than_the_first_is_never_changed(service, source, score, first, later, kept):
    for number, label in enumerate([first, later]):
        FRAME[:1].assign(id=label).to_parquet(source / f"{number}.parquet")
    if kept is None:
        job = finished(service, submit(service, **scoring(source, index_column="id")))
        assert "would change" in job["error"]["detail"]
    else:
        assert score(index_column="id")["index"].tolist() == [first, kept]


def test_a_job_never_overwrites(service, source, results, score):
    score(source="mixed")
    (results / "kept").mkdir()
    (results / "kept/notes.txt").write_text("mine")
    for destination in (source.name, f"{source.name}/inside", "kept", "kept/notes.txt", "kept/notes.txt/x"):
        problem = refused(service.post("/jobs", json=scoring(source, source="mixed", destination=destination)), 409)
        assert problem["type"] == "/problems/destination-taken"
    (results / "empty").mkdir()
    assert len(score(source="mixed", destination="empty")) == 900


@pytest.mark.parametrize("destination", ["", "..", "a/../../b", "/tmp/x", "a//b", "_a", "a\0", "a\n", "link", "link/x"])
def test_no_destination_leads_outside(service, source, results, tmp_path, destination):
    (results / "link").unlink(missing_ok=True)
    (results / "link").symlink_to(tmp_path)
    refused(service.post("/jobs", json=scoring(source, source="mixed", destination=destination)), 422, "output root")


@pytest.mark.parametrize(
    ("options", "status", "phrase"),
    [
        ({"scaling": "none"}, 422, "no option 'scaling'"),
        ({"operation": "predict", "dtype": "float32"}, 422, "no option 'dtype'"),
        ({"operation": "fit"}, 422, "no option 'destination'"),
        ({"destination": None}, 422, "needs both"),
        ({"missing": "drop"}, 422, "missing should be"),
        ({"n_components": 9}, 422, "n_components"),
        ({"model_id": "absent"}, 404, "no model"),
    ],
)
def test_options_are_checked_at_once(service, source, options, status, phrase):
    refused(service.post("/jobs", json=scoring(source, source="mixed", **options)), status, phrase)
