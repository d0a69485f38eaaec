"""Sparse and base64 rows give the results of the same matrix sent dense."""

import base64
import gzip
import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse

from tests.files import arrow, npy, npz, parquet
from tests.reference import assert_close
from tests.server import eventually, ok, refused, serving

ANY = "application/octet-stream"
RNG = np.random.default_rng(0)
DENSE = RNG.poisson(3, (40, 12)) * (RNG.random((40, 12)) < 0.4) * 1.0
DENSE[:, 5] = DENSE[7] = 0
SPARSE = scipy.sparse.csr_array(DENSE)
CELLS = Path(__file__).parents[1] / "data/cells.h5ad"
BANNER = "%%MatrixMarket matrix coordinate real general\n"
MILLION = 1_000_000


def mtx(matrix, **options):
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, matrix, **options)
    return buffer.getvalue()


def listed(rows):
    return [{"indices": np.flatnonzero(row)[::-1].tolist(), "values": row[row != 0][::-1].tolist()} for row in rows]


def spark(rows):
    """Every third vector is dense."""
    return [
        {"type": 0, "size": len(row), "indices": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()}
        if number % 3
        else {"type": 1, "size": None, "indices": None, "values": row.tolist()}
        for number, row in enumerate(rows)
    ]


def packed(rows):
    return [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in rows]


def h5ad(change):
    """AnnData's own file, with a change."""
    buffer = io.BytesIO(CELLS.read_bytes())
    with h5py.File(buffer, "r+") as file:
        change(file)
    return buffer.getvalue()


def changed_npz(**changes):
    members = dict(np.load(io.BytesIO(npz(SPARSE)))) | changes
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in members.items():
            if member is not None:
                archive.writestr(f"{name}.npy", member if isinstance(member, bytes) else npy(np.array(member)))
    return buffer.getvalue()


def halves_in_any_order():
    whole = SPARSE.tocoo()
    order = RNG.permutation(2 * whole.nnz) % whole.nnz
    return scipy.sparse.coo_array((whole.data[order] / 2, (whole.row[order], whole.col[order])), whole.shape)


FORMS = {
    "csr": (npz(SPARSE), "application/x-npz", {}),
    "compressed csc of int8": (npz(SPARSE.tocsc().astype(np.int8), compressed=True), ANY, {}),
    "coo with repeats": (npz(halves_in_any_order()), "application/zip", {}),
    "bsr of float32": (npz(SPARSE.tobsr((4, 3)).astype(np.float32)), ANY, {}),
    "dia": (npz(scipy.sparse.dia_matrix(DENSE)), ANY, {}),
    "transposed npz": (npz(SPARSE.T), ANY, {"transpose": True}),
    "mtx": (mtx(SPARSE, comment="a note"), "text/plain", {}),
    "mtx of 10x": (gzip.compress(mtx(SPARSE.T.astype(int))), ANY, {"transpose": True}),
    "spaced mtx": (mtx(SPARSE).replace(b" ", b" \t ").replace(b"\n", b" \r\n"), ANY, {}),
    "dense mtx": (mtx(DENSE), ANY, {}),
    "json": (json.dumps({"data": listed(DENSE), "n_features": 12}), "application/json", {}),
    "transposed json": (json.dumps(listed(DENSE.T)), ANY, {"n_features": 40, "transpose": True}),
    "json lines": ("\n".join(map(json.dumps, listed(DENSE))), ANY, {"n_features": 12}),
    "spark parquet": (parquet(pa.table({"v": spark(DENSE)}), row_group_size=15), ANY, {}),
    "spark arrow": (arrow(pa.table({"v": spark(DENSE)})), ANY, {}),
    "float32 npy": (npy(DENSE.astype(np.float32)), ANY, {}),
    "base64": (json.dumps(packed(DENSE)), "application/json", {}),
    "base64 records": (json.dumps([{"embedding": row} for row in packed(DENSE)]), ANY, {}),
}


