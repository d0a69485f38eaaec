"""Two replicas score, fit, move an alias and delete, while one of them is killed and the store is restarted."""

import collections
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from tests.server import Client, eventually, ok, serving

ROWS = np.array([[1, 2], [2, 4.5], [3, 5.5], [7, 1]])
_PAUSE_SECONDS = 0.02


class MixedLoad:
    """`faults` lists the promises that were broken, and `counts` what was asked, by status."""

    def __init__(self, s3, folder):
        self._s3, self._url, self._folder = s3, s3.new_url(), folder
        self.faults, self.counts = [], collections.Counter()
        self._serials, self._kept, self._deleted = itertools.count(1), set(), set()
        self._stopping = threading.Event()
        (folder / "0.csv").write_text("a,b\n1,2\n3,5\n4,4\n")
        for number in range(1, 2000):
            (folder / f"{number}.csv").hardlink_to(folder / "0.csv")

    def run(self, restarts, fits_between):
        with contextlib.ExitStack() as running, ThreadPoolExecutor(8) as pool:

            def start():
                return running.enter_context(serving(self._url, "--data-root", self._folder, **self._s3.variables))

            def load(replica, *chores):
                return [pool.submit(self._repeat, chore, replica) for chore in chores]

            survivor, doomed = pool.map(lambda _: start(), range(2))
            survivor.client.fit(ROWS, model_id="m0")
            for alias in ("steady", "live"):
                ok(survivor.client.put(f"/aliases/{alias}", json={"model_id": "m0"}))
            try:
                loads = load(survivor, self._score_warm, self._score_live, self._replace_live)
                for _ in range(restarts):
                    loads += load(doomed, self._score_live, self._replace_live)
                    self._let_fit(fits_between)
                    job = doomed.client.post("/jobs", json={"source": "*.csv"}).headers["location"]
                    doomed.kill()
                    refused = self.counts["fit", 503]
                    self._kill_store()
                    eventually(lambda: self.counts["fit", 503] > refused)  # noqa: B023  (retries outlast a brief outage)
                    self._s3.start()
                    doomed = start()
                    self._let_lease_run_out(job.rpartition("/")[2])
                    if eventually(lambda: _ended(doomed.client, job))["state"] != "failed":  # noqa: B023
                        self.faults.append(f"{job} outlived its replica")
                self._let_fit(fits_between)
                eventually(lambda: self.counts["delete", 204])
            finally:
                self._stopping.set()
            for each in loads:
                each.result()
            for replica in (survivor, doomed):
                self._audit(replica.client)
        return self

    def _kill_store(self):
        self._s3.kill()

    def _let_lease_run_out(self, job_id):
        """It does so by itself, in time."""

    def _let_fit(self, count):
        wanted = self.counts["fit", 201] + count
        eventually(lambda: self.counts["fit", 201] >= wanted, 60 + count)

    def _repeat(self, chore, replica):
        with Client(replica.url) as client:
            while not self._stopping.wait(_PAUSE_SECONDS):
                try:
                    chore(client)
                except httpx.TransportError:
                    time.sleep(1)
                    if replica.process.poll() is not None:
                        return
                    raise

    def _expect(self, what, reply, *statuses):
        self.counts[what, reply.status_code] += 1
        if reply.status_code not in statuses:
            self.faults.append(f"{what}: {reply.status_code} {reply.text}")
        return reply.is_success

    def _score(self, client, what, name, *statuses):
        """The mean of model `m7` is that of the rows, plus 7."""
        reply = client.send_table("/inverse-transform", [[0]], model_id=name)
        if self._expect(what, reply, *statuses):
            answer = reply.json()
            if not np.allclose(answer["data"], ROWS.mean(axis=0) + int(answer["model_id"][1:])):
                self.faults.append(f"{what}: {answer}")

    def _score_warm(self, client):
        self._score(client, "score with a loaded model", "steady", 200)

    def _score_live(self, client):
        self._score(client, "score through a moving alias", "live", 200, 503)

    def _replace_live(self, client):
        """Deleting the model that the alias had a moment ago races with the other replica's moves."""
        name = f"m{(serial := next(self._serials))}"
        if not self._expect("fit", client.send_table("/fit", ROWS + serial, model_id=name), 201, 503):
            return
        self._kept.add(name)
        self._expect("move the alias", client.put("/aliases/live", json={"model_id": name}), 200, 404, 503)
        if serial % 3 and (old := f"m{serial - 1}") in self._kept:
            self._kept.remove(old)  # until there is an answer, it may be there or not
            if self._expect("delete", reply := client.delete(f"/models/{old}"), 204, 409, 503):
                self._deleted.add(old)
            elif reply.status_code == 409:
                self._kept.add(old)

    def _audit(self, client):
        listed, query = set(), {}
        while query.get("cursor", True):
            page = client.read("/models", **query)
            listed |= {entry["model_id"] for entry in page["models"]}
            query = {"cursor": page["next_cursor"]}
        self.faults += [f"{name} was lost" for name in self._kept - listed]
        self.faults += [f"{name} came back" for name in self._deleted & listed]
        for name in [*listed, "live"]:
            self._score(client, "score afterwards", name, 200)


def _ended(client, location):
    reply = client.get(location)
    return reply.is_success and reply.json()["state"] not in ("queued", "running") and reply.json()
