"""Putting the parts together."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from pca_service.blas import blas_threads
from pca_service.config import Config, is_bucket
from pca_service.jobs.ledger import Ledger
from pca_service.jobs.runner import JobRunner
from pca_service.limits import MEGABYTE
from pca_service.registry.catalog import Catalog, LocalCatalog
from pca_service.registry.files import FileStore
from pca_service.registry.health import Health
from pca_service.registry.memory import MemoryStore
from pca_service.registry.registry import Registry
from pca_service.registry.store import Store
from pca_service.web.api import create_api
from pca_service.web.backlog import Backlog
from pca_service.web.exchange import Services
from pca_service.web.gateway import Gateway
from pca_service.web.metrics import Metrics
from pca_service.web.routers import ROUTES, rows
from pca_service.web.scheduler import Scheduler
from pca_service.web.shortcut import Shortcut
from pca_service.workers import SharedFile

_PAGES_MAY_READ = ["Content-Disposition", "Location", "PCA-Imputed-Rows", "PCA-Model-Id", "Retry-After", "X-Request-Id"]


def open_store(config: Config, metrics: Metrics, running: contextlib.ExitStack) -> tuple[Store, Catalog]:
    if is_bucket(config.registry):
        from pca_service.registry.s3 import BucketStore
        from pca_service.registry.s3_catalog import BucketCatalog

        bucket = BucketStore(config.registry, Health(metrics))
        return bucket, running.enter_context(BucketCatalog(bucket).watched())
    folder = config.registry_folder
    store = FileStore(folder) if folder else MemoryStore(config.max_memory_registry_mb)
    return store, LocalCatalog(store)


def create_app(config: Config, counters: SharedFile) -> ASGIApp:
    metrics, blas = Metrics((route.path for route in ROUTES), counters), blas_threads()
    store, catalog = open_store(config, metrics, running := contextlib.ExitStack())
    registry = Registry(store, catalog, config.cache_mb * MEGABYTE)
    jobs = JobRunner(config, registry, Ledger(store), blas)
    running.callback(jobs.stop)
    services = Services(config, config.limits, registry, jobs, metrics, Backlog(config), Scheduler(config, blas))

    @contextlib.asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, float]]:
        with running:
            yield {"client_timeout": config.client_timeout}

    app = Gateway(Shortcut(create_api(lifespan), rows.router), services)
    if not config.cors_origins:
        return app
    # Outermost, so that a page can read a refusal too, and a preflight needs no key.
    return CORSMiddleware(app, config.cors_origins, ["*"], ["*"], expose_headers=_PAGES_MAY_READ)
