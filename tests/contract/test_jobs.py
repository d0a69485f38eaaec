"""Jobs, in the service and on a real Dask cluster."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pca_core
from pca_service.errors import Unavailable
from pca_service.jobs import cluster as on_dask
from tests.job_client import GATED, finished, gate, model_of, read_folder, submit, succeeded
from tests.object_store import WEED
from tests.reference import assert_close
from tests.server import BIN, environment, eventually, free_port, ok, refused, serving

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 4)).cumsum(axis=1) + 1e6, columns=list("abcy"))
COUNTS = np.random.default_rng(0).poisson(np.tile(np.eye(4) + 0.1, (100, 110)) * np.linspace(2.5, 0.25, 440))
COPIES = 18  # enough for three levels of the tree that adds them up
MIDDLE = "many/09.parquet"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    FRAME.to_csv(outside / "secret.csv")
    root = outside / "root"
    for folder in ("mixed/deeper", "leaky", "many", "broken", "unlike"):
        (root / folder).mkdir(parents=True)
    FRAME[:300].to_parquet(root / "mixed/1.parquet", row_group_size=100)
    FRAME[300:302][list("ycba")].assign(note="x").to_csv(root / "mixed/2.csv", index=False, sep=";", decimal=",")
    FRAME[302:][list("bcay")].to_csv(root / "mixed/deeper/3.csv.gz", index=False)
    (root / "mixed/_SUCCESS").touch()
    (root / "mixed/0.csv").write_text("a,b,c,y\n")
    (root / "mixed/_temporary").mkdir()
    FRAME.to_csv(root / "mixed/_temporary/copy.csv")
    (root / "mixed/again.parquet").symlink_to("1.parquet")
    (root / "leaky/link.csv").symlink_to(outside / "secret.csv")
    (root / "out").symlink_to(outside)
    for number in range(COPIES):
        (root / f"many/{number:02}.parquet").hardlink_to(root / "mixed/1.parquet")
    (root / "sparse").mkdir()
    for number, part in enumerate(np.split(COUNTS, [200, 201])):
        sparse.save_npz(root / f"sparse/{number}.npz", sparse.csr_array(part))
    sparse.save_npz(root / "sparse/empty.npz", sparse.csr_array(COUNTS[:0]))
    (root / "broken/bad.csv").write_text("a,b\n1,2\n3,oops\n4,1\n")
    (root / "unlike/1.csv").write_text("a,b\n1,2\n3,1\n")
    (root / "unlike/2.csv").write_text("a,c\n1,2\n3,1\n")
    return root


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


@pytest.fixture(scope="module")
def on_files(root, tmp_path_factory):
    """A server, and its output root."""
    output = tmp_path_factory.mktemp("output")
    with serving(tmp_path_factory.mktemp("jobs"), "--data-root", root, "--output-root", output, **GATED) as server:
        yield server, output


@pytest.fixture(scope="module")
def cramped(root):
    """One job may wait, and COUNTS does not fit in memory."""
    limits = "--max-queue", 1, "--max-cells", int(0.7 * np.count_nonzero(COUNTS))
    with serving("memory", "--data-root", root, *limits, **GATED) as server:
        yield server.client


@pytest.fixture(params=["files", "memory"])
def local(request):
    return (
        request.getfixturevalue("on_files")[0].client
        if request.param == "files"
        else request.getfixturevalue("cramped")
    )


def assert_leading_components_found(client):
    summary = model_of(client, submit(client, "sparse/*.npz", n_components=3))
    assert (summary["truncated"], summary["n_samples"]) == (True, len(COUNTS))
    assert_close(summary["eigenvalues"], pca_core.fit(COUNTS).eigenvalues[:3])


def test_sparse_parts_are_fitted_though_they_pass_the_memory_limit(cramped):
    assert_leading_components_found(cramped)


def test_jobs_are_off_by_default(client):
    refused(client.post("/jobs", json={"source": "x.csv"}), 404, "--data-root")


@pytest.mark.parametrize("source", ["mixed", "mixed/*", "mixed/**/*.*"])
def test_a_job_equals_one_fit_of_all_its_files(local, source):
    options = {"target": "y", "cv_folds": "contiguous"}
    summary, whole = model_of(local, submit(local, source, **options)), local.fit(FRAME.to_csv(index=False), **options)
    assert (summary["n_samples"], summary["features"]) == (900, list("abc"))
    assert_close(summary["eigenvalues"], whole["eigenvalues"])
    assert_close(*(local.read(f"/models/{each['model_id']}/regression")["cv_rmse"] for each in (summary, whole)))


@pytest.mark.parametrize("order", ["01", "10"], ids=["first", "last"])
@pytest.mark.parametrize("write", ["to_parquet", "to_csv"])
def test_a_file_may_lack_all_its_vectors(on_files, root, tmp_path, order, write):
    client, rows, output = on_files[0].client, FRAME[:50].to_numpy(), on_files[1]
    (folder := root / tmp_path.name).mkdir()
    frame = pd.DataFrame({"v": [None] * 50 + rows[:, :3].tolist(), "y": np.tile(rows[:, 3], 2), "id": range(100)})
    for name, half in zip(order, (frame[:50], frame[50:]), strict=True):
        getattr(half, write)(folder / f"{name}.{write.removeprefix('to_')}", index=False)
    for options in ({}, {"features": ["v", "y"]}):
        summary = model_of(client, submit(client, folder.name, missing="drop", **options))
        assert (summary["features"], summary["n_samples"]) == (["v[0]", "v[1]", "v[2]", "y"], 50)
        assert_close(summary["eigenvalues"], pca_core.fit(rows).eigenvalues)
    scoring = {"operation": "transform", "model_id": summary["model_id"], "missing": "mean", "destination": folder.name}
    succeeded(client, submit(client, folder.name, **scoring))
    found = pd.read_parquet(output / folder.name)
    shutil.rmtree(output / folder.name)
    found = found.set_index(found["index"].astype(int)).sort_index()
    assert_close(found.filter(like="PC")[50:], pca_core.fit(rows).transform(rows), 1e-6)


def test_files_must_agree_on_the_length_of_their_vectors(on_files, root, tmp_path):
    (folder := root / tmp_path.name).mkdir()
    for length in (2, 3):
        pd.DataFrame({"v": FRAME.to_numpy()[:9, :length].tolist()}).to_parquet(folder / f"{length}.parquet")
    client = on_files[0].client
    assert "but the first file's have 2" in finished(client, submit(client, folder.name))["error"]["detail"]


def test_sparse_files_without_gaps_count_towards_the_mean_that_fills_them(on_files, root, tmp_path):
    (folder := root / tmp_path.name).mkdir()
    rows = np.vstack([COUNTS[:50], 9 * COUNTS[50:100]]).astype(float)
    rows[3, 0] = np.nan
    for number, half in enumerate(np.split(rows, 2)):
        sparse.save_npz(folder / f"{number}.npz", sparse.csr_array(half))
    client = on_files[0].client
    summary = model_of(client, submit(client, folder.name, missing="mean", n_components=2))
    assert_close(summary["mean"], np.nanmean(rows, axis=0))


def test_a_job_preprocesses_each_file(local):
    summary = model_of(local, submit(local, "mixed", preprocess=["log", "snv"]))
    assert summary["preprocess"] == ["log", "snv"]
    assert_close(summary["eigenvalues"], local.fit(FRAME.to_numpy(), preprocess=["log", "snv"])["eigenvalues"])
    job = finished(local, submit(local, "unlike/1.csv", preprocess=["log", "log"]))
    assert job["error"]["detail"].startswith("In unlike/1.csv: Row 0 (line 2), column 'a' is 0")


@pytest.mark.parametrize(
    "source", ["../secret.csv", "mixed/../../secret.csv", "leaky", "leaky/link.csv", "out/*.csv", "out", "none", "a\0"]
)
def test_no_path_or_link_leads_outside(local, root, source):
    refused(local.post("/jobs", json={"source": source}), 422, "data root")
    refused(local.post("/jobs", json={"source": str(root.parent / "secret.csv")}), 422, "data root")


@pytest.mark.parametrize(
    ("source", "phrases"), [("broken", ["bad.csv", "line 3", "oops"]), ("unlike", ["2.csv", "'b'"])]
)
def test_a_failed_job_names_the_file(local, source, phrases):
    job = finished(local, submit(local, source))
    assert (job["state"], job["model_id"]) == ("failed", None)
    assert all(phrase in job["error"]["detail"] for phrase in phrases)


def test_any_replica_can_cancel_a_job_or_tell_that_it_crashed_and_clear_up(root, on_files):
    server, output = on_files
    other, scoring = server.client, {"operation": "transform", "model_id": "m", "destination": "scores"}
    with serving(server.registry, "--data-root", root, "--output-root", output, **GATED) as owner:
        with gate(root / MIDDLE) as reached:
            location = submit(owner.client, "many", model_id="never")
            reached()
            eventually(lambda: other.read(location)["progress"] == 0.5)
            assert ok(other.delete(location))["state"] == "cancelled"
            model_of(other, submit(owner.client, "mixed", model_id="m"))  # so the cancelled job has stopped
        refused(other.get("/models/never"), 404)
        assert other.read(location)["state"] == "cancelled"

        with gate(root / MIDDLE) as reached:
            location = submit(owner.client, "many", **scoring)
            reached()
            refused(owner.client.post("/jobs", json={"source": "mixed", **scoring}), 409, "another job's")
            assert ok(other.delete(location))["state"] == "cancelled"
            eventually(lambda: not list(output.iterdir()))

        with gate(root / MIDDLE) as reached:
            location = submit(owner.client, "many", **scoring)
            reached()
            owner.kill()
    assert other.read(location)["error"]["type"] == "/problems/job-interrupted"
    refused(other.get("/jobs/unknown"), 404)
    assert (len(list(output.glob("_drafts-*"))), list(output.rglob("*.parquet"))) == (1, [])
    assert succeeded(other, submit(other, "mixed", **scoring))["n_rows"] == 900
    eventually(lambda: [path.name for path in output.iterdir()] == ["scores"])  # drafts go once it has succeeded


def test_a_cancelled_job_gives_up_its_place_in_the_queue(root, cramped):
    with gate(root / MIDDLE) as reached:
        submit(cramped, MIDDLE)
        reached()
        waiting = submit(cramped, "mixed")
        refused(cramped.post("/jobs", json={"source": "mixed"}), 503)
        cramped.delete(waiting)
        following = submit(cramped, "mixed")
    succeeded(cramped, following)


@pytest.mark.parametrize(
    "change",
    [(FRAME * 2).to_parquet, lambda path: path.write_text("PAR1"), os.remove],
    ids=["rewritten", "damaged", "removed"],
)
def test_a_file_that_changes_under_a_job_is_named_as_the_cause(on_files, root, change, tmp_path):
    client = on_files[0].client
    (folder := root / tmp_path.name).mkdir()
    for number in range(10, 30):  # more than a job reads ahead
        FRAME[:100].to_parquet(folder / f"{number}.parquet")
    with gate(folder / "10.parquet") as reached:
        location = submit(client, folder.name)
        reached()
        change(folder / "29.parquet")
    error = finished(client, location)["error"]
    assert (error["type"], "29.parquet" in error["detail"]) == ("/problems/source-changed", True)


def test_a_file_that_is_removed_while_its_job_waits_is_named_as_the_cause(on_files, root):
    client = on_files[0].client
    FRAME.to_csv(root / "brief.csv")
    with gate(root / MIDDLE):
        submit(client, MIDDLE)
        waiting = submit(client, "brief.csv")
        (root / "brief.csv").unlink()
    error = finished(client, waiting)["error"]
    assert (error["type"], "brief.csv" in error["detail"]) == ("/problems/source-changed", True)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process's files")
def test_a_registry_that_fills_under_a_job_is_named_as_the_cause(root, on_files, request):
    client, pid = on_files[0].client, on_files[0].process.pid
    models, usual = client.read("/models"), resource.prlimit(pid, resource.RLIMIT_FSIZE)
    request.addfinalizer(lambda: resource.prlimit(pid, resource.RLIMIT_FSIZE, usual))
    with gate(root / MIDDLE) as reached:
        running, waiting = submit(client, MIDDLE), submit(client, "mixed")
        reached()
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    for location in (running, waiting):
        assert finished(client, location)["error"]["type"] == "/problems/storage-full"
    assert client.read("/models") == models


class Cluster:
    """A scheduler, a server that uses it, and as many workers as a test asks for."""

    def __init__(self, running, folder, *flags):
        self._running, self._folder, self._workers = running, folder, {}
        self.address = f"tcp://127.0.0.1:{(port := free_port())}"
        self.flags = (*flags, "--dask-scheduler", self.address)
        self.scheduler = running.enter_context(dask(folder, "scheduler", "--port", str(port)))
        self.client = running.enter_context(serving("memory", *self.flags)).client

    def require_workers(self, count):
        import distributed

        while len(self._workers) < count:
            arguments = "worker", self.address, "--nthreads", "1", "--no-nanny"
            worker = self._running.enter_context(dask(self._folder, *arguments, **GATED))
            self._workers[worker.pid] = worker
        with distributed.Client(self.address, timeout=60) as observer:
            observer.wait_for_workers(len(self._workers), timeout=60)

    def kill_worker(self, pid):
        self._workers.pop(pid).kill()


@contextlib.contextmanager
def dask(folder, *arguments, **variables):
    command = [BIN / "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    variables = environment(DASK_TEMPORARY_DIRECTORY=str(folder), **variables)
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def cluster(request, root, results, tmp_path_factory):
    if WEED:
        request.getfixturevalue("s3")  # the workers inherit its variables
    with contextlib.ExitStack() as running:
        yield Cluster(running, tmp_path_factory.mktemp("dask"), "--data-root", root, "--output-root", results)


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(cluster, root):
    cluster.require_workers(3)
    client = cluster.client
    assert_close(model_of(client, submit(client, "mixed"))["eigenvalues"], pca_core.fit(FRAME).eigenvalues)
    assert "2.csv" in finished(client, submit(client, "unlike"))["error"]["detail"]
    assert_leading_components_found(client)

    with gate(root / MIDDLE) as reached:
        location = submit(client, "many")
        cluster.kill_worker(reached())
        # A second worker now stops at the gate, with at most one more part in hand. The third does all the others.
        eventually(lambda: round(client.read(location)["progress"] * COPIES) >= COPIES - 2)
    summary = model_of(client, location)
    assert summary["n_samples"] == 300 * COPIES
    assert_close(summary["eigenvalues"], pca_core.fit(FRAME[:300]).eigenvalues)


def test_a_killed_worker_loses_and_repeats_no_row(cluster, root, results):
    cluster.require_workers(2)
    client = cluster.client
    model = client.fit(FRAME.to_csv(index=False))["model_id"]
    with gate(root / MIDDLE) as reached:
        location = submit(client, "many", operation="transform", model_id=model, destination="scores")
        cluster.kill_worker(reached())  # it has written its draft, which another will write again
    succeeded(client, location)
    found, scores = (
        pd.read_parquet(results / "scores"),
        client.call("/transform", FRAME[:300].to_numpy(), model_id=model),
    )
    places = [[f"many/{number:02}.parquet", row] for number in range(COPIES) for row in range(300)]
    assert found[["source_file", "source_row"]].values.tolist() == places
    assert_close(found.filter(like="PC"), np.tile(scores["scores"], (COPIES, 1)))
    eventually(lambda: [path.name for path in results.iterdir()] == ["scores"])


def test_few_parts_go_to_different_workers_and_stop_when_cancelled(cluster, root, results):
    cluster.require_workers(2)
    client, earlier = cluster.client, set(results.iterdir())
    model = client.fit(FRAME.to_csv(index=False))["model_id"]
    with gate(root / "many/00.parquet") as first, gate(root / "many/01.parquet") as second:
        location = submit(client, "many/0[01].parquet", operation="transform", model_id=model, destination="never")
        assert first() != second()
        client.delete(location)
        succeeded(client, submit(client, "mixed"))
    assert set(results.iterdir()) <= earlier


def test_a_cluster_reads_and_writes_a_bucket(cluster, s3):
    cluster.require_workers(1)
    bucket, labels = s3.open(url := s3.new_url()), [f"row\n{number}" for number in range(900)]
    bucket.put("in/1.csv", FRAME.assign(id=labels)[:600].to_csv(index=False).encode())
    bucket.put("in/2.parquet", FRAME.assign(id=labels)[600:].to_parquet(index=False, row_group_size=100))
    flags = ("--data-root", f"{url}/in", "--output-root", f"{url}/out", "--dask-scheduler", cluster.address)
    with serving("memory", *flags, "--part-mb", 0.01) as server:
        summary = model_of(server.client, submit(server.client, "."))
        options = {"operation": "outliers", "model_id": summary["model_id"], "destination": "flags"}
        succeeded(server.client, submit(server.client, ".", **options))
    assert_close(summary["eigenvalues"], pca_core.fit(FRAME).eigenvalues)
    assert read_folder(s3, f"{url}/out/flags")["index"].to_list() == labels


def test_a_scheduler_that_hangs_or_is_absent_fails_its_jobs_and_lets_the_service_stop(
    root, cluster, monkeypatch, request
):
    cluster.require_workers(1)
    monkeypatch.setattr(on_dask, "CONNECT_SECONDS", 0.2)
    request.addfinalizer(lambda: cluster.scheduler.send_signal(signal.SIGCONT))
    with serving("memory", *cluster.flags, DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT="3s") as server:
        with gate(root / MIDDLE) as reached:
            running = submit(server.client, MIDDLE)
            reached()
            cluster.scheduler.send_signal(signal.SIGSTOP)
        for address in (cluster.address, f"tcp://127.0.0.1:{free_port()}"):
            with pytest.raises(Unavailable, match="cannot be reached"):
                on_dask.Cluster(address).map([], str, print)
        assert "stopped answering" in finished(server.client, running)["error"]["detail"]
        server.process.terminate()
        server.process.wait(30)
