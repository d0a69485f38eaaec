"""The parts of a worker that use its store, without a server around them."""

import contextlib
import dataclasses
import io
import threading
from unittest import mock

from pca_service.jobs.ledger import Ledger
from pca_service.limits import Limits
from pca_service.registry import leases, model_file, s3_catalog
from pca_service.registry.health import Health
from pca_service.registry.registry import Registry
from pca_service.registry.s3 import BucketStore
from pca_service.registry.stored import now
from pca_service.schemas.replies import Job
from tests.reference import DATA

LIMITS = Limits()
_STORED = model_file.read(io.BytesIO((DATA / "format-1.npz").read_bytes()), LIMITS)


class Worker:
    def __init__(self, store, catalog):
        self.store, self.catalog = store, catalog
        self.registry, self.ledger = Registry(store, catalog, 1e8), Ledger(store)


@contextlib.contextmanager
def bucket_worker(url):
    """It watches and renews far more often than a real one. Once it has been left, it looks at the store no more."""
    with contextlib.ExitStack() as running:
        running.enter_context(mock.patch.object(leases, "RENEWAL_SECONDS", 0.2))
        running.enter_context(mock.patch.object(s3_catalog, "WATCH_SECONDS", 0.05))
        running.enter_context(mock.patch.object(s3_catalog, "_TIDY_SECONDS", 0.3))
        store, others = BucketStore(url, Health()), set(threading.enumerate())
        with s3_catalog.BucketCatalog(store).watched() as catalog:
            for thread in set(threading.enumerate()) - others:
                if thread.name == "catalog":
                    running.callback(thread.join)
            yield Worker(store, catalog)


def model(model_id, seed=0):
    history = _STORED.history.model_copy(update={"model_id": model_id, "batches": [str(seed)]})
    return dataclasses.replace(_STORED, history=history)


def new_job(job_id=None):
    facts = {"progress": 0, "created_at": now(), "source": "*", "n_files": 1, "model_id": None, "error": None}
    return Job(job_id=job_id or Ledger.new_id(), state="queued", **facts)
