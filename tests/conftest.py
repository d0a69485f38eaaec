import os

import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.faulty_network import FaultyNetwork
from tests.object_store import WEED, SeaweedFS
from tests.server import serving

NO_S3 = "S3 is not tested, since SeaweedFS's `weed` is not on the PATH. .ci/run installs it."

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.register_profile("long", deadline=None, database=None, max_examples=4000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
for inherited in [name for name in os.environ if name.startswith("AWS_")]:  # no test may reach a real account
    del os.environ[inherited]
threadpool_limits(1)  # the tests run in parallel, and BLAS threads that compete for cores are many times slower


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Skips from one place are summed up in one line."""
    report = yield
    if report.skipped and NO_S3 in str(report.longrepr):
        report.longrepr = (__file__, 1, NO_S3)
    return report


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """With the default settings, shared by every test that needs no others."""
    with serving(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def memory_server():
    with serving("memory") as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def _seaweed(request, tmp_path_factory):
    """It is slow to start, so it does that while other tests run."""
    seaweed = SeaweedFS(tmp_path_factory.mktemp("s3"))
    if WEED and any("s3" in item.fixturenames or "[s3" in item.name for item in request.session.items):
        seaweed.launch()
    yield seaweed
    seaweed.kill()


@pytest.fixture(scope="session")
def s3(_seaweed):
    """An S3 server that tests share, each under its own `s3.new_url()`. The environment leads to it."""
    if not WEED:
        pytest.skip(NO_S3)
    _seaweed.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in _seaweed.variables.items():
            patch.setenv(name, value)
        yield _seaweed


@pytest.fixture(scope="session")
def s3_server(s3):
    with serving(s3.new_url(), **s3.variables) as running:
        yield running


@pytest.fixture
def network(s3, monkeypatch):
    """The environment leads to S3 through this, for the length of a test."""
    with FaultyNetwork(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.variables["AWS_ENDPOINT_URL"])
        yield proxy


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture(params=["server", "memory_server", "s3_server"])
def api(request):
    """A client of each registry in turn, for tests of what is stored."""
    return request.getfixturevalue(request.param).client
