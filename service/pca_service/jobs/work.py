"""What a job does, from its options to a result that only has to be published."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from pca_service.blas import BlasThreads
from pca_service.config import Config, is_bucket
from pca_service.errors import DamagedModel, ModelNotFound, NameTaken, NotFound, Unavailable
from pca_service.jobs.cluster import Cluster
from pca_service.jobs.data_root import DataFolder, DataRoot
from pca_service.jobs.division import divide
from pca_service.jobs.executors import Executor, Here, Report
from pca_service.jobs.fitting import FileSource
from pca_service.jobs.ledger import ACTIVE, Ledger
from pca_service.jobs.output_root import OutputFolder, OutputRoot
from pca_service.jobs.parts import Part, PartReader
from pca_service.jobs.patience import REGISTRY_ERRORS, patiently
from pca_service.limits import MEGABYTE
from pca_service.operations.fitting.fit import fit
from pca_service.registry.registry import Registry
from pca_service.registry.stored import StoredModel, now
from pca_service.schemas.jobs import SubmitOptions
from pca_service.schemas.replies import Job


class Outcome(NamedTuple):
    publish: Callable[[], None]
    facts: dict[str, object]
    """For the job's record."""


Work = Callable[[Report], AbstractContextManager[Outcome]]


class Workshop:
    def __init__(self, config: Config, registry: Registry, ledger: Ledger, blas: BlasThreads) -> None:
        self._registry, self._ledger, self._blas = registry, ledger, blas
        self._data = _data_root(config.data_root) if config.data_root else None
        self._output = _output_root(config.output_root) if config.output_root else None
        address, self._part_bytes = config.dask_scheduler, max(1, int(config.part_mb * MEGABYTE))
        self._executor: Executor = Cluster(address) if address else Here(config.limits.max_cells)
        # The operator put these files there, and they are read in pieces: their size needs no limit.
        any_size = {"max_body_mb": inf, "max_decompressed_mb": inf}
        self._fit_limits = config.limits.model_copy(update=any_size)
        self._scoring_limits = config.limits.model_copy(update=any_size | {"max_labels": inf, "max_result_cells": inf})

    def plan(self, job_id: str, options: SubmitOptions) -> tuple[Job, Work]:
        """Refuses at once what it can."""
        if self._data is None:
            raise NotFound("Jobs are off. Start the service with --data-root DIR to let it read files there.")
        stored = None
        if options.destination and options.model_id:
            if self._output is None:
                raise NotFound("Scoring jobs are off. Start the service with --output-root DIR to let it write there.")
            from pca_service.jobs.scoring import check_options

            stored = self._registry.get(options.model_id, self._fit_limits)
            check_options(options.operation, stored, options.for_scoring(), self._scoring_limits)
            self._sweep(self._output)
            self._output.require_free(options.destination)
        elif options.model_id:
            self._registry.require_free(options.model_id)
        paths = self._data.find(options.source)
        job = Job(
            job_id=job_id,
            state="queued",
            progress=0,
            created_at=now(),
            operation=options.operation,
            source=options.source,
            n_files=len(paths),
            destination=options.destination,
            model_id=stored.id if stored else None,
            n_rows=None,
            error=None,
        )
        if stored is None:
            return job, partial(self._fit, options, PartReader(self._data, options, self._fit_limits), paths)
        reader = PartReader(self._data, options.for_scoring(), self._scoring_limits)
        return job, partial(self._score, job, stored, reader, paths)

    @contextlib.contextmanager
    def _fit(self, options: SubmitOptions, reader: PartReader, paths: list[str], report: Report) -> Iterator[Outcome]:
        for name in filter(None, (options.base_model, options.align_to)):
            patiently(self._registry.get, name, reader.limits)  # once loaded, it outlasts an outage
        parts = self._divide(reader, paths, report)
        self._blas.lend()
        try:
            source = FileSource(reader, parts, self._executor, report)
            stored, _ = fit(source, options, self._registry, reader.limits)
        finally:
            self._blas.take_back()
        publish = partial(patiently, self._add_once, stored, despite=REGISTRY_ERRORS)
        yield Outcome(publish, {"model_id": stored.id, "n_rows": stored.model.n_samples})

    def _add_once(self, stored: StoredModel) -> None:
        try:
            self._registry.add(stored)
        except NameTaken:
            with contextlib.suppress(ModelNotFound, DamagedModel):
                if self._registry.metadata(stored.id).history.batches == stored.history.batches:
                    self._registry.confirm(stored.id)  # an earlier try took effect, though its reply was lost
                    return
            raise

    @contextlib.contextmanager
    def _score(
        self, job: Job, stored: StoredModel, reader: PartReader, paths: list[str], report: Report
    ) -> Iterator[Outcome]:
        from pca_service.jobs.scoring import score

        assert self._output
        assert job.destination
        patiently(self._output.require_free, job.destination)
        try:
            parts = self._divide(reader, paths, report)
            finish, rows = score(job, stored, reader, parts, self._output, self._executor, report)
            yield Outcome(partial(patiently, finish), {"n_rows": rows})
        finally:
            with contextlib.suppress(Unavailable):  # a later job will sweep
                self._output.discard(job.job_id, job.destination)

    def _divide(self, reader: PartReader, paths: list[str], report: Report) -> list[Part]:
        return patiently(divide, reader, paths, self._part_bytes, self._executor, report)

    def _sweep(self, output: OutputRoot) -> None:
        """Clear up after killed jobs. One that this registry does not know may be another service's, and alive."""
        for job_id in output.with_drafts():
            with contextlib.suppress(NotFound):
                if (job := self._ledger.get(job_id)).state not in ACTIVE:
                    output.discard(job_id, job.destination)


def _data_root(place: str) -> DataRoot:
    if not is_bucket(place):
        return DataFolder(Path(place).resolve())
    from pca_service.jobs.data_bucket import DataBucket

    return DataBucket(place.rstrip("/"))


def _output_root(place: str) -> OutputRoot:
    if not is_bucket(place):
        return OutputFolder(Path(place).resolve())
    from pca_service.jobs.output_bucket import OutputBucket

    return OutputBucket(place.rstrip("/"))
