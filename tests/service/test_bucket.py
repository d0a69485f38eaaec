"""What can go wrong only on a network: replies that are lost, requests that come late, and stores that differ."""

import contextlib
import io
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate, parsedate_to_datetime
from unittest import mock

import numpy as np
import pytest

from pca_service.config import Config
from pca_service.errors import AliasConflict, Conflict, LimitExceeded, ModelNotFound, NameTaken, StoreDown, StoreRefused
from pca_service.jobs import patience
from pca_service.jobs.ledger import JobEnded
from pca_service.jobs.runner import JobRunner
from pca_service.registry import health, leases, s3_catalog
from pca_service.registry import s3 as bucket_store
from pca_service.registry.store import get, put
from pca_service.schemas.jobs import SubmitOptions
from tests.faulty_network import error_reply
from tests.job_client import read_folder
from tests.reference import DATA
from tests.server import eventually
from tests.workers import LIMITS, bucket_worker, model, new_job


@pytest.fixture
def url(s3, network, monkeypatch):
    monkeypatch.setattr(bucket_store, "_RETRY_SECONDS", 0.1)
    return s3.new_url()


@pytest.fixture
def one(url):
    with bucket_worker(url) as worker:
        yield worker


@pytest.fixture
def two(url):
    with bucket_worker(url) as worker:
        yield worker


@contextlib.contextmanager
def held_up(network, method, path_end, work):
    """The body runs while `work` waits on this request, which only then reaches the store."""
    released = threading.Event()
    has_come = network.once(method, path_end, lambda request: released.wait(30) and request.forward())
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work)
        try:
            assert has_come.wait(30)
            yield outcome
        finally:
            released.set()


def job_if_answered(worker, job):
    with contextlib.suppress(StoreDown):
        return worker.ledger.get(job.job_id)


def run_job(worker, url, **options):
    """On the iris data, with an output root in the bucket. Returns the record of its end."""
    config = Config(registry=url, data_root=str(DATA), output_root=f"{url}-out")
    runner = JobRunner(config, worker.registry, worker.ledger, mock.Mock())
    try:
        job = runner.submit(SubmitOptions(source="iris.csv", **options), worker.ledger.new_id())
        eventually(lambda: (now := job_if_answered(worker, job)) and now.state not in ("queued", "running"))
    finally:
        runner.stop()
    return eventually(lambda: job_if_answered(worker, job))


def objects(s3, url):
    return {each["path"]: each["size"] for each in s3.open(url).list_with_delimiter()["objects"]}


@pytest.mark.parametrize("reply", [None, error_reply(500, "InternalError")], ids=["dropped", "500"])
def test_a_write_whose_reply_is_lost_succeeds_once(network, one, reply):
    def lose(request):
        request.forward()
        return reply

    changes = [
        ("a.npz", lambda: one.registry.add(model("a"))),
        ("catalog.json", lambda: one.registry.point_alias("live", "a", LIMITS, force=False)),
        ("catalog.json", lambda: one.registry.delete_alias("live")),
        ("catalog.json", lambda: one.registry.delete("a")),
    ]
    for name, change in changes:
        was_lost = network.once("PUT", name, lose)
        change()
        assert was_lost.is_set()
    assert (one.registry.ids_after(""), one.registry.aliases()) == ([], [])


def test_a_lost_reply_is_told_from_a_refusal_though_another_change_has_followed(network, one, two):
    def lose(request):
        request.forward()
        two.registry.delete("b")
        return error_reply(503, "SlowDown")

    for name in "ab":
        one.registry.add(model(name))
    network.once("PUT", "catalog.json", lose)
    one.registry.delete("a")
    assert two.registry.ids_after("") == []


def test_a_rivals_equal_bytes_are_not_taken_for_ones_own(network, one, two):
    with held_up(network, "PUT", "x", lambda: put(one.store, "x", b"same")) as late:
        put(two.store, "x", b"same")
    assert isinstance(late.exception(), Conflict)


def test_a_409_is_tried_again(network, one):
    version = None
    for content in (b"created", b"replaced"):
        has_come = network.once("PUT", "x", lambda request: error_reply(409, "ConditionalRequestConflict"))
        version = put(one.store, "x", content, expected=version)
        assert (has_come.is_set(), get(one.store, "x").content) == (True, content)


def test_a_late_alias_finds_its_model_gone_and_a_late_delete_finds_it_named(network, one, two):
    for name in "abc":
        one.registry.add(model(name))
    one.registry.point_alias("live", "a", LIMITS, force=False)
    with held_up(network, "PUT", "json", lambda: one.registry.point_alias("live", "b", LIMITS, force=False)) as late:
        two.registry.delete("b")
    assert isinstance(late.exception(), ModelNotFound)
    with held_up(network, "PUT", "json", lambda: one.registry.delete("c")) as late:
        two.registry.point_alias("live", "c", LIMITS, force=False)
    assert isinstance(late.exception(), AliasConflict)
    assert one.registry.get("live", LIMITS).id == "c"


