"""Submitting jobs, and following them."""

import contextlib
import shutil
from pathlib import Path

import polars as pl

from tests.server import eventually, ok

GATED = {"PYTHONPATH": str(Path(__file__).with_name("gated"))}


def submit(client, source, **options):
    response = client.post("/jobs", json={"source": source, **options})
    assert response.headers["location"] == f"/jobs/{ok(response)['job_id']}"
    return response.headers["location"]


def finished(client, location):
    eventually(lambda: client.read(location)["state"] not in ("queued", "running"))
    return client.read(location)


def succeeded(client, location):
    job = finished(client, location)
    assert (job["state"], job["progress"]) == ("succeeded", 1), job["error"]
    return job


def model_of(client, location):
    return client.read(f"/models/{succeeded(client, location)['model_id']}")


@contextlib.contextmanager
def gate(path):
    """A GATED process that has done its work on this file waits here. Gives what waits for one, and returns its id."""
    (folder := path.with_name(f"{path.name}.gate")).mkdir()
    try:
        yield lambda: int(eventually(lambda: list(folder.iterdir()))[0].name)
    finally:
        shutil.rmtree(folder.rename(folder.with_suffix(".open")))


def read_folder(s3, url):
    """As Polars reads a folder of Parquet in a bucket."""
    settings = {name.lower(): value for name, value in s3.variables.items()} | {"aws_allow_http": "true"}
    return pl.read_parquet(url + "/", storage_options=settings, credential_provider=None)