@pytest.fixture(scope="module")
def model(server):
    table = np.column_stack([DENSE, DENSE @ np.arange(12)])
    return server.client.fit(table, target="x13", n_components=3, return_scores=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_dense_results(client, model, form):
    *body, options = FORMS[form]
    fitted = client.fit(*body, n_components=3, return_scores=True, **options)
    assert (fitted["n_features"], fitted["ignored_columns"]) == (12, [])
    assert_close(fitted["scores"], model["scores"])
    for path, field in [("/transform", "scores"), ("/predict", "predictions"), ("/outliers", "q")]:
        expected = client.call(path, DENSE, model_id=model["model_id"])[field]
        assert_close(client.call(path, *body, model_id=model["model_id"], **options)[field], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"features": ["x9", "x2", "x4"]},
        {"exclude": ["x1"], "scaling": "standard"},
        {"target": "x3", "preprocess": ["log1p"]},
        {"na_values": ["3"], "missing": "mean"},
        {"na_values": ["0"], "missing": "mean"},
    ],
    ids=str,
)
def test_options_mean_the_same_for_sparse_rows(client, options):
    dense, sparse = (
        client.fit(body, ANY, n_components=2, return_scores=True, **options) for body in (npy(DENSE), npz(SPARSE))
    )
    assert sparse["features"] == dense["features"]
    assert_close(sparse["scores"], dense["scores"])
    assert_close(client.call("/transform", npz(SPARSE), ANY, model_id=dense["model_id"])["scores"], dense["scores"])


@pytest.mark.parametrize("symmetry", ["symmetric", "skew-symmetric"])
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_array])
def test_matrix_market_lists_half_of_a_symmetric_matrix(client, symmetry, kind):
    square = DENSE[:12] + (1 if symmetry == "symmetric" else -1) * DENSE[:12].T
    assert_close(client.fit(mtx(kind(square), symmetry=symmetry), ANY)["mean"], square.mean(axis=0))


def test_a_few_features_are_picked_from_many(client):
    wide = scipy.sparse.hstack([scipy.sparse.csr_array((40, 150_000)), SPARSE], format="csr")
    fitted = client.fit(npz(wide), ANY, features=["x150002", "x150001"])
    assert len(fitted["ignored_columns"]) == 10_000
    assert_close(fitted["mean"], DENSE.mean(axis=0)[[1, 0]])


def test_a_pattern_is_ones(client):
    assert_close(client.fit(mtx(SPARSE, field="pattern"), ANY)["mean"], (DENSE != 0).mean(axis=0))


@pytest.mark.parametrize("encode", [lambda rows: npz(scipy.sparse.csr_array(rows)), npy], ids=["npz", "npy"])
def test_a_bad_cell_is_named_and_a_gap_is_filled(client, model, encode):
    rows, name = DENSE.astype(np.float32), model["model_id"]
    for value, fault in [(np.inf, "is infinite"), (np.nan, "is missing")]:
        rows[8, 3] = value
        problem = refused(client.send_table("/transform", encode(rows), ANY, model_id=name), 422, fault)
        assert (problem["row"], problem["column"]) == (8, "x4")
    filled = client.call("/transform", encode(rows), ANY, model_id=name, missing="mean")
    whole = np.where(np.isnan(rows), model["mean"], rows)
    assert filled["imputed_rows"] == [8]
    assert_close(filled["scores"], client.call("/transform", whole, model_id=name)["scores"])


