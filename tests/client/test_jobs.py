"""Jobs are started, waited for and cancelled."""

import httpx
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pca_client import Client, errors
from pca_service.schemas import replies
from tests.client.conftest import KEY
from tests.client.network import LOST_REPLY, Unreliable
from tests.workers import new_job


@pytest.fixture
def source(frame, data_root):
    frame.to_parquet(data_root / "rows.parquet")
    return "rows.parquet"


def test_files_are_fitted_and_scored(strict, frame, source, output_root, capsys):
    fit = strict.submit(source, n_components=2, tags="nightly").wait()
    assert capsys.readouterr().err == ""  # this is no terminal
    assert vars(strict.job(fit.job_id)).keys() >= replies.Job.model_fields.keys()
    model = fit.model()
    assert model.tags == ["nightly"]
    assert_allclose(model.eigenvalues, strict.fit(frame).eigenvalues)
    scoring = {"operation": "transform", "model_id": model, "destination": "scores", "normalize": True}
    assert strict.submit(source, **scoring).wait().n_rows == len(frame)
    assert_allclose(pd.read_parquet(output_root / "scores")[["PC1", "PC2"]], model.transform(frame, normalize=True))
    with pytest.raises(errors.DestinationTaken):
        strict.submit(source, **scoring).wait()
    assert fit.cancel().state == "succeeded"


def test_a_lost_reply_never_makes_a_second_job(strict_server, strict, source, pauses):
    before = {job.job_id for job in strict.jobs()}
    job = Client(strict_server.url, KEY, transport=Unreliable(LOST_REPLY)).submit(source).wait()
    assert [each.job_id for each in strict.jobs() if each.job_id not in before] == [job.job_id]
    assert len(pauses) == 1


def test_a_job_that_a_restart_has_lost_is_not_found_when_it_is_cancelled(strict_server, pauses):
    record = new_job("lost").model_dump()
    network = Unreliable(httpx.Response(200, json=record), httpx.ConnectError("refused"))
    with pytest.raises(errors.NotFound, match="no job 'lost'"):
        Client(strict_server.url, KEY, transport=network).job("lost").cancel()


def test_a_failed_job_raises_its_own_error(strict, frame, data_root):
    frame.iloc[4, 1] = None
    frame.to_parquet(data_root / "gap.parquet")
    job = strict.submit("gap.parquet")
    with pytest.raises(errors.InvalidCell) as failure:
        job.wait()
    assert (job.state, failure.value.column) == ("failed", "b")
    with pytest.raises(errors.NotFound, match="failed"):
        job.model()


def test_waiting_shows_progress_and_ends_with_a_timeout_or_a_cancellation(strict_server, strict, source, capsys):
    job_id = strict.submit(source).wait().job_id
    record = strict_server.client.get(f"/jobs/{job_id}", headers={"authorization": f"Bearer {KEY}"}).json()
    steps = [("queued", 0), ("queued", 0), ("running", 0.5), ("cancelled", 0.5)]
    network = Unreliable(*(httpx.Response(200, json=record | {"state": s, "progress": p}) for s, p in steps))
    job = Client(strict_server.url, KEY, transport=network).job(job_id)
    with pytest.raises(TimeoutError, match="still queued"):
        job.wait(0)
    with pytest.raises(errors.JobCancelled):
        job.wait(progress=True)
    bar = "#" * 15 + "." * 15
    assert capsys.readouterr().err == f"\r[{bar}]  50% running  \r[{bar}]  50% cancelled\n"
