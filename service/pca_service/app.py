"""Putting the parts together."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from pca_service.blas import blas_threads
from pca_service.config import Config
from pca_service.jobs.ledger import Ledger
from pca_service.jobs.runner import JobRunner
from pca_service.limits import MEGABYTE
from pca_service.registry.catalog import LocalCatalog
from pca_service.registry.files import FileStore
from pca_service.registry.memory import MemoryStore
from pca_service.registry.registry import Registry
from pca_service.registry.store import LocalStore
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


def open_store(config: Config) -> LocalStore:
    folder = config.registry_folder
    return FileStore(folder) if folder else MemoryStore(config.max_memory_registry_mb)


def create_app(config: Config, counters: SharedFile) -> ASGIApp:
    store, blas = open_store(config), blas_threads()
    registry = Registry(store, LocalCatalog(store), config.cache_mb * MEGABYTE)
    jobs = JobRunner(config, registry, Ledger(store), blas)
    metrics = Metrics((route.path for route in ROUTES), counters)
    services = Services(config, config.limits, registry, jobs, metrics, Backlog(config), Scheduler(config, blas))

    @contextlib.asynccontextmanager
    async def lifespan(api: FastAPI) -> AsyncIterator[dict[str, float]]:
        try:
            yield {"client_timeout": config.client_timeout}
        finally:
            jobs.stop()

    app = Gateway(Shortcut(create_api(lifespan), rows.router), services)
    if not config.cors_origins:
        return app
    # Outermost, so that a page can read a refusal too, and a preflight needs no key.
    return CORSMiddleware(app, config.cors_origins, ["*"], ["*"], expose_headers=_PAGES_MAY_READ)
