"""Replicas whose registry is a bucket."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from pca_service.jobs.ledger import Ledger
from pca_service.registry import leases
from pca_service.registry.catalog import LocalCatalog
from pca_service.registry.files import FileStore
from pca_service.registry.health import Health
from pca_service.registry.s3 import BucketStore
from pca_service.web.scheduler import LIGHT_PLACES, REMOTE_PLACES
from tests.faulty_network import error_reply
from tests.files import NPY, npy
from tests.mixed_load import ROWS, MixedLoad
from tests.server import BIN, environment, eventually, refused, serving
from tests.workers import LIMITS, Worker, bucket_worker, model, new_job


class HurriedLoad(MixedLoad):
    """Without the two waits of 15 seconds, which the benchmark sits through."""

    def _kill_store(self):
        self._observer = Ledger(BucketStore(self._url, Health()))  # it counts a worker's silence from now
        self._s3.kill_storage()

    def _let_lease_run_out(self, job_id):
        with mock.patch.object(leases, "LEASE_SECONDS", 2 * leases.RENEWAL_SECONDS):
            eventually(lambda: self._observer.get(job_id).state not in ("queued", "running"))


def test_replicas_keep_their_promises_while_one_is_killed_and_the_store_restarts(s3, tmp_path):
    load = HurriedLoad(s3, tmp_path).run(restarts=1, fits_between=8)
    assert load.faults == []
    assert all(load.counts[asked] for asked in [("fit", 503), ("delete", 204), ("score with a loaded model", 200)])


def test_a_copied_folder_serves_through_a_store_that_is_down_at_first_then_slow_then_down(s3, network, tmp_path, rng):
    folder = Worker(store := FileStore(tmp_path), LocalCatalog(store))
    for name in ("Warm", "cold"):
        folder.registry.add(model(name))
    folder.registry.point_alias("Live", "warm", LIMITS, force=False)
    with folder.ledger.claim(job := new_job()):
        bucket = s3.open(url := s3.new_url())
        for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            bucket.put(str(path.relative_to(tmp_path)), path.read_bytes())
    many_rows, released = npy(rng.normal(size=(20_000, 6))), threading.Event()

    def metrics():
        return client.get("/metrics").text

    def score_warm():
        for table in ([[[1] * 6]], [many_rows, NPY]):
            assert client.send_table("/transform", *table, model_id="live").headers["pca-model-id"] == "Warm"
        assert client.read("/models/live/components")
        assert client.read("/explained-variance", model_id="live")
        assert client.read("/ready")

    network.answer = lambda request: error_reply(400, "RequestTimeout")
    with serving(url) as server, ThreadPoolExecutor(32) as pool:
        client = server.client
        refused(client.get("/ready"), 503, "store is down")
        network.mend()
        eventually(lambda: client.get("/ready").is_success)
        assert client.read("/aliases")["aliases"] == [{"name": "Live", "model_id": "Warm"}]
        assert [(each["job_id"], each["state"]) for each in client.read("/jobs")["jobs"]] == [(job.job_id, "failed")]
        score_warm()

        network.answer = lambda request: (request.method != "PUT" or released.wait(30)) and request.forward()
        network.requests.clear()
        fits = [pool.submit(client.fit, ROWS) for _ in range(2 * (LIGHT_PLACES + REMOTE_PLACES))]
        eventually(lambda: sum(method == "PUT" for method, _ in network.requests) >= REMOTE_PLACES)
        score_warm()
        assert not any(fit.done() for fit in fits)
        released.set()
        assert all(fit.result() for fit in fits)
        assert "pca_store_up 1.0" in metrics()

        network.answer = lambda request: error_reply(400, "RequestTimeout")
        eventually(lambda: "pca_store_up 0.0" in metrics())
        network.requests.clear()
        score_warm()
        for reply in (client.send_table("/fit", ROWS), client.delete("/models/cold"), client.get("/models/cold")):
            refused(reply, 503, "store is down")
            assert reply.headers["retry-after"]
        assert all(path.endswith("catalog.json") for _, path in network.requests)
        assert "pca_store_failures_total 0" not in metrics()

        network.mend()
        eventually(lambda: "pca_store_up 1.0" in metrics())
        assert client.delete("/aliases/live").status_code == 204
        log = [json.loads(line) for line in server.log_path.read_text().splitlines() if '"event"' in line]
    assert [line["event"] for line in log if line["event"] != "store_error"] == ["store_down", "store_up"] * 2
    assert "live.alias" not in [each["path"] for each in bucket.list().collect()]  # or a restart would bring it back


def test_a_replica_sees_anothers_changes_without_being_asked_to_look(s3_server, s3):
    def named():
        return client.send_table("/transform", [[1] * 6], model_id="moving").headers.get("pca-model-id")

    client = s3_server.client
    with bucket_worker(s3_server.registry) as other:
        for name in ("before", "after"):
            other.registry.add(model(name))
            other.registry.point_alias("moving", name, LIMITS, force=False)
            eventually(lambda name=name: named() == name, 5)
        other.registry.delete_alias("moving")
        other.registry.delete("before")
    eventually(lambda: named() is None and client.get("/models/before").status_code == 404, 5)


def test_a_store_that_waiting_would_not_mend_stops_the_start(s3):
    command = [BIN / "pca-service", "serve", "--registry", s3.new_url()]
    variables = environment(AWS_SECRET_ACCESS_KEY="mistyped")
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "SignatureDoesNotMatch" in done.stderr
    assert "mistyped" not in done.stderr