def test_of_a_fit_and_an_alias_of_one_name_the_late_one_loses(s3, url, network, one, two):
    one.registry.add(model("a"))
    with held_up(network, "PUT", "x.npz", lambda: one.registry.add(model("x"))) as late:
        two.registry.point_alias("x", "a", LIMITS, force=False)
    assert isinstance(late.exception(), NameTaken)
    assert "x.npz" not in objects(s3, url)

    def fit_just_before_the_alias_is_written(request):
        if b'"name":"y"' in request.body and "y" not in two.registry.ids_after(""):
            two.registry.add(model("y"))
        return request.forward()

    network.answer = fit_just_before_the_alias_is_written
    with pytest.raises(NameTaken):
        one.registry.point_alias("y", "a", LIMITS, force=False)
    assert ([alias.name for alias in two.registry.aliases()], one.registry.ids_after("")) == (["x"], ["a", "y"])


def test_a_retry_that_finds_its_model_stored_keeps_the_name_from_an_alias_under_way(network, one, two):
    def retry_just_before_the_alias_is_written(request):
        if b'"name":"x"' in request.body and not two.store.version("x.npz"):
            put(two.store, "x.npz", get(two.store, "a.npz").content)  # all that the first try did
            two.registry.confirm("x")
        return request.forward()

    one.registry.add(model("a"))
    network.answer = retry_just_before_the_alias_is_written
    with pytest.raises(NameTaken):
        one.registry.point_alias("x", "a", LIMITS, force=False)
    assert (one.registry.aliases(), one.registry.ids_after("")) == ([], ["a", "x"])


def test_a_fit_that_lost_its_name_to_an_alias_and_was_cut_short_leaves_no_second_meaning(s3, url, one):
    one.registry.add(model("a"))
    one.registry.point_alias("x", "a", LIMITS, force=False)
    put(one.store, "x.npz", get(one.store, "a.npz").content)
    assert (one.registry.ids_after(""), one.registry.loaded("x").id) == (["a"], "a")


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_late_delete_spares_the_same_model_imported_again(network, one, two, method):
    one.registry.add(model("a"))
    with held_up(network, method, "a.npz", lambda: one.registry.delete("a")) as late:
        with pytest.raises(ModelNotFound):
            two.registry.get("a", LIMITS)
        two.registry.add(model("a"))
    late.result()
    assert one.registry.get("a", LIMITS).id == two.registry.get("a", LIMITS).id == "a"


def test_a_delete_that_was_cut_short_holds_and_is_finished_by_another(s3, url, network, two):
    def fail_to_erase(request):
        is_erasing = request.method == "PUT" and request.path.endswith("a.npz")
        return error_reply(500, "InternalError") if is_erasing else request.forward()

    two.registry.add(model("a"))
    two.registry.get("a", LIMITS)
    network.answer = fail_to_erase
    with bucket_worker(url) as doomed:
        doomed.registry.delete("a")
    eventually(lambda: two.registry.loaded("a") is None, 5)
    assert (two.registry.ids_after(""), "a.npz" in objects(s3, url)) == ([], True)
    network.mend()
    eventually(lambda: list(objects(s3, url)) == ["catalog.json"], 5)


def test_a_worker_that_missed_many_changes_trusts_nothing(network, one, url, monkeypatch):
    monkeypatch.setattr(s3_catalog, "RECENT_CHANGES", 3)
    for name in "abc":
        one.registry.add(model(name))
    with bucket_worker(url) as away:
        away.registry.get("a", LIMITS)
    for name in "abc":
        one.registry.delete(name)
    assert away.registry.loaded("a")
    away.registry.aliases()
    assert not away.registry.loaded("a")


def test_watching_asks_for_one_object_however_many_models_are_loaded(network, one):
    for name in "abcde":
        one.registry.add(model(name))
        one.registry.get(name, LIMITS)
    list(one.registry.each_metadata(one.registry.ids_after("")))
    network.requests.clear()
    assert [name for name, _ in one.registry.each_metadata("abcde") if one.registry.loaded(name)] == list("abcde")
    eventually(lambda: len(network.requests) >= 3)
    assert {(method, path.rpartition("/")[2]) for method, path in network.requests} == {("HEAD", "catalog.json")}