def test_a_model_knows_the_width_of_json_rows(client, model):
    rows = [row | {"id": f"doc{number}"} for number, row in enumerate(listed(DENSE[6:8]))]
    found = client.call("/transform", rows, model_id=model["model_id"])
    assert found["index"] == ["doc0", "doc1"]
    assert_close(found["scores"], model["scores"][6:8])
    refused(client.send_table("/fit", rows), 422, "Give n_features")
    narrowed = client.fit(DENSE, exclude=["x1"])["model_id"]
    refused(client.send_table("/transform", rows, model_id=narrowed), 422, "Give n_features")
    names = list("abcdefghijkl")
    assert client.fit({"data": listed(DENSE), "columns": names})["features"] == names


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"indices": [12], "values": [1]}, "the index 12, but n_features gives 12"),
        ({"indices": [-1], "values": [1]}, "the index -1"),
        ({"indices": [1.0], "values": [1]}, "the index 1.0"),
        ({"indices": [True], "values": [1]}, "the index"),
        ({"indices": [1], "values": [10**400]}, "too large"),
        ({"indices": [10**30], "values": [1]}, "too large"),
        ({"indices": [2, 2], "values": [1, 1]}, "an index twice"),
        ({"indices": [1, 2], "values": [1]}, "2 indices, but 1 values"),
        ({"indices": [1], "values": ["1"]}, "the value '1'"),
        ({"indices": [1], "values": [None]}, "'x2' is missing"),
        ({"indices": [1], "values": [1], "weight": 2}, "A sparse row is like"),
        ([0] * 12, "A sparse row is like"),
    ],
)
def test_a_bad_json_row_is_named(client, row, fault):
    assert refused(client.send_table("/fit", [*listed(DENSE[:3]), row], n_features=12), 422, fault)["row"] == 3


def test_columns_beside_sparks_vectors_keep_their_roles(client):
    others = {"doc_id": np.arange(40) * 7, "topic": list("ab") * 20, "length": DENSE.sum(axis=1), "y": DENSE[:, 0] ** 2}
    bodies = [parquet(pa.table(others | {"v": cells}), row_group_size=15) for cells in (DENSE.tolist(), spark(DENSE))]
    dense, sparse = (client.fit(body, ANY, target="y", n_components=3, return_scores=True) for body in bodies)
    assert (sparse["features"], sparse["ignored_columns"]) == (dense["features"], dense["ignored_columns"])
    again = client.call("/transform", bodies[1], ANY, model_id=dense["model_id"])
    for result in (sparse, again):
        assert result["index"] == others["doc_id"].tolist()
        assert_close(result["scores"], dense["scores"])
    assert client.send_table("/report", bodies[1], ANY, model_id=dense["model_id"], color_by="topic").is_success


def test_sparks_vectors_may_be_wider_than_any_dense_table(client):
    vectors = [{"type": 0, "size": 1 << 17, "indices": [row, 70_000], "values": [1.0, row]} for row in range(12)]
    body = parquet(pa.table({"id": list("abcdefghijkl"), "v": vectors}))
    fitted = client.fit(body, ANY, n_components=1, return_scores=True, calibrate=False)
    assert (fitted["n_features"], fitted["index"]) == (1 << 17, list("abcdefghijkl"))
    assert fitted["mean"][70_000] == 5.5


@pytest.mark.parametrize(
    ("vector", "status", "fault"),
    [
        (None, 422, "Row 40, column 'v[0]' is missing"),
        ({"type": 0, "size": 13, "indices": [1], "values": [1.0]}, 422, "equally long"),
        ({"type": 0, "size": 12, "indices": [12], "values": [1.0]}, 400, "beyond its size"),
        ({"type": 0, "size": 12, "indices": [1, 1], "values": [1.0, 1.0]}, 400, "an index twice"),
    ],
)
def test_a_bad_spark_vector_is_refused(client, vector, status, fault):
    refused(client.send_table("/fit", parquet(pa.table({"v": [*spark(DENSE), vector]})), ANY), status, fault)


def test_bad_cells_in_or_beside_sparse_vectors_are_not_taken_for_gaps(client):
    short, options = {"type": 0, "size": 2, "indices": [1], "values": [1.0]}, {"n_components": 2, "missing": "mean"}
    ragged = parquet(pa.table({"v": [*spark(DENSE), short]}))
    refused(client.send_table("/fit", ragged, ANY, **options), 422, "equally long")
    fitted, written = (parquet(pa.table({"v": spark(DENSE), "a": a})) for a in (DENSE.sum(axis=1), ["0.5"] * 40))
    model = client.fit(fitted, ANY, **options)["model_id"]
    refused(client.send_table("/transform", written, ANY, model_id=model), 422, "must not be in strings")


