import numpy as np
import pandas as pd
import pytest

from pca_client import Client
from tests.server import serving

KEY, READ_KEY = "a-secret-key", "a-read-key"


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("PCA_API_KEY", raising=False)


@pytest.fixture
def pca(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="session")
def output_root(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.fixture(scope="session")
def strict_server(data_root, output_root, tmp_path_factory):
    """It has a key, runs jobs, and gives only small replies."""
    flags = ("--data-root", data_root, "--output-root", output_root, "--max-result-cells", 2000)
    with serving(tmp_path_factory.mktemp("registry"), *flags, PCA_API_KEY=KEY, PCA_READ_KEY=READ_KEY) as running:
        yield running


@pytest.fixture
def strict(strict_server):
    with Client(strict_server.url, KEY) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    """Between tries, noted instead of taken."""
    monkeypatch.setattr("pca_client.connection.sleep", (noted := []).append)
    return noted


@pytest.fixture
def rows(rng):
    return rng.normal(size=(60, 4)) @ (np.eye(4) + rng.normal(size=(4, 4)) / 2) + [1, 20, 0, -3]


@pytest.fixture
def frame(rows):
    return pd.DataFrame(rows, pd.date_range("2024-01-01", periods=len(rows), name="day"), list("abcd"))
