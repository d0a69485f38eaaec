"""The state of every job, kept in the registry's store so that any worker can answer for any job."""

import contextlib
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic import ValidationError

from pca_service.errors import Busy, Conflict, JobInterrupted, NotFound, StorageFull, Unavailable
from pca_service.jobs.patience import PAUSE_SECONDS, REGISTRY_ERRORS, patiently
from pca_service.problems import NO_ROOM, describe
from pca_service.registry.store import Publish, Store, Version, get, put, read_each
from pca_service.schemas.options import Paging
from pca_service.schemas.replies import Job, JobPage

KEPT_FOR = timedelta(days=7)
_FOLDER, _SUFFIX = ".jobs/", ".job"  # apart from the models, whose listing they would lengthen
ACTIVE = ("queued", "running")
_FORGETTING_SECONDS = 3600  # between looks for old records, each of which lists them all
_ENDING_SECONDS = 10  # how long a cancellation waits for a job that is storing its result


class JobEnded(Exception):
    """Someone else has ended the job: by cancelling it, or by finding its worker silent."""


def interrupted() -> JobInterrupted:
    return JobInterrupted("The service stopped while this job was under way. Submit it again.")


class _Record(Job):
    claim: str = ""
    is_ending: bool = False
    """It is storing its result, and can no longer be cancelled."""

    def job(self) -> Job:
        return Job.model_construct(**{name: getattr(self, name) for name in Job.model_fields})


class Ledger:
    """Every change is a conditional write, so a job that anyone has seen ended stays as they saw it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._no_room: dict[str, Publish] = {}
        self._next_forgetting = 0.0

    @contextlib.contextmanager
    def claim(self, job: Job) -> Iterator[None]:
        """A record of failure for want of room is drafted now, since by then it could not be written."""
        full = StorageFull("The registry filled up while this job was under way. Free some space, and submit it again.")
        failed = job.model_copy(update={"state": "failed", "error": describe(full, job.job_id)})
        try:
            with self._store.claim() as token, self._draft(failed) as self._no_room[job.job_id]:
                put(self._store, _name(job.job_id), _encode(_Record(**vars(job), claim=token)))
                yield
        finally:
            self._no_room.pop(job.job_id, None)

    def get(self, job_id: str) -> Job:
        return self._current(job_id)[0].job()

    def page(self, paging: Paging) -> JobPage:
        """Newest first."""

        def read(job_id: str) -> Job | None:
            with contextlib.suppress(NotFound):
                return self.get(job_id)
            return None

        ids = [job_id for job_id in reversed(self._ids()) if not paging.cursor or job_id < paging.cursor]
        jobs = list(filter(None, read_each(self._store, read, ids[: paging.limit])))
        return JobPage(jobs=jobs, next_cursor=ids[paging.limit - 1] if ids[paging.limit :] else None)

    def report(self, job_id: str, progress: float) -> None:
        """Record progress if the store can take it now. Raises JobEnded."""
        with contextlib.suppress(OSError, Unavailable):  # it may be well again by the end
            self.change(job_id, state="running", progress=progress)

    def change(self, job_id: str, **changes: object) -> None:
        """Raises JobEnded. A job that is storing its result is waited for, and so has ended."""
        deadline = time.monotonic() + _ENDING_SECONDS
        while time.monotonic() < deadline:
            record, version = self._active(job_id)
            if record.is_ending:
                time.sleep(PAUSE_SECONDS)
                continue
            with contextlib.suppress(Conflict):
                put(self._store, _name(job_id), _encode(record.model_copy(update=changes)), expected=version)
                return
        raise Busy("The job is storing its result, and can no longer be cancelled. Ask again shortly.")

    @contextlib.contextmanager
    def changing(self, job_id: str, **changes: object) -> Iterator[None]:
        """Do a job's last step and record its end. No cancellation can come in between.

        Raises JobEnded before the step if the job has ended, or after it if this worker was given up for dead.
        """
        record = patiently(partial(self._update, job_id, is_ending=True), despite=REGISTRY_ERRORS)
        with self._draft(ended := record.model_copy(update=changes)) as publish:
            yield
            patiently(self._end, ended, publish, despite=REGISTRY_ERRORS)

    def fail(self, job_id: str, error: Exception) -> None:
        record_failure = partial(self._update, job_id, state="failed", error=describe(error, job_id))
        try:
            patiently(record_failure, despite=REGISTRY_ERRORS)
        except OSError as unrecorded:
            if unrecorded.errno not in NO_ROOM:
                raise
            with contextlib.suppress(Conflict):
                self._no_room[job_id](_name(job_id), expected=self._active(job_id)[1])

    def forget_old(self) -> None:
        """Ids begin with their date, so old jobs are found without reading any others."""

        def forget(job_id: str) -> None:
            with contextlib.suppress(NotFound):
                if self.get(job_id).state in ACTIVE:
                    return
            self._store.delete(_name(job_id))

        if time.monotonic() >= self._next_forgetting:
            self._next_forgetting = time.monotonic() + _FORGETTING_SECONDS
            oldest = f"{datetime.now(UTC) - KEPT_FOR:%Y%m%d}"
            list(read_each(self._store, forget, (name for name in self._ids() if name < oldest)))

    @staticmethod
    def new_id() -> str:
        """Ids sort by time."""
        return f"{datetime.now(UTC):%Y%m%d-%H%M%S%f}-{secrets.token_hex(4)}"

    def _ids(self) -> list[str]:
        return self._store.names(_SUFFIX, _FOLDER)

    def _read(self, job_id: str) -> tuple[_Record, Version]:
        with contextlib.suppress(ValidationError):
            if entry := get(self._store, _name(job_id)):
                return _Record.model_validate_json(entry.content), entry.version
        raise NotFound(f"There is no job {job_id!r}. Finished jobs are kept for {KEPT_FOR.days} days.")

    def _current(self, job_id: str) -> tuple[_Record, Version]:
        """A job whose worker is gone is recorded as failed, so that a worker that was only silent cannot go on."""
        while True:
            record, version = self._read(job_id)
            if record.state not in ACTIVE or self._store.is_claimed(record.claim):
                return record, version
            failed = record.model_copy(update={"state": "failed", "error": describe(interrupted())})
            try:
                return failed, put(self._store, _name(job_id), _encode(failed), expected=version)
            except Conflict:  # it ended of itself just now
                continue
            except OSError as error:  # on a full disk it goes unrecorded, but there a worker that is gone stays gone
                if error.errno not in NO_ROOM:
                    raise
                if self._store.version(_name(job_id)) == version:
                    return failed, version

    def _active(self, job_id: str) -> tuple[_Record, Version]:
        record, version = self._current(job_id)
        if record.state not in ACTIVE:
            raise JobEnded
        return record, version

    def _update(self, job_id: str, **changes: object) -> _Record:
        record, version = self._active(job_id)
        put(self._store, _name(job_id), _encode(record := record.model_copy(update=changes)), expected=version)
        return record

    def _end(self, ended: _Record, publish: Publish) -> None:
        record, version = self._read(ended.job_id)
        if record.state in ACTIVE:
            publish(_name(ended.job_id), expected=version)
        elif record.state != ended.state:  # or else an earlier try took effect after all
            raise JobEnded

    def _draft(self, job: Job) -> contextlib.AbstractContextManager[Publish]:
        return self._store.draft(lambda file: file.write(_encode(job)))


def _name(job_id: str) -> str:
    return _FOLDER + job_id + _SUFFIX


def _encode(job: Job) -> bytes:
    return job.model_dump_json().encode()