COUNTS = np.array([[1, 0, 2, 0], [0, 3, 0, 0], [4, 0, 5, 1], [0, 1, 0, 7], [2, 2, 0, 0]])


def with_x(**dataset):
    def change(file):
        del file["X"]
        file.create_dataset("X", **dataset)

    return change


def as_before_0_7(file):
    for frame, index in [("obs", "_index"), ("var", "symbol")]:
        names = file[frame][index][()].astype("S")
        del file[frame]
        file[frame] = np.rec.fromarrays([names, np.zeros(len(names))], names="index,other")
    file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=file["X"].attrs.pop("shape"))
    del file["X"].attrs["encoding-type"]


@pytest.mark.parametrize("change", [lambda file: None, with_x(data=COUNTS), as_before_0_7])
def test_h5ad_has_names_and_its_genes_are_measurements(client, change):
    fitted = client.fit(h5ad(change), ANY, return_scores=True)
    assert (fitted["features"], fitted["warnings"]) == (["ID", "TBCE", "TBCE-1", "Gène"], [])
    assert fitted["index"] == [f"cell{number}" for number in range(5)]
    assert_close(fitted["scores"], client.fit(COUNTS, return_scores=True)["scores"])


def test_h5ad_genes_are_matched_by_name(client):
    fitted = client.fit({"data": COUNTS[:, [3, 0]].tolist(), "columns": ["Gène", "TBCE-1"]})
    expected = client.call("/transform", COUNTS[:, [3, 2]], model_id=fitted["model_id"])["scores"]
    assert_close(client.call("/transform", CELLS.read_bytes(), ANY, model_id=fitted["model_id"])["scores"], expected)


def test_h5ad_never_reads_another_file(client, tmp_path):
    (tmp_path / "raw").write_bytes(COUNTS.tobytes())

    def link(file):
        del file["X"]
        file["X"] = h5py.ExternalLink(str(tmp_path / "other.h5ad"), "X")

    outside = with_x(shape=COUNTS.shape, dtype=COUNTS.dtype, external=str(tmp_path / "raw"))
    for change in (link, outside):
        refused(client.send_table("/fit", h5ad(change), ANY), 422, "holds its own data")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


