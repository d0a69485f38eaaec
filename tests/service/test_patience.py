"""A fit job whose data root or registry goes down."""

from itertools import chain, count, repeat
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pca_core
from pca_service.config import Config
from pca_service.errors import StoreDown
from pca_service.jobs import patience
from pca_service.jobs.data_root import DataFolder
from pca_service.jobs.work import Workshop
from pca_service.schemas.jobs import SubmitOptions
from tests.reference import DATA, assert_close
from tests.workers import model


@pytest.mark.parametrize("source", ["rows.csv", "*.npz"])
def test_a_fit_waits_out_an_outage_at_any_read(tmp_path, monkeypatch, rng, source):
    rows = rng.integers(9, size=(600, 4)).cumsum(axis=1)
    pd.DataFrame(rows, columns=list("abcd")).to_csv(tmp_path / "rows.csv", index=False)
    for number, half in enumerate(np.split(rows, 2)):
        sparse.save_npz(tmp_path / f"{number}.npz", sparse.csr_array(half))
    registry, real_open = mock.Mock(), DataFolder.open
    workshop = Workshop(Config(data_root=str(tmp_path), part_mb=0.003), registry, mock.Mock(), mock.Mock())
    monkeypatch.setattr(patience, "PAUSE_SECONDS", 0)

    def reads_of_a_fit(failing):
        numbers = count()

        def open_file(*arguments):
            if next(numbers) == failing:
                raise StoreDown("It is down.")
            return real_open(*arguments)

        monkeypatch.setattr(DataFolder, "open", open_file)
        with workshop.plan("job", SubmitOptions(source=source, n_components=2))[1](mock.Mock()) as outcome:
            outcome.publish()
        model = registry.add.call_args.args[0].model
        assert model.n_samples == len(rows)
        assert_close(model.eigenvalues[:2], pca_core.fit(rows).eigenvalues[:2])
        return next(numbers)

    reads = reads_of_a_fit(None)
    assert all(reads_of_a_fit(failing) > reads for failing in range(reads))


def test_a_read_that_is_cut_short_goes_on_where_it_stopped(monkeypatch):
    monkeypatch.setattr(patience, "PAUSE_SECONDS", 0)
    outages = [0, 2, 1, 4]

    def read(length):
        for number in range(length):
            if outages[:1] == [number]:
                raise StoreDown(f"It went down at {outages.pop(0)}.")
            yield number

    assert (list(patience.resuming(read, 5)), outages) == ([0, 1, 2, 3, 4], [])


def test_a_fit_waits_out_an_outage_for_its_base_model(monkeypatch):
    monkeypatch.setattr(patience, "PAUSE_SECONDS", 0)
    registry = mock.Mock(**{"get.side_effect": chain([StoreDown("It is down.")], repeat(model("base")))})
    workshop = Workshop(Config(data_root=str(DATA)), registry, mock.Mock(), mock.Mock())
    options = SubmitOptions(source="longley.csv", base_model="base")
    with workshop.plan("job", options)[1](mock.Mock()) as outcome:
        assert outcome.facts["n_rows"] == model("base").model.n_samples + 16
