"""Accepting jobs, and running them one at a time."""

import contextlib
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from pca_core.interruption import on_checkpoint
from pca_service import heap
from pca_service.blas import BlasThreads
from pca_service.config import Config
from pca_service.errors import Busy
from pca_service.jobs.ledger import ACTIVE, JobEnded, Ledger, interrupted
from pca_service.jobs.output_root import taken
from pca_service.jobs.work import Work, Workshop
from pca_service.registry.registry import Registry
from pca_service.registry.store import conflict
from pca_service.schemas.jobs import SubmitOptions
from pca_service.schemas.replies import Job

# Between reports of progress, which are also how a job learns that it is cancelled.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5
_WORK_PER_REPORT = 20  # times as long as a report to a remote store took, so that a slow one does not slow the job
_MOST_PROGRESS = 0.99  # until the result is stored


class _Accepted(NamedTuple):
    job: Job
    future: Future[None]
    claim: contextlib.ExitStack


class JobRunner:
    def __init__(self, config: Config, registry: Registry, ledger: Ledger, blas: BlasThreads) -> None:
        self.ledger, self._workshop = ledger, Workshop(config, registry, ledger, blas)
        self._thread = ThreadPoolExecutor(1, "job")
        self._capacity = 1 + config.max_queue
        self._accepted: dict[str, _Accepted] = {}
        self._accepting = threading.Lock()
        self._stopping = False
        self._is_remote, self._idle_bytes = registry.is_remote, config.idle_bytes

    def submit(self, options: SubmitOptions, job_id: str) -> Job:
        """Raises Conflict if there is a job with this id."""
        job, work = self._workshop.plan(job_id, options)
        self.ledger.forget_old()
        with self._accepting, contextlib.ExitStack() as claim:
            self._release_ended()
            if job_id in self._accepted:
                raise conflict()
            if len(self._accepted) >= self._capacity:
                raise Busy("Too many jobs are waiting (PCA_MAX_QUEUE). Try again when one has finished.")
            if job.destination and self._is_promised(job.destination):
                raise taken(job.destination)
            claim.enter_context(self.ledger.claim(job))
            held = claim.pop_all()
            self._accepted[job.job_id] = _Accepted(job, self._thread.submit(self._run, job.job_id, work, held), held)
        return job

    def cancel(self, job_id: str) -> Job:
        with contextlib.suppress(JobEnded):
            self.ledger.change(job_id, state="cancelled")
        return self.ledger.get(job_id)

    def stop(self) -> None:
        self._stopping = True
        self._thread.shutdown()

    def _release_ended(self) -> None:
        """Any worker may have cancelled a job that waits here. Asking takes time, so only a full queue does."""
        is_full = len(self._accepted) >= self._capacity
        for job_id, (_, future, held) in list(self._accepted.items()):
            if future.done():
                del self._accepted[job_id]
            elif is_full and self.ledger.get(job_id).state == "cancelled" and future.cancel():
                del self._accepted[job_id]
                held.close()

    def _is_promised(self, destination: str) -> bool:
        """To a job of this worker's. Of two workers' jobs, the one that finishes first gets it."""
        rivals = (job_id for job_id, accepted in self._accepted.items() if accepted.job.destination == destination)
        return any(self.ledger.get(job_id).state in ACTIVE for job_id in rivals)

    def _run(self, job_id: str, work: Work, held: contextlib.ExitStack) -> None:
        next_report = furthest = 0.0

        def report(share: float) -> None:
            nonlocal next_report, furthest
            self._require_running()
            furthest = min(max(furthest, share), _MOST_PROGRESS)  # a second pass over the files does not set it back
            if (started := time.monotonic()) >= next_report:
                self.ledger.report(job_id, furthest)
                pause = _WORK_PER_REPORT * (time.monotonic() - started) if self._is_remote else 0
                next_report = time.monotonic() + min(max(pause, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

        with held, contextlib.suppress(JobEnded):
            try:
                report(0)
                heap.trim_above(self._idle_bytes)
                on_checkpoint.set(partial(report, 0))
                with work(report) as outcome:
                    on_checkpoint.set(self._require_running)  # a report would wait for the end that is about to begin
                    with self.ledger.changing(job_id, state="succeeded", progress=1.0, **outcome.facts):
                        outcome.publish()
            except JobEnded:
                raise
            except Exception as error:
                on_checkpoint.set(self._require_running)
                self.ledger.fail(job_id, error)

    def _require_running(self) -> None:
        if self._stopping:
            raise interrupted()
