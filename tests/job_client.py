"""Submitting jobs, and following them."""

import polars as pl

from tests.server import eventually, ok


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


def under_way(client, location):
    eventually(lambda: client.read(location)["progress"] > 0)
    assert client.read(location)["state"] == "running"


def read_folder(s3, url):
    """As Polars reads a folder of Parquet in a bucket."""
    settings = {name.lower(): value for name, value in s3.variables.items()} | {"aws_allow_http": "true"}
    return pl.read_parquet(url + "/", storage_options=settings, credential_provider=None)
