import io
import json
import os
import stat
from unittest import mock

import numpy as np
import pytest

import pca_core
from pca_core.regression import regress
from pca_service.errors import Conflict, InvalidModelFile, LimitExceeded
from pca_service.limits import Limits
from pca_service.registry import model_file
from pca_service.registry.cache import Cache
from pca_service.registry.files import FileStore
from tests import reference
from tests.reference import DATA, assert_close

LIMITS = Limits()


def read(content):
    return model_file.read(io.BytesIO(content), LIMITS, trusted=False)


def edited(metadata=None, **members):
    """The fixture, with valid checksums around wrong contents."""
    with np.load(DATA / "format-1.npz") as archive:
        original = dict(archive)
    document = json.loads(original["metadata"].tobytes()) | (metadata or {})
    changed = {name: change(original[name]) for name, change in members.items()}
    changed["metadata"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    np.savez_compressed(file := io.BytesIO(), **{k: v for k, v in (original | changed).items() if v is not None})
    return file.getvalue()


@pytest.mark.parametrize("version", range(1, model_file.FORMAT_VERSION + 1))
def test_the_files_of_every_format_version_open_whole(version):
    longley = reference.load("longley")
    stored = read((DATA / f"format-{version}.npz").read_bytes())
    fresh = pca_core.fit(longley.rows, scaling="range", whiten=True, n_components=3)
    assert_close(stored.model.transform(longley.rows), fresh.transform(longley.rows))
    assert_close(regress(stored.model, 6).coefficients, longley.expected["none"]["pcr"]["models"][-1]["coefficients"])
    assert (stored.columns.features, stored.columns.target) == (longley.expected["features"], "Employed")
    assert (stored.id, len(stored.model.cv_rmse)) == ("longley", 6)

    rows = reference.load("USArrests").rows[:3]
    wide = read((DATA / f"format-{version}-wide.npz").read_bytes())
    assert_close(wide.model.transform(rows), pca_core.fit(rows).transform(rows))
    assert_close(wide.model.covariance(), np.cov(rows.T))


def test_numpy_may_rewrite_a_file():
    assert read(edited()).model.rank == 6


@pytest.mark.parametrize("name", ["shift", "offset", "spread", "bounds", "scale", "eigenvalues", "components"])
@pytest.mark.parametrize(
    "change",
    [lambda a: a[:-1], lambda a: a[None], lambda a: a * np.nan, lambda a: a.astype(object), lambda a: None],
    ids=["short", "nested", "nan", "pickled", "absent"],
)
def test_every_array_is_checked(name, change):
    with pytest.raises(InvalidModelFile):
        read(edited(**{name: change}))


@pytest.mark.parametrize(
    "edit",
    [
        {"components": lambda a: a[::-1]},
        {"components": lambda a: 2 * a},
        {"eigenvalues": lambda a: -a},
        {"scale": lambda a: 0 * a},
        {"spread": lambda a: np.zeros(10**7)},
        {"columns": lambda a: np.frombuffer(b'{"features":["a"],"named":true,"source_width":1}', np.uint8)},
        {"metadata": {"n_samples": 3}},
        {"metadata": {"history": {"model_id": "a", "batches": [0] * 500_000}}},
        {"metadata": {"settings": {"scaling": "range", "n_components": 7}}},
    ],
)
def test_parts_that_disagree_are_refused(edit):
    with pytest.raises(InvalidModelFile):
        read(edited(**edit))


def test_a_newer_format_is_refused_by_name_and_a_huge_one_by_size():
    with pytest.raises(InvalidModelFile, match="format version 3"):
        read(edited({"format_version": 3}))
    with pytest.raises(LimitExceeded):
        read(edited({"n_samples": 10**6, "n_features": 50_000}))


def test_the_cache_keeps_the_most_recent_within_its_bytes():
    stored, cache = read(edited()), Cache(25_000, lambda name: 1)
    cache.put("a", 1, stored)
    cache.put("b", 1, stored)
    cache.get("a", 1)
    cache.put("c", 1, stored)
    assert [cache.get(name, 1) is stored for name in "abc"] == [True, False, True]
    assert cache.get("a", 2) is None
    assert cache.models.currsize <= 25_000


def test_publishing_syncs_first_and_last_and_never_overwrites(tmp_path):
    store, events = FileStore(tmp_path), []

    def record(descriptor):
        events.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (tmp_path / "x").exists()))

    with mock.patch("os.fsync", record), store.draft(lambda file: file.write(b"first")) as publish:
        publish("x")
    assert events == [(False, False), (True, True)]
    with store.draft(lambda file: file.write(b"second")) as publish, pytest.raises(Conflict):
        publish("x")
    assert (tmp_path / "x").read_bytes() == b"first"
    assert not list((tmp_path / ".drafts").iterdir())


def test_starting_up_sweeps_dead_drafts_and_spares_live_ones(tmp_path):
    with FileStore(tmp_path).draft(lambda file: file.write(b"live")) as publish:
        (dead := tmp_path / ".drafts" / "dead").write_bytes(b"half")
        FileStore(tmp_path)
        publish("x")
    assert not dead.exists()
    assert (tmp_path / "x").read_bytes() == b"live"


def test_format_1_keeps_its_way_of_filling_gaps():
    history = {"model_id": "a", "batches": ["b"], "filled_cells": 3, "fills_with_mean": True}
    assert read(edited({"history": history})).history.fills == "mean"
    assert read(edited()).history.fills is None


def test_format_2_has_its_quantiles_checked():
    with np.load(DATA / "format-2.npz") as archive:
        members = dict(archive)
    assert_close(read((DATA / "format-2.npz").read_bytes()).model.calibration.quantiles, members["quantiles"], 0)
    for name in ("quantiles", "overlap"):
        for wrong in (members[name][1:], -1 - members[name], members[name] * np.nan):
            np.savez(file := io.BytesIO(), **members | {name: wrong})
            with pytest.raises(InvalidModelFile):
                read(file.getvalue())
