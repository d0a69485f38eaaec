"""Prometheus metrics. With several workers the command names a folder, and prometheus_client adds them up."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter("pca_requests", "Requests answered.", [*labels, "status"], registry=own)
        self._seconds = Histogram(
            "pca_request_duration_seconds", "Time to answer.", labels, registry=own, buckets=_SECONDS
        )
        self._rows = Counter("pca_rows", "Rows fitted or run through a model.", labels, registry=own)
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram, Counter]] = {}
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]

    def record(self, method: str, route: str, status: int, seconds: float, rows: int) -> None:
        key = (method if method in _METHODS else "other", route, status)
        if key not in self._series:  # looking up labels costs more than counting
            self._series[key] = (
                self._requests.labels(*key),
                self._seconds.labels(*key[:2]),
                self._rows.labels(*key[:2]),
            )
        requests, durations, row_count = self._series[key]
        requests.inc()
        durations.observe(seconds)
        if rows:
            row_count.inc(rows)

    def render(self) -> bytes:
        return generate_latest(self._registry)