BAD_FILES = {
    "cut npz": (npz(SPARSE)[:-30], 400, "truncated or damaged"),
    "flipped bit": (flipped(npz(SPARSE), 200), 400, "damaged"),
    "index too large": (changed_npz(indices=SPARSE.indices + 1), 400, "from 0 to 11"),
    "negative index": (changed_npz(indices=SPARSE.indices - 1), 400, "from 0 to 11"),
    "falling indptr": (changed_npz(indptr=SPARSE.indptr[::-1]), 400, "does not rise"),
    "no indptr": (changed_npz(indptr=None), 400, "lacks its indptr"),
    "short data": (changed_npz(data=npy(SPARSE.data)[:-8]), 400, "wrong size"),
    "pickle": (changed_npz(data=npy(SPARSE.data).replace(b"'<f8'", b"'|O' ")), 422, "object"),
    "complex": (npz(SPARSE * 1j), 422, "complex128"),
    "numpy.savez": (changed_npz(format=None), 422, "no sparse matrix"),
    "one dimension": (changed_npz(shape=[40]), 422, "2-D"),
    "wide npz": (changed_npz(shape=[40, 2 * MILLION]), 413, "PCA_MAX_SPARSE_FEATURES"),
    "tall mtx": (f"{BANNER}{10**12} 3 1\n1 1 1\n", 413, "empty rows"),
    "full mtx": (f"{BANNER}9 9 {10**12}\n1 1 1\n", 413, "PCA_MAX_CELLS"),
    "short mtx": (f"{BANNER}9 9 {10**7}\n1 1 1\n", 400, "too short"),
    "cut mtx": (f"{BANNER}9 9 3\n1 1 1\n2 2 2\n", 400, "promises 3 entries, but has 2"),
    "long mtx": (f"{BANNER}9 9 1\n1 1 1\n2 2 2\n", 400, "more than the 1"),
    "mtx from 0": (f"{BANNER}9 9 2\n0 1 1\n2 2 2\n", 400, "from 1 to 9"),
    "decimal comma": (f"{BANNER}9 9 2\n1 1 2,5\n2 2 2\n", 400, "'2,5'"),
    "no sizes": (BANNER, 400, "numbers of rows"),
    "complex mtx": (mtx(SPARSE * 1j), 422, "must be real"),
    "huge to fill in": (f"{BANNER}{MILLION} {MILLION} 1\n1 1 1\n", 413, "limit"),
    "wide json": ('[{"indices": [5000000000], "values": [1]}]', 413, "PCA_MAX_SPARSE_FEATURES"),
    "cut h5ad": (CELLS.read_bytes()[:-2000], 400, "truncated or damaged"),
    "no X": (h5ad(lambda file: file.pop("X")), 422, "has no X"),
    "huge X": (h5ad(with_x(shape=(MILLION, 10_000), dtype="f4", chunks=(9, 9))), 413, "PCA_MAX_CELLS"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(client, name):
    body, status, cause = BAD_FILES[name]
    refused(client.send_table("/fit", body, ANY), status, cause)


def test_scores_come_back_in_base64(client, model):
    options = {"model_id": model["model_id"], "encoding_format": "base64"}
    rows = client.call("/transform", packed(DENSE), **options)["scores"]
    scores = [np.frombuffer(base64.b64decode(row), "<f4") for row in rows]
    np.testing.assert_allclose(scores, model["scores"], atol=1e-5)
    refused(client.send_table("/transform", DENSE, dtype="float16", **options), 422, "always holds float32")


def test_a_bad_base64_row_is_named(client):
    rows = packed(DENSE[:3])
    for stray in (packed([DENSE[0, :9]])[0], rows[0][1:], "not base64!", [0] * 12):
        assert refused(client.send_table("/fit", [*rows, stray]), 422, "12 little-endian float32")["row"] == 3
        records = [{"embedding": row} for row in [*rows, stray]]
        assert refused(client.send_table("/fit", records), 422, "equally long")["row"] == 3


def test_base64_under_any_key_is_told_from_a_hash(client, rng):
    vectors = rng.normal(size=(9, 16)).astype(np.float32)
    hashes = [rng.bytes(64).hex() for _ in vectors]
    records = [{"sha": sha, "e": row} for sha, row in zip(hashes, packed(vectors), strict=True)]
    fitted = client.fit(records, return_scores=True)
    assert (fitted["features"], fitted["index"]) == ([f"e[{i}]" for i in range(16)], hashes)
    assert_close(fitted["mean"], vectors.mean(axis=0, dtype=float))


def test_a_job_takes_sparse_files_and_sparks_narrow_vectors_stream(tmp_path, model):
    (tmp_path / "1.npz").write_bytes(npz(SPARSE[:25]))
    (tmp_path / "2.mtx.gz").write_bytes(gzip.compress(mtx(SPARSE[25:])))
    with serving("memory", "--data-root", str(tmp_path), "--max-cells", "200") as server:
        client = server.client
        job = f"/jobs/{ok(client.post('/jobs', json={'source': '.'}))['job_id']}"
        eventually(lambda: client.read(job)["state"] not in ("queued", "running"))
        assert_close(client.read(f"/models/{client.read(job)['model_id']}")["eigenvalues"], model["eigenvalues"])
        streamed = client.fit(parquet(pa.table({"v": spark(DENSE)})), ANY)
        assert_close(streamed["eigenvalues"], model["eigenvalues"])
