"""Models that grow: added rows, merges, alignment, aliases and streams."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pca_core
from tests.files import ARROW_STREAM, NPY, PARQUET, arrow, npy, parquet
from tests.reference import assert_close
from tests.server import ok, refused


def named(frame):
    return {"columns": list(frame), "data": frame.to_numpy().tolist()}


@pytest.fixture
def frame(rng):
    rows = rng.normal(size=(24, 6)) @ rng.normal(size=(6, 6))
    rows[:8, 2] = 0.1  # constant in the first parts only
    return pd.DataFrame(rows, columns=list("abcdey"))


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("scaling", ["standard", "range"])
def test_extending_and_merging_equal_one_fit(api, frame, offset, scaling):
    frame, options = frame + offset, {"scaling": scaling, "target": "y"}
    whole = api.fit(named(frame), **options)
    grown = api.fit(named(frame[:2]), **options)
    for row in range(2, len(frame)):
        base = grown["model_id"]
        grown = api.fit(named(frame[row : row + 1][list("yedcba")]), base_model=base)
    parts = [frame[:3], frame[3:8][list("yedcba")], frame[8:][list("bcdeay")]]
    ids = [api.fit(named(part), **options)["model_id"] for part in parts]
    merged = ok(api.post("/merge", json={"model_ids": ids}))
    assert (grown["parents"], merged["parents"]) == ([base], ids)

    expected = api.read(f"/models/{whole['model_id']}/regression")
    components = api.read(f"/models/{whole['model_id']}/components")["components"]
    for summary in (grown, merged):
        assert (summary["n_samples"], summary["features"]) == (24, whole["features"])
        for key in ("mean", "scale", "eigenvalues"):
            assert_close(summary[key], whole[key])
        assert_close(api.read(f"/models/{summary['model_id']}/components")["components"], components)
        regression = api.read(f"/models/{summary['model_id']}/regression")
        assert_close(regression["coefficients"], expected["coefficients"])
        assert regression["cv_rmse"] is None


def test_what_would_not_equal_one_fit_is_refused(api, frame):
    def fit(rows=frame, **options):
        return api.fit(rows.to_csv(index=False), **options)["model_id"]

    first, gappy = fit(), frame.mask(frame > 3)
    for other, phrase in [
        (first, "repeated"),
        (fit(base_model=first), "count twice"),
        (fit(scaling="none"), "scaling"),
        (fit(ddof=0), "ddof"),
        (fit(target="y"), "target"),
        (fit(frame.rename(columns={"a": "z"})), "'z'"),
        (fit(gappy, missing="mean"), "missing=mean"),
    ]:
        refused(api.post("/merge", json={"model_ids": [first, other]}), 422, phrase)
    for rows, options, phrase in [
        (frame, {"whiten": True}, "whiten"),
        (frame, {"exclude": "a"}, "features"),
        (frame.drop(columns="c"), {}, "'c'"),
        (gappy, {"missing": "mean"}, "missing=mean"),
    ]:
        refused(api.send_table("/fit", rows.to_csv(index=False), base_model=first, **options), 422, phrase)
    assert fit(base_model=first, scaling="standard", features=list(frame))


def test_the_scores_of_added_rows_are_labelled_as_the_base_s_are(client):
    base = client.fit("name,key,a,b\np,k1,1,2\nq,k2,3,5", index_column="key")["model_id"]
    for added, label in [("name,key,a,b\nr,k3,4,4", "k3"), ("name,a,b\nr,4,4", "r")]:
        assert client.fit(added, base_model=base, return_scores=True)["index"] == [label]


def test_named_parts_are_matched_by_name_even_after_an_unnamed_one(api, frame):
    ids = [api.fit(part)["model_id"] for part in (frame.to_numpy(), named(frame), named(frame[list("yedcba")]))]
    assert_close(ok(api.post("/merge", json={"model_ids": ids}))["mean"], frame.mean())


def test_align_to_keeps_a_direction_that_the_sign_rule_would_reverse(api):
    def first_component(summary):
        return np.array(api.read(f"/models/{summary['model_id']}/components")["components"][0])

    old, rows = api.fit([[1.01, -1], [-1.01, 1]], scaling="none"), [[1, -1.01], [-1, 1.01]]
    aligned = api.fit(rows, scaling="none", align_to=old["model_id"])
    assert first_component(api.fit(rows, scaling="none")) @ first_component(old) < 0
    assert aligned["alignment"] == pytest.approx([first_component(aligned) @ first_component(old)])
    assert aligned["alignment"][0] > 0.999


def test_aliases(api, frame):
    name = f"Live-{uuid.uuid4().hex}"
    old, new = (api.fit(named(rows), n_components=2)["model_id"] for rows in (frame[:12], frame[12:]))
    assert ok(api.put(f"/aliases/{name}", json={"model_id": old})) == {"name": name, "model_id": old}
    assert api.call("/transform", named(frame), model_id=name)["model_id"] == old
    refused(api.delete(f"/models/{old}"), 409, name)
    refused(api.delete(f"/models/{name}"), 409, "alias")
    refused(api.send_table("/fit", named(frame), model_id=name.lower()), 409)
    refused(api.put(f"/aliases/{old}", json={"model_id": new}), 409)
    refused(api.put(f"/aliases/{name}", json={"model_id": "nothing"}), 404)

    ok(api.put(f"/aliases/{name}", params={"model_id": new}))
    assert api.read(f"/models/{name}")["model_id"] == new
    assert {"name": name, "model_id": new} in api.read("/aliases")["aliases"]
    for options, phrase in [({"n_components": 3}, "default k"), ({"n_components": 2, "exclude": ["a"]}, "features")]:
        other = api.fit(named(frame), **options)["model_id"]
        refused(api.put(f"/aliases/{name}", json={"model_id": other}), 409, phrase, "force")
    ok(api.put(f"/aliases/{name}", json={"model_id": other, "force": True}))
    assert api.delete(f"/aliases/{name}").status_code == api.delete(f"/models/{other}").status_code == 204
    refused(api.get(f"/aliases/{name}"), 404)


def test_a_model_file_travels_between_registries(server, memory_server, frame):
    original = server.client.fit(named(frame), target="y")
    content = server.client.get(f"/models/{original['model_id']}/file").content
    name = uuid.uuid4().hex
    refused(memory_server.client.put(f"/models/{name}/file", content=content[:-40]), 422, "damaged")
    imported = ok(memory_server.client.put(f"/models/{name}/file", content=content))
    assert imported == original | {"model_id": name} == memory_server.client.read(f"/models/{name}")
    refused(memory_server.client.put(f"/models/{name}/file", content=content), 409)


ENCODERS = {
    "text/csv": lambda rows: "\n".join(",".join(map(repr, row)) for row in rows.tolist()).encode(),
    NPY: npy,
    ARROW_STREAM: lambda rows: arrow(pa.table(list(rows.T), names=[f"x{j + 1}" for j in range(8)])),
    PARQUET: lambda rows: parquet(pa.table(list(rows.T), names=[f"x{j + 1}" for j in range(8)])),
}


@pytest.mark.parametrize("media_type", ENCODERS)
def test_a_body_of_unknown_length_is_fitted_in_pieces_from_disk(client, rng, media_type):
    rows = rng.normal(size=(200_000, 8)).round(4) + np.linspace(0, 3, 200_000).round(2)[:, None]

    def send(**options):
        content = iter([ENCODERS[media_type](rows)])
        return client.post("/fit", content=content, params=options, headers={"content-type": media_type})

    assert_close(ok(send())["eigenvalues"], pca_core.fit(rows).eigenvalues)
    rows[199_990, 5], name = np.inf, uuid.uuid4().hex
    problem = refused(send(model_id=name), 422, "line 199991" if media_type == "text/csv" else "infinite")
    assert (problem["row"], problem["column"]) == (199_990, "x6")
    refused(client.get(f"/models/{name}"), 404)
