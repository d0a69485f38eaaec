"""Jobs whose roots are in a bucket, and what both kinds of root promise."""

import gzip
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import pca_core
from pca_core import InvalidOption
from pca_service.errors import DestinationTaken, ServiceError, SourceChanged
from pca_service.jobs import data_bucket
from pca_service.jobs.data_bucket import DataBucket
from pca_service.jobs.data_root import DataFolder
from pca_service.jobs.output_bucket import OutputBucket
from pca_service.jobs.output_root import OutputFolder
from pca_service.jobs.parts import Part, PartReader
from pca_service.limits import Limits
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.formats import parquet
from tests.job_client import finished, model_of, read_folder, submit, succeeded
from tests.reference import assert_close
from tests.server import refused, serving

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 4)).cumsum(axis=1), columns=list("abcd"))
TREE = [
    *("a.csv", "a/1.csv", "a/2.PARQUET", "a/b/3.csv.gz", "a-b/4.csv", "a/notes.txt", "a/_tmp/5.csv", "a/.6.csv"),
    *("day=1/x [1].csv", "day=2/é 100%+#?.csv", "[a]/7.csv"),
]


def keys(bucket):
    return sorted(each["path"] for each in bucket.list().collect())


@pytest.fixture(scope="module")
def lake(s3):
    """A server whose roots are in a bucket, and that bucket."""
    bucket, matrix = s3.open(url := s3.new_url()), io.BytesIO()
    sparse.save_npz(matrix, sparse.csr_array(FRAME.to_numpy()))
    for path, content in {
        "in/mixed/1.parquet": FRAME[:5000].to_parquet(row_group_size=1000),
        "in/mixed/2.csv": FRAME[5000:8000].to_csv(index=False).encode(),
        "in/mixed/3 é%.csv.gz": gzip.compress(FRAME[8000:8500].to_csv(index=False).encode()),
        "in/mixed/4.jsonl": FRAME[8500:].to_json(orient="records", lines=True, double_precision=15).encode(),
        "in/sparse.npz": matrix.getvalue(),
        "in/cut.parquet": FRAME.to_parquet()[:-9],
        "in/late.csv": FRAME.to_csv(index=False).encode() + b"1,2,oops,4\n",
        "in-private/secret.csv": b"a,b\n1,2\n",
    }.items():
        bucket.put(path, content)
    with serving("memory", "--data-root", f"{url}/in", "--output-root", f"{url}/out/", "--part-mb", 0.1) as server:
        server.client.fit(FRAME.to_csv(index=False), model_id="m")
        yield server.client, url, bucket


@pytest.mark.parametrize("source", ["mixed", "sparse.npz"])
def test_files_in_a_bucket_are_fitted_and_scored(s3, lake, source):
    client, url, bucket = lake
    assert_close(model_of(client, submit(client, source))["eigenvalues"], pca_core.fit(FRAME).eigenvalues)
    options = {"operation": "transform", "model_id": "m", "destination": f"of {source}/é=1"}
    job = succeeded(client, submit(client, source, **options))
    found = read_folder(s3, f"{url}/out/{job['destination']}").select("^PC.*$")
    assert_close(found.to_numpy(), client.call("/transform", FRAME.to_numpy(), model_id="m")["scores"])
    marks = [key.rpartition("/")[2] for key in keys(bucket) if key.startswith(f"out/of {source}/é=1/_")]
    assert marks == ["_SUCCESS", f"_model-m.{job['job_id']}"]
    for destination in (job["destination"], f"of {source}", f"{job['destination']}/inside"):
        refused(client.post("/jobs", json=options | {"source": source, "destination": destination}), 409)


@pytest.mark.parametrize(("source", "phrase"), [("cut.parquet", "damaged"), ("late.csv", "Row 9000 (line 9002)")])
def test_a_failed_job_leaves_nothing_in_the_bucket(lake, source, phrase):
    client, _, bucket = lake
    job = finished(client, submit(client, source, operation="transform", model_id="m", destination="failed"))
    assert phrase in job["error"]["detail"]
    assert [key for key in keys(bucket) if job["job_id"] in key or key.startswith("out/failed")] == []


def test_no_source_leads_outside_the_prefix(lake):
    client, url, _ = lake
    outside = ["../in-private", "mixed/../../in-private/secret.csv", "%2E%2E/in-private", "../*/*.csv", "-private"]
    for source in [*outside, f"{url}/in-private/secret.csv", "/secret.csv", "a\0", "é" * 1000]:
        refused(client.post("/jobs", json={"source": source}), 422, "data root")
    assert succeeded(client, submit(client, f"{url}/in/sparse.npz"))["n_files"] == 1


