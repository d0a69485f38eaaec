"""Keys, retries, and sharing a client."""

import multiprocessing
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from pca_client import Client, errors
from tests.client.conftest import KEY, READ_KEY
from tests.client.network import LOST_REPLY, Unreliable

BUSY = httpx.Response(
    503,
    headers={"content-type": "application/problem+json", "retry-after": "3"},
    json={"type": "/problems/busy", "status": 503, "detail": "Later."},
)


def test_the_key_is_given_or_in_the_environment(strict_server, monkeypatch, pauses):
    with pytest.raises(errors.Unauthorized) as refusal:
        Client(strict_server.url).aliases()
    assert (refusal.value.status, bool(refusal.value.request_id), pauses) == (401, True, [])
    monkeypatch.setenv("PCA_API_KEY", KEY + "\n")
    assert Client(strict_server.url + "/").aliases() == {}


def test_the_read_key_is_enough_to_score_and_to_decompose(strict_server, strict, rows):
    reader, model = Client(strict_server.url, READ_KEY), strict.fit(rows)
    assert np.array_equal(reader.model(model).transform(rows), model.transform(rows))
    assert np.array_equal(reader.decompose(rows).components, model.components())
    with pytest.raises(errors.Forbidden):
        reader.fit(rows)


def test_a_large_body_is_sent_whole_again_after_the_pause_asked_for(server, rng, tmp_path, pauses):
    rows = rng.normal(size=(20_000, 4))
    np.save(tmp_path / "rows.npy", rows)
    for data in (rows, tmp_path / "rows.npy"):
        network = Unreliable(httpx.ConnectError("refused"), httpx.Response(502), BUSY)
        assert Client(server.url, transport=network).decompose(data).n_samples == len(rows)
    assert np.allclose(np.divide(pauses, [0.25, 0.5, 3] * 2), 1.125, atol=0.125)


def test_retries_end(server, pauses):
    with pytest.raises(errors.Busy, match="Later"):
        Client(server.url, retries=2, transport=Unreliable(BUSY, BUSY, BUSY)).aliases()
    assert len(pauses) == 2
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        nobody = Client("http://{}:{}".format(*unanswered.getsockname()), retries=1)
        with pytest.raises(errors.ConnectionFailed, match=r"No answer from 127\.0\.0\.1"):
            nobody.aliases()
        assert (nobody.ready(), Client(server.url).ready(), len(pauses)) == (False, True, 3)


@pytest.mark.parametrize(
    ("mishap", "error"),
    [
        (httpx.ReadTimeout("silent"), errors.ConnectionFailed),
        (httpx.Response(413, text="<html>"), errors.LimitExceeded),
        (httpx.Response(301), errors.Problem),
    ],
)
def test_what_will_not_pass_is_not_retried(server, pauses, mishap, error):
    with pytest.raises(error):
        Client(server.url, transport=Unreliable(mishap)).aliases()
    assert pauses == []


@pytest.mark.parametrize(
    "make",
    [
        lambda pca, rows, parts, path: pca.fit(rows),
        lambda pca, rows, parts, path: pca.fit(rows, model_id=path.parent.name),
        lambda pca, rows, parts, path: pca.fit(rows, features=["x1", "x2"] * 300),  # as a form
        lambda pca, rows, parts, path: pca.merge(parts),
        lambda pca, rows, parts, path: pca.import_arrays(**vars(parts[0].decomposition())),
        lambda pca, rows, parts, path: pca.load(path, path.parent.name),
    ],
)
def test_a_lost_reply_never_makes_a_second_model(server, pca, rows, tmp_path, pauses, make):
    parts = [pca.fit(rows[:30]), pca.fit(rows[30:])]
    parts[0].save(path := tmp_path / "model.npz")
    before = {entry.model_id for entry in pca.models()}
    model = make(Client(server.url, transport=Unreliable(LOST_REPLY, LOST_REPLY)), rows, parts, path)
    assert {entry.model_id for entry in pca.models()} - before == {model.model_id}
    assert len(pauses) == 2


def test_a_deletion_whose_reply_was_lost_has_succeeded(server, pca, rows, pauses):
    model = pca.fit(rows)
    Client(server.url, transport=Unreliable(LOST_REPLY)).delete(model)
    with pytest.raises(errors.ModelNotFound):
        Client(server.url, transport=Unreliable(BUSY)).delete(model)


def test_an_address_needs_its_scheme():
    with pytest.raises(errors.InvalidOption, match="http://"):
        Client("localhost:8000")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_each_get_their_own_answers(pca, rows):
    model = pca.fit(rows)
    expected = model.transform(rows)

    def score(numbers):
        for number in numbers:
            assert np.allclose(model.transform(rows[[number]]), expected[number])

    forks = [multiprocessing.get_context("fork").Process(target=score, args=[range(j, 60, 2)]) for j in range(2)]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join(30)
        fork.kill()
    assert [fork.exitcode for fork in forks] == [0, 0]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(score, np.split(np.arange(60), 3)))