def test_a_large_object_keeps_its_condition_and_is_read_as_one_version(network, one, two, rng, monkeypatch):
    content = rng.bytes(9 << 20)  # obstore would send this in parts, and reads take 8 MB at most
    version = put(one.store, "large", content)
    with pytest.raises(Conflict):
        put(two.store, "large", content[::-1])
    assert get(two.store, "large") == (content, version)
    assert sum(method == "GET" and path.endswith("large") for method, path in network.requests) == 3
    with two.store.open("large")[0] as file:
        put(one.store, "large", content[1:], expected=version)
        with pytest.raises(Conflict):
            file.read()
    monkeypatch.setattr(bucket_store, "LARGEST_PUT", 1000)
    with pytest.raises(LimitExceeded, match="1,000 at most"):
        one.registry.add(model("a"))


def test_a_model_in_a_bucket_is_a_plain_file(s3, url, one):
    one.registry.add(stored := model("a"))
    with np.load(io.BytesIO(s3.open(url).get("a.npz").bytes().to_bytes())) as arrays:
        assert np.array_equal(arrays["components"], stored.model.components)


@pytest.mark.parametrize("condition", ["if-none-match", "if-match"])
def test_a_store_that_ignores_a_condition_is_refused(s3, url, network, condition):
    network.answer = lambda request: request.ignoring(condition).forward()
    with pytest.raises(StoreRefused, match="ignores conditional writes"):
        bucket_store.check_bucket(url)
    with bucket_worker(url) as worker, pytest.raises(StoreRefused):  # as if it had been down at the start
        worker.registry.add(model("a"))
    assert not s3.open(url).list().collect()


@pytest.mark.parametrize(
    ("status", "code", "phrase"), [(301, "PermanentRedirect", "AWS_REGION"), (404, "NoSuchBucket", "NoSuchBucket")]
)
def test_a_bucket_that_is_not_there_is_refused(url, network, status, code, phrase):
    network.answer = lambda request: error_reply(status, code)
    with pytest.raises(StoreRefused, match=phrase):
        bucket_store.check_bucket(url)


def test_a_proxys_404s_are_an_outage_and_not_news_that_all_is_deleted(network, one):
    def renewals():
        return sum(method == "PUT" and "/.leases/" in path for method, path in network.requests)

    one.registry.add(model("a"))
    one.registry.point_alias("live", "a", LIMITS, force=False)
    with one.store.claim():
        network.answer = lambda request: (
            (404, {"Content-Length": 0}, b"") if request.method == "PUT" else request.forward()
        )
        with pytest.raises(StoreDown):
            one.registry.add(model("b"))
        network.requests.clear()
        eventually(lambda: renewals() >= 2, 5)
    network.answer = lambda request: (404, {"Content-Length": 0}, b"")
    with pytest.raises(StoreDown, match=r"has lost catalog\.json"):
        one.registry.get("live", LIMITS)
    assert one.registry.loaded("live").id == "a"


def test_jobs_and_receipts_are_not_among_what_a_listing_of_models_goes_through(s3, url, one):
    one.registry.receipts.take("key", "request", "mark")
    with one.ledger.claim(new_job()):
        assert list(objects(s3, url)) == ["catalog.json"]


@pytest.mark.parametrize("was_stored", [False, True])
def test_a_job_keeps_its_model_through_an_outage_that_begins_as_it_is_stored(network, one, url, was_stored):
    def go_down(request):
        if was_stored:
            request.forward()
        network.answer = lambda request: error_reply(400, "RequestTimeout")
        threading.Timer(0.2, network.mend).start()
        return error_reply(400, "RequestTimeout")

    has_come = network.once("PUT", "iris.npz", go_down)
    ended = run_job(one, url, model_id="iris")
    assert has_come.is_set()
    assert (ended.state, ended.model_id, one.registry.ids_after("")) == ("succeeded", "iris", ["iris"])


def test_a_job_whose_write_was_cut_short_fails_if_an_alias_took_its_name(s3, network, one, two, url):
    def lose_the_name_and_the_reply(request):
        two.registry.point_alias("iris", "a", LIMITS, force=False)
        request.forward()
        network.once("HEAD", "iris.npz", lambda request: error_reply(400, "RequestTimeout"))
        return error_reply(400, "RequestTimeout")

    one.registry.add(model("a"))
    network.once("PUT", "iris.npz", lose_the_name_and_the_reply)
    ended = run_job(one, url, model_id="iris")
    assert (ended.state, ended.error.type) == ("failed", "/problems/name-taken")
    assert "iris.npz" not in objects(s3, url)


@pytest.mark.parametrize(
    ("error", "seconds", "raised"),
    [(StoreDown, 600, JobEnded), (StoreDown, -1, StoreDown), (StoreRefused, 600, StoreRefused)],
    ids=["cancelled", "too long", "refused"],
)
def test_a_job_does_not_wait_in_vain(monkeypatch, error, seconds, raised):
    monkeypatch.setattr(patience, "_OUTAGE_SECONDS", seconds)
    monkeypatch.setattr(patience, "checkpoint", mock.Mock(side_effect=JobEnded))
    with pytest.raises(raised):
        patience.patiently(mock.Mock(side_effect=error("It failed.")))


