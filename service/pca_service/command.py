"""The `pca-service` command. NumPy is imported only after its thread count is set."""

import argparse
import contextlib
import gc
import json
import os
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

import uvicorn
from pydantic import ValidationError
from uvicorn.supervisors import Multiprocess

from pca_service import heap, machine, workers
from pca_service.config import Config, is_bucket
from pca_service.errors import StoreRefused
from pca_service.limits import variable_name
from pca_service.registry.files import FileStore

if TYPE_CHECKING:
    from starlette.types import ASGIApp


def main() -> None:
    flags = vars(_parser().parse_args())
    if flags.pop("command") == "openapi":
        from pca_service.web.api import create_api

        print(json.dumps(create_api().openapi(), indent=1, ensure_ascii=False))
        return
    for name in (name for name, value in flags.items() if value == ""):  # an empty flag asks for the default
        os.environ.pop(variable_name(name), None)
    try:
        config = Config(**{name: value for name, value in flags.items() if value})
    except ValidationError as error:
        fault = error.errors()[0]
        flag = "".join(f"{_flag(str(name))}: " for name in fault["loc"])
        sys.exit(f"pca-service: {flag}{fault['msg'].removeprefix('Value error, ')}")
    if config.dask_scheduler and not find_spec("distributed"):
        sys.exit('pca-service: --dask-scheduler needs the extra "dask". In the checkout: pip install ".[dask]"')
    _serve(config)


def _start_worker(config: Config, counters: workers.SharedFile) -> "ASGIApp":
    heap.share_heap()
    from pca_service.app import create_app

    app = create_app(config, counters)
    workers.stop_with_parent()
    tempfile.gettempdir()  # settled now: asked first when TMPDIR is full, it would choose another folder for good
    # While a thread computes, the event loop waits this long for each turn; the default is 5 ms.
    sys.setswitchinterval(0.0005)
    gc.freeze()  # what start-up made is never garbage, and looking it over would stall requests
    return app


def _check_registry(config: Config) -> None:
    """A bucket that is only down does not stop the start: the service waits for it, and is not ready meanwhile."""
    try:
        if folder := config.registry_folder:
            FileStore(folder)
        elif is_bucket(config.registry):
            from pca_service.registry.s3 import check_bucket

            if not check_bucket(config.registry):
                hint = "If it is up, check AWS_ENDPOINT_URL and the credentials."
                print(f"pca-service: {config.registry} does not answer yet. {hint}", file=sys.stderr)
    except (OSError, StoreRefused) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        sys.exit(f"pca-service: cannot use {config.registry_folder or config.registry} as the registry: {reason}")


def _serve(config: Config) -> None:
    _check_registry(config)
    workers.share_machine(config.workers)
    if machine.is_tmp_in_memory():  # uploads wait there so as to stay out of memory
        os.environ.setdefault("TMPDIR", "/var/tmp")
    host = f"[{config.host}]" if ":" in config.host else config.host
    print(
        f"pca-service {version('pca-service')}: http://{host}:{config.port}{config.root_path}/, "
        f"with models in {config.registry_folder or config.registry}",
        file=sys.stderr,
    )
    if lowered := config.lowered_defaults:
        flags = " ".join(f"{_flag(name)}={value}" for name, value in lowered.items())
        print(f"To stay within {config.memory_mb:,.0f} MB: {flags}", file=sys.stderr)
    server = uvicorn.Config(
        partial(_start_worker, config, workers.SharedFile()),
        factory=True,
        host=config.host,
        port=config.port,
        workers=config.workers,
        http="pca_service.web.protocol:Protocol",
        ws="none",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=config.keep_alive,
        timeout_worker_healthcheck=30,
    )
    # uvicorn.run does the same, but can hand its workers nothing but a name to import.
    with contextlib.suppress(KeyboardInterrupt):
        if config.workers > 1:
            Multiprocess(server, sockets=[workers.listener(server.bind_socket())]).run()
        else:
            uvicorn.Server(server).run()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="pca-service", description="Principal component analysis as a service.")
    parser.add_argument("--version", action="version", version=version("pca-service"))
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("openapi", help="print the OpenAPI document")
    serve = commands.add_parser(
        "serve",
        help="run the service",
        epilog="Each flag is also an environment variable, such as PCA_PORT. Keys: PCA_API_KEY and PCA_READ_KEY only.",
    )
    for name, field in Config.model_fields.items():
        if field.annotation is bool:
            serve.add_argument(_flag(name), action="store_const", const="true", help=field.description)
        elif name not in ("api_key", "read_key"):  # a flag would show it to every user of the machine
            default = f" Default: {field.default}" if isinstance(field.default, int | str) and field.default else ""
            serve.add_argument(
                _flag(name), metavar=name.rpartition("_")[2].upper(), help=f"{field.description}{default}"
            )
    return parser


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")
