"""Every store keeps the same promises, to two workers at once."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pca_service.errors import AliasConflict, Conflict, ModelNotFound, NameTaken, NotFound
from pca_service.jobs.ledger import JobEnded
from pca_service.registry.catalog import LocalCatalog
from pca_service.registry.files import FileStore
from pca_service.registry.memory import MemoryStore
from pca_service.registry.store import get, put
from pca_service.schemas.options import Paging
from tests.server import eventually
from tests.workers import LIMITS, Worker, bucket_worker, model, new_job

ROUNDS = 4


@pytest.fixture(params=["files", "memory", "s3"])
def pair(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("network")
        url = request.getfixturevalue("s3").new_url()
        with bucket_worker(url) as one, bucket_worker(url) as two:
            yield one, two
    else:
        stores = [MemoryStore(100)] * 2 if request.param == "memory" else [FileStore(tmp_path), FileStore(tmp_path)]
        yield [Worker(store, LocalCatalog(store)) for store in stores]


def race(*attempts, refusals):
    """Which of them were not refused."""
    start = threading.Barrier(len(attempts))

    def run(attempt):
        start.wait()
        with contextlib.suppress(*refusals):
            attempt()
            return True
        return False

    with ThreadPoolExecutor(len(attempts)) as pool:
        return list(pool.map(run, attempts))


def test_a_write_or_a_delete_happens_only_to_the_version_expected(pair):
    one, two = (worker.store for worker in pair)
    first = put(one, "a.x", b"1")
    assert (get(two, "a.x"), two.version("a.x")) == ((b"1", first), first)
    second = put(two, "a.x", b"2", expected=first)
    for name, expected in [("a.x", None), ("a.x", first), ("b.x", second)]:
        with pytest.raises(Conflict):
            put(one, name, b"3", expected=expected)
    with pytest.raises(Conflict):
        one.delete("a.x", expected=first)
    assert (get(one, "a.x").content, one.names(".x")) == (b"2", ["a"])
    for _ in range(2):
        one.delete("a.x", expected=second)
        assert (get(two, "a.x"), two.version("a.x"), two.names(".x")) == (None, None, [])
    put(two, "a.x", b"4")
    one.delete("a.x")
    assert get(two, "a.x") is None


def test_no_update_is_lost(pair):
    put(pair[0].store, "count", b"0")

    def count(store):
        while True:
            entry = get(store, "count")
            with contextlib.suppress(Conflict):
                return put(store, "count", b"%d" % (int(entry.content) + 1), expected=entry.version)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [worker.store for worker in pair] * 6))
    assert get(pair[0].store, "count").content == b"12"


def test_a_claim_holds_until_it_is_left(pair):
    one, two = (worker.store for worker in pair)
    with one.claim() as kept:
        with one.claim() as left:
            assert [store.is_claimed(token) for store in (one, two) for token in (kept, left)] == [True] * 4
        assert not one.is_claimed(left)
        eventually(lambda: not two.is_claimed(left), 5)
        assert two.is_claimed(kept)
    eventually(lambda: not two.is_claimed(kept), 5)
    assert not two.is_claimed("")


def test_one_of_several_fits_of_an_id_wins(pair):
    for name in map(str, range(2)):
        rivals = [(pair[seed % 2].registry, model(name, seed)) for seed in range(6)]
        won = race(*(lambda rival=rival: rival[0].add(rival[1]) for rival in rivals), refusals=[NameTaken])
        assert sum(won) == 1
        winner = rivals[won.index(True)][1]
        assert all(worker.registry.get(name, LIMITS).history == winner.history for worker in pair)


def test_an_alias_never_names_a_deleted_model(pair):
    one, two = (worker.registry for worker in pair)
    for name in map(str, range(ROUNDS)):
        one.add(model(name))
        pointed, deleted = race(
            lambda name=name: one.point_alias("live", name, LIMITS, force=False),
            lambda name=name: two.delete(name),
            refusals=[AliasConflict, ModelNotFound],
        )
        assert pointed != deleted
        assert (name in two.ids_after("")) == pointed
        assert all(two.get(alias.name, LIMITS) for alias in two.aliases())


def test_a_name_is_a_model_or_an_alias_and_never_both(pair):
    one, two = (worker.registry for worker in pair)
    one.add(model("target"))
    for name in map(str, range(ROUNDS)):
        stored = model(name)
        pointed, fitted = race(
            lambda name=name: one.point_alias(name, "target", LIMITS, force=False),
            lambda stored=stored: two.add(stored),
            refusals=[NameTaken],
        )
        assert pointed != fitted
        assert (name in one.ids_after(""), name in [alias.name for alias in two.aliases()]) == (fitted, pointed)


def test_a_deleted_id_that_is_fitted_again_is_the_new_model_everywhere(pair):
    one, two = (worker.registry for worker in pair)
    for seed in range(3):
        one.add(stored := model("Same", seed))
        assert two.get("same", LIMITS).history == two.loaded("SAME").history == stored.history
        assert dict(two.each_metadata(two.ids_after("")))["same"].history == stored.history
        one.delete("same")
        assert one.loaded("same") is None
    eventually(lambda: two.loaded("same") is None, 5)


def test_a_job_either_is_cancelled_or_stores_its_result(pair):
    owner, other = (worker.ledger for worker in pair)
    for _ in range(ROUNDS // 2):
        stored = []

        def finish(job_id, stored=stored):
            with owner.changing(job_id, state="succeeded"):
                stored.append(job_id)

        with owner.claim(job := new_job()):
            finished, cancelled = race(
                lambda job=job: finish(job.job_id),
                lambda job=job: other.change(job.job_id, state="cancelled"),
                refusals=[JobEnded],
            )
        assert finished == bool(stored) != cancelled
        assert other.get(job.job_id).state == ("succeeded" if finished else "cancelled")


def test_jobs_are_listed_newest_first_and_old_ones_are_forgotten(pair):
    owner, other = (worker.ledger for worker in pair)
    with contextlib.ExitStack() as claims:
        jobs = [new_job("20200101-ended"), new_job("20200102-running"), *(new_job() for _ in range(3))]
        for job in jobs:
            claims.enter_context(owner.claim(job))
        owner.change("20200101-ended", state="cancelled")
        other.forget_old()
        first = other.page(Paging(limit=2))
        last = other.page(Paging(limit=2, cursor=first.next_cursor))
        assert (first.jobs, last.jobs, last.next_cursor) == ([jobs[4], jobs[3]], [jobs[2], jobs[1]], None)
    eventually(lambda: {job.state for job in other.page(Paging()).jobs} == {"failed"}, 5)
    with pytest.raises(NotFound):
        other.get("20200101-ended")