def test_a_source_names_the_same_files_as_in_a_folder(s3, tmp_path):
    bucket = s3.open(url := s3.new_url())
    for path in TREE:
        bucket.put(path, b"1")
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("1")
    plain = [".", "a", "a/", "./a//b", "a/notes.txt", "a/_tmp", "a/.6.csv", "[a]", *TREE[-3:]]
    for source in [*plain, "*", "a*", "*.csv", "*/*.csv", "**/*.csv", "a/**", "**/_tmp/*", "day=[12]", "a/?.*"]:
        assert DataBucket(url).find(source) == DataFolder(tmp_path).find(source), source
    with pytest.raises(InvalidOption):
        DataBucket(url).find("a/*.txt")


def test_a_listing_goes_past_its_first_page(s3):
    bucket, paths = s3.open(url := s3.new_url()), [f"{number:04}.csv" for number in range(1001)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: bucket.put(path, b"1"), paths))
    assert DataBucket(url).find("*.csv") == paths


def test_only_the_row_groups_and_columns_that_are_read_are_downloaded(s3, monkeypatch, rng):
    frame = pd.DataFrame(rng.normal(size=(24_000, 8)), columns=list("abcdefgh"))
    s3.open(url := s3.new_url()).put("f", frame.to_parquet(row_group_size=4000, use_dictionary=False))
    monkeypatch.setattr(data_bucket, "_GAP_BYTES", 1000)
    body = (root := DataBucket(url)).open_parquet("f", root.stamp("f"))
    table = parquet.read(body, TableOptions(), Limits(), (1, 2, 3))
    for unused, share in [({0, 3, 4, 5, 7}, 3 / 16), (set(), 1 / 2)]:
        found, used = np.vstack([p.numbers for p in table.pieces(frozenset(), unused)]), list(set(range(8)) - unused)
        assert (found[:, used] == frame.to_numpy()[4000:16_000, used]).all()
        assert 1 - body.read(0, body.size).count(0) / body.size == pytest.approx(share, abs=0.05)
    assert s3.variables["AWS_SECRET_ACCESS_KEY"].encode() not in pickle.dumps(root)


def test_an_object_that_is_replaced_under_its_reader_is_named_as_the_cause(s3):
    (bucket := s3.open(url := s3.new_url())).put("f.csv", FRAME.to_csv().encode())
    reader = PartReader(root := DataBucket(url), TableOptions(), Limits())
    table = reader.table(part := Part("f.csv", root.stamp("f.csv"), 0))
    bucket.put("f.csv", FRAME[::-1].to_csv().encode())
    with pytest.raises(SourceChanged), reader.reading(part.path, part.stamp):
        list(table.pieces(frozenset()))


@pytest.fixture(params=["folder", "bucket"])
def output(request, tmp_path):
    """An output root, what reads its destination `d`, and what lists all that it holds."""
    if request.param == "folder":
        held = lambda: sorted(str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file())  # noqa: E731
        return OutputFolder(tmp_path), lambda: pl.read_parquet(tmp_path / "d"), held
    url = (s3 := request.getfixturevalue("s3")).new_url()
    return OutputBucket(url), lambda: read_folder(s3, f"{url}/d"), lambda: keys(s3.open(url))


def prepared(root, job_id):
    root.begin(job_id)
    for name in ("first try", "second try"):
        with root.draft(job_id, name) as file:
            pl.DataFrame({"job": [job_id]}).write_parquet(file)
    return root.prepare(job_id, "d", {"second try": f"part-{job_id}.parquet"}, f"_model.{job_id}")


def test_of_jobs_that_race_for_a_destination_one_gets_it(output):
    root, read, held = output

    def race(job_id):
        try:
            prepared(root, job_id)()
            return job_id
        except DestinationTaken:
            return None
        finally:
            root.discard(job_id, "d")

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(race, ["job1", "job2", "job3", "job4"]))
    assert read()["job"].to_list() == [winner]
    assert held() == ["d/_SUCCESS", f"d/_model.{winner}", f"d/part-{winner}.parquet"]


def test_a_job_that_stops_at_the_last_moment_leaves_nothing_to_read_and_can_be_cleared_up(output):
    root, read, held = output
    finish = prepared(root, "job1")
    with pytest.raises((FileNotFoundError, pl.exceptions.ComputeError)):
        read()
    assert root.with_drafts() == ["job1"]
    root.discard("job1", "d")
    with pytest.raises((ServiceError, InvalidOption)):
        finish()
    assert held() == []
    root.require_free("d")
