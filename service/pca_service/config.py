"""Every setting. Each is a flag (`--max-body-mb`) and an environment variable (`PCA_MAX_BODY_MB`)."""

import re
from functools import cached_property
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from pca_service import machine
from pca_service.limits import MEGABYTE, Limits, limits_within

# Python and every library that a worker may load, with room for requests that are not large.
_BASE_MB = 384
_CACHE_SHARE = 1 / 4  # room for the largest model that the limits then admit
_MB_FOR_TWO_HEAVY = 2048


def is_bucket(place: str) -> bool:
    return place.startswith("s3://")


def _check_place(place: str) -> str:
    if is_bucket(place):
        if not re.fullmatch(r"s3://[\w.-]+(/(?!\.\.?(/|$))[^/\x00-\x1f]+)*/?", place):
            raise ValueError("give a bucket and any prefix, as in s3://bucket/prefix.")
        if not find_spec("obstore"):
            raise ValueError('S3 needs the extra "s3". In the checkout: pip install ".[s3]"')
    elif re.match(r"[A-Za-z][\w+.-]*:/", place):  # as a path, gs://bucket would be a local folder named `gs:`
        raise ValueError("this is a URL, but only s3:// ones and folders can be used.")
    return place


def _check_root(place: str) -> str:
    if not (is_bucket(_check_place(place)) or Path(place).is_dir()):
        raise ValueError("there is no such folder.")
    return place


def _check_origins(origins: list[str]) -> list[str]:
    if wrong := [origin for origin in origins if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/*\s]+", origin)]:
        raise ValueError(f"{wrong[0]!r} is not an origin such as https://app.example.com, which has no path.")
    return origins


def _check_root_path(path: str) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)*/?", path, re.ASCII):
        raise ValueError("give a plain path that starts with a slash, such as /pca.")
    return path.rstrip("/")


def _split_at_commas(text: object) -> object:
    return text.lower().replace(",", " ").split() if isinstance(text, str) else text


Root = Annotated[str, AfterValidator(_check_root)]
Several = Annotated[list[str], NoDecode, BeforeValidator(_split_at_commas)]


class Config(Limits, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PCA_", env_ignore_empty=True, frozen=False)

    host: str = Field(default="127.0.0.1", description="Address to listen on.")
    port: int = Field(default=8000, ge=0, le=65535, description="Port to listen on.")
    registry: Annotated[str, AfterValidator(_check_place)] = Field(
        default_factory=lambda: str(user_data_path("pca-service") / "models"),
        description="Folder or s3:// prefix for models, or 'memory'. The default is in your user data folder.",
    )
    workers: PositiveInt = Field(default=1, description="Worker processes.")
    memory_mb: PositiveFloat = Field(
        default_factory=lambda: machine.memory_bytes() // MEGABYTE,
        description="Memory for all the workers, which lowers the default limits. By default, the container's.",
    )
    api_key: SecretStr | None = Field(default=None, description="The key that callers must send.")
    read_key: SecretStr | None = Field(default=None, description="A second key, which can only score and read.")
    no_auth: bool = Field(default=False, description="Serve an address other than loopback without a key.")
    allowed_hosts: Several = Field(default=[], description="More Host names a keyless server answers to, with commas.")
    cors_origins: Annotated[Several, AfterValidator(_check_origins)] = Field(
        default=[], description="Origins whose web pages may call the service, with commas."
    )
    root_path: Annotated[str, AfterValidator(_check_root_path)] = Field(
        default="", description="The path under which a proxy serves the service, such as /pca."
    )
    keep_alive: PositiveInt = Field(default=75, description="Seconds that an idle connection stays open.")
    no_access_log: bool = Field(default=False, description="Do not log each request.")
    data_root: Root | None = Field(
        default=None, description="Folder or s3:// prefix that jobs may read. Turns jobs on."
    )
    output_root: Root | None = Field(
        default=None, description="Folder or s3:// prefix for the results of scoring jobs. Turns them on."
    )
    part_mb: PositiveFloat = Field(
        default=128, description="How much of a Parquet or CSV file one task of a job reads."
    )
    dask_scheduler: str | None = Field(default=None, description="Run jobs on the Dask cluster at this address.")
    max_heavy: PositiveInt = Field(default=2, description="Heavy requests that each worker runs at once.")
    max_queue: int = Field(default=256, ge=0, description="Large requests, and jobs, that may wait in each worker.")
    max_queue_mb: PositiveFloat = Field(default=4096, description="Bodies and unread replies that each worker holds.")
    max_wait: PositiveFloat = Field(default=60, description="Seconds that a request may wait for its turn.")
    client_timeout: PositiveFloat = Field(default=15, description="Seconds that a client may stall.")
    cache_mb: float = Field(default=2048, ge=0, description="Loaded models that each worker keeps.")
    max_memory_registry_mb: PositiveFloat = Field(default=1024, description="Size of the memory registry.")

    @model_validator(mode="after")
    def _refuse_unsafe_combinations(self) -> Self:
        if self.read_key and (not self.api_key or self.api_key == self.read_key):
            raise ValueError("PCA_READ_KEY would limit nobody. Set PCA_API_KEY too, to a different key.")
        if not (is_loopback(self.host) or self.api_key or self.no_auth):
            raise ValueError(f"{self.host} can be reached from other machines. Set PCA_API_KEY, or give --no-auth.")
        if "*" in self.cors_origins and not self.api_key:
            raise ValueError("Without a key, any web page could use the service. Set PCA_API_KEY, or name origins.")
        if self.registry == "memory" and self.workers > 1:
            raise ValueError("Workers cannot share the memory registry. Give --registry a folder, or use one worker.")
        if self.dask_scheduler and not self.data_root:
            raise ValueError("--dask-scheduler runs jobs, and jobs need --data-root.")
        if self.output_root and not self.data_root:
            raise ValueError("--output-root takes the results of jobs, and jobs need --data-root.")
        return self

    @model_validator(mode="after")
    def _fit_defaults_to_memory(self) -> Self:
        """A worker holds its cache, and its heavy requests and a job at the largest size that the limits admit."""
        spare = max(self.worker_mb - _BASE_MB, self.worker_mb / 4)
        shared = int(spare * _CACHE_SHARE)
        self._lower(cache_mb=shared, max_memory_registry_mb=shared)
        self._lower(max_heavy=2 if self.worker_mb >= _MB_FOR_TWO_HEAVY else 1)
        held = min(self.cache_mb, shared) + min(self.max_memory_registry_mb, shared) * (self.registry == "memory")
        self._lower(**limits_within((spare - held) / (self.max_heavy + bool(self.data_root))))
        return self

    def _lower(self, **ceilings: int) -> None:
        for name, ceiling in ceilings.items():
            if name not in self.model_fields_set and ceiling < getattr(self, name):
                setattr(self, name, self.lowered_defaults.setdefault(name, max(1, ceiling)))

    @cached_property
    def lowered_defaults(self) -> dict[str, int]:
        return {}

    @property
    def worker_mb(self) -> float:
        return self.memory_mb / self.workers

    @property
    def idle_bytes(self) -> float:
        """What a worker may hold when large work starts, and still have room for it."""
        return (_BASE_MB + self.cache_mb) * MEGABYTE

    @property
    def limits(self) -> Limits:
        return Limits(**self.model_dump(include=set(Limits.model_fields)))

    @property
    def registry_folder(self) -> Path | None:
        is_folder = self.registry != "memory" and not is_bucket(self.registry)
        return Path(self.registry).expanduser().absolute() if is_folder else None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
