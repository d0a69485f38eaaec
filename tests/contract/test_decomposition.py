"""POST /components is a fit that stores nothing."""

import pytest

from tests.server import refused


@pytest.mark.parametrize("options", [{}, {"n_components": 2}, {"variance": 0.6, "scaling": "none"}, {"robust": True}])
def test_it_gives_what_a_stored_fit_holds(client, rng, options):
    rows = rng.normal(size=(60, 4)) * [1, 2, 3, 4]
    stored = client.fit(rows, **options)
    stored |= client.read(f"/models/{stored['model_id']}/components")
    stored["eigenvalues"] = stored["eigenvalues"][: stored["n_components"]]
    before = client.read("/models", limit=1000)
    given = client.call("/components", rows, **options)
    assert given == {name: stored[name] for name in given}
    assert client.read("/models", limit=1000) == before


def test_it_takes_no_id(client):
    refused(client.send_table("/components", [[1, 2], [3, 5]], model_id="kept"), 422, "Unknown option 'model_id'")


def test_the_summary_says_whether_the_names_are_made_up(client):
    rows = [[1, 2], [3, 5], [4, 4]]
    assert client.fit(rows)["named"] is False
    assert client.fit({"columns": ["x1", "x2"], "data": rows})["named"] is True
