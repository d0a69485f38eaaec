"""Prometheus metrics. Each worker counts in its own part of one shared file, and any of them can add the parts up.

prometheus_client's own way needs a folder, and kills the workers when that folder's disk is full.
"""

import contextlib
import fcntl
import itertools
import mmap
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from pca_service import problems
from pca_service.workers import SharedFile

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER = "other"

_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE", OTHER)
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
# Any other status counts as the first of its class.
_STATUSES = {200, 201, 202, 204, 300, 304, 307, *(kind.status for kind in problems.TYPES.values())}
# A method and route has a line of numbers: requests by duration, then these two sums, then requests by status.
_TOTAL_SECONDS, _TOTAL_ROWS = len(_SECONDS) + 1, len(_SECONDS) + 2
_BY_STATUS = {status: place for place, status in enumerate(sorted(_STATUSES), _TOTAL_ROWS + 1)}
_LINE = 1 + max(_BY_STATUS.values())
# These end a worker's part. It sets one of the first two, if its store is remote.
_STORE_UP, _STORE_DOWN, _STORE_FAILURES = _STORE_PLACES = range(-3, 0)


class Metrics:
    def __init__(self, routes: Iterable[str], file: SharedFile) -> None:
        series = itertools.product(_METHODS, sorted({*routes, OTHER}))
        self._starts = {labels: line * _LINE for line, labels in enumerate(series)}
        self._file = file.descriptor
        self._part_bytes = -(-8 * (_LINE * len(self._starts) + len(_STORE_PLACES)) // mmap.PAGESIZE) * mmap.PAGESIZE
        self._own = memoryview(self._claim_part()).cast("d")

    def _claim_part(self) -> mmap.mmap:
        """The first that no live worker has, so that a replacement goes on from the counts of the one that died."""
        offset = 0
        while not _try_to_lock(self._file, offset):
            offset += self._part_bytes
        os.pwrite(self._file, os.pread(self._file, self._part_bytes, offset).ljust(self._part_bytes, b"\0"), offset)
        return mmap.mmap(self._file, self._part_bytes, offset=offset)

    def record(self, method: str, route: str, status: int, seconds: float, rows: int) -> None:
        start = self._starts[method if method in _METHODS else OTHER, route]
        self._own[start + bisect_left(_SECONDS, seconds)] += 1
        self._own[start + _TOTAL_SECONDS] += seconds
        self._own[start + _TOTAL_ROWS] += rows
        self._own[start + _BY_STATUS[status if status in _STATUSES else status // 100 * 100]] += 1

    def record_store_state(self, *, is_up: bool) -> None:
        self._own[_STORE_UP], self._own[_STORE_DOWN] = is_up, not is_up

    def record_store_failure(self) -> None:
        self._own[_STORE_FAILURES] += 1

    def collect(self) -> Iterator[Metric]:
        names = ["method", "route"]
        requests = CounterMetricFamily("pca_requests", "Requests answered.", labels=[*names, "status"])
        durations = HistogramMetricFamily("pca_request_duration_seconds", "Time to answer.", labels=names)
        rows = CounterMetricFamily("pca_rows", "Rows fitted or run through a model.", labels=names)
        parts = os.fstat(self._file).st_size // self._part_bytes
        totals = np.frombuffer(os.pread(self._file, parts * self._part_bytes, 0)).reshape(parts, -1).sum(axis=0)
        for labels, start in self._starts.items():
            if any(line := totals[start : start + _LINE].tolist()):
                for status in (status for status, place in _BY_STATUS.items() if line[place]):
                    requests.add_metric([*labels, str(status)], line[_BY_STATUS[status]])
                buckets = zip([*map(str, _SECONDS), "+Inf"], itertools.accumulate(line), strict=False)
                durations.add_metric(labels, list(buckets), line[_TOTAL_SECONDS])
                rows.add_metric(labels, line[_TOTAL_ROWS])
        yield from (requests, durations, rows)
        if totals[_STORE_UP] or totals[_STORE_DOWN]:
            yield GaugeMetricFamily("pca_store_up", "1 if every worker reaches the bucket.", not totals[_STORE_DOWN])
            yield CounterMetricFamily("pca_store_failures", "Failed requests to the bucket.", totals[_STORE_FAILURES])

    def render(self) -> bytes:
        return generate_latest(self)


def _try_to_lock(descriptor: int, offset: int) -> bool:
    """Such a lock belongs to the process, and ends with it."""
    with contextlib.suppress(BlockingIOError, PermissionError):
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        return True
    return False