def test_a_scoring_job_repeats_each_write_that_an_outage_cuts_short(s3, network, one, url):
    lost = set()

    def lose_each_first_reply(request):
        reply, write = request.forward(), (request.method, re.sub("[0-9a-f]{16}", "random", request.path))
        is_clearing_up = request.method == "DELETE" and "/_drafts/" in request.path
        if "-out/" not in request.path or request.method not in ("PUT", "DELETE") or is_clearing_up or write in lost:
            return reply
        lost.add(write)
        return error_reply(400, "RequestTimeout")

    run_job(one, url, model_id="iris")
    network.answer = lose_each_first_reply
    with mock.patch.object(patience, "PAUSE_SECONDS", 0):
        job = run_job(one, url, operation="transform", model_id="iris", destination="d")
    assert (job.state, job.n_rows, len(lost)) == ("succeeded", 150, 7)
    assert read_folder(s3, f"{url}-out/d")["source_row"].to_list() == list(range(150))
    held = sorted(each["path"] for each in s3.open(f"{url}-out").list().collect())
    assert held == ["d/_SUCCESS", f"d/_model-iris.{job.job_id}", f"d/part-00000-{job.job_id}.parquet"]


def test_where_a_delete_cannot_have_a_condition_an_empty_object_stays(s3, url, network):
    network.answer = lambda request: (request.ignoring("if-match") if request.method == "DELETE" else request).forward()
    with bucket_worker(url) as worker:
        for seed in range(2):
            worker.registry.add(model("a", seed))
            assert worker.registry.get("a", LIMITS).history.batches == [str(seed)]
            worker.registry.delete("a")
            assert (objects(s3, url)["a.npz"], worker.registry.ids_after("")) == (0, [])


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_job_fails_for_good_once_its_worker_is_silent_whatever_the_clocks_say(network, url, monkeypatch, skew):
    is_silent = threading.Event()

    def answer(request):
        if is_silent.is_set() and b'"held"' in request.body:
            return error_reply(400, "RequestTimeout")
        status, headers, body = request.forward()
        if written := headers.get("Last-Modified"):
            headers["Last-Modified"] = formatdate(parsedate_to_datetime(written).timestamp() + skew, usegmt=True)
        return status, headers, body

    network.answer = answer
    with bucket_worker(url) as owner, bucket_worker(url) as other, owner.ledger.claim(job := new_job()):
        assert other.ledger.get(job.job_id).state == "queued"
        monkeypatch.setattr(leases, "LEASE_SECONDS", 0.5)
        is_silent.set()
        failed = eventually(lambda: (now := other.ledger.get(job.job_id)).state == "failed" and now, 5)
        is_silent.clear()
        with pytest.raises(JobEnded), owner.ledger.changing(job.job_id, state="succeeded"):
            pytest.fail("it stored its result")
        assert owner.ledger.get(job.job_id) == failed
    assert failed.error.type == "/problems/job-interrupted"


def as_if_renewed_long_ago(request):
    status, headers, body = request.forward()
    return status, headers | ({"Last-Modified": formatdate(0, usegmt=True)} if b'"held"' in body else {}), body


def test_a_worker_that_starts_after_an_outage_gives_the_others_time_to_renew(network, url, one):
    network.answer = as_if_renewed_long_ago
    with one.ledger.claim(job := new_job()), bucket_worker(url) as newcomer:
        assert newcomer.ledger.get(job.job_id).state == "queued"


def test_a_job_outlasts_an_outage_longer_than_its_lease(network, one, two, monkeypatch):
    def finish():
        with one.ledger.changing(job.job_id, state="succeeded"):
            pass

    def before_the_owner_is_heard(request):
        is_owners = b'"held"' in request.body or b'"is_ending":true' in request.body
        return None if is_owners else as_if_renewed_long_ago(request)

    with one.ledger.claim(job := new_job()), ThreadPoolExecutor(1) as pool:
        network.answer = lambda request: None
        monkeypatch.setattr(health, "time", mock.Mock(monotonic=lambda: time.monotonic() + 3600))  # an hour goes by
        one.ledger.report(job.job_id, 0.5)
        finishing = pool.submit(finish)
        try:
            time.sleep(1.5)  # for several tries to finish
            assert job_if_answered(two, job) is None
            network.answer = before_the_owner_is_heard
            assert eventually(lambda: job_if_answered(two, job)).state != "failed"
        finally:
            network.mend()
        finishing.result()
    assert two.ledger.get(job.job_id).state == "succeeded"
