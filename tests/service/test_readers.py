"""The quick readers equal slow ones, however the input is cut, and mangled input is refused cleanly."""

import contextlib
import io
import json
import warnings
from functools import partial, reduce
from operator import add
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pca_core import PcaError
from pca_service.errors import InvalidCell, InvalidModelFile, InvalidTable, LimitExceeded, ServiceError
from pca_service.limits import Limits
from pca_service.operations.fitting.fit import analyse
from pca_service.operations.fitting.source import TableSource
from pca_service.registry import model_file
from pca_service.schemas.options import AnalysisOptions, FitOptions
from pca_service.schemas.table_options import TableOptions
from pca_service.tables import missing
from pca_service.tables.body import Body
from pca_service.tables.cells import TypedCells
from pca_service.tables.formats import arrow_cells, arrow_text, json_lines, plain_matrix
from pca_service.tables.formats import json as json_format
from pca_service.tables.formats.delimited import bulk, reader, words
from pca_service.tables.grid import CellGrid
from pca_service.tables.labels import Labels
from pca_service.tables.missing import find_sentinels
from pca_service.tables.rows import FeatureRows
from pca_service.tables.selection import Selection
from pca_service.tables.table import CellKind, Piece, stack
from pca_service.tables.tally import Tally
from pca_service.tables.upload import unwrap
from tests.files import ARROW_FILE, ARROW_STREAM, JSON_LINES, NPY, PARQUET, arrow, npy, parquet
from tests.reference import DATA, assert_close

NO_SIMDJSON = mock.patch.object(plain_matrix, "Parser", None)
LIMITS = Limits(max_decompressed_mb=10)


def open_table(content, media_type, **options):
    return unwrap(Body(content), media_type, LIMITS).table(AnalysisOptions(**options), LIMITS)


def cells_of(table):
    """Each cell as a number, None for missing, or its text."""
    rows = []
    for piece in table.pieces(frozenset()):
        block = [[None if x != x else x for x in row] for row in piece.numbers.tolist()]
        for j, column in piece.columns.items():
            for i in np.flatnonzero(column.kinds >= CellKind.BOOLEAN).tolist():
                block[i][j] = repr(column.cells[i])
        rows += block
    return rows


numbers = st.floats(-1e300, 1e300) | st.integers(-(2**70), 2**70) | st.integers(-9, 9)
odd_cells = st.sampled_from([None, True, "x", "],[", '"data":[[', "},{", [], [1], [[2], [3]], {"a": [1]}])
no_vectors = odd_cells.filter(lambda cell: cell != [1])
widths = st.integers(1, 4)


def rows_of(cells):
    return widths.flatmap(
        lambda width: st.lists(st.lists(cells, min_size=width, max_size=width), min_size=1, max_size=8)
    )


json_data = (
    rows_of(numbers)
    | rows_of(st.one_of(numbers, numbers, numbers, odd_cells))
    | st.lists(st.lists(numbers, max_size=3) | numbers, max_size=5)
    | st.lists(st.dictionaries(st.sampled_from(["a", "data", "},{"]), numbers | no_vectors, min_size=1), min_size=1)
)


def slow_json(data):
    if data and all(isinstance(row, dict) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        data = [[row.get(key) for key in keys] for row in data]
    if not data or not all(isinstance(row, list) and len(row) == len(data[0]) > 0 for row in data):
        return None
    return [[float(x) if type(x) in (int, float) else x if x is None else repr(x) for x in row] for row in data]


@given(json_data, st.sampled_from([1, 30, 1 << 18]), st.sampled_from([None, 1]), st.booleans(), st.booleans())
def test_json_equals_a_slow_reader(data, run_bytes, indent, data_first, has_simdjson):
    others = {'x"data': [[7], [8]], "features": ["]"]}
    document = {"data": data, **others} if data_first else {**others, "data": data}
    body, expected = Body(json.dumps(document, indent=indent).encode()), slow_json(data)
    with (
        mock.patch.object(json_format, "RUN_BYTES", run_bytes),
        contextlib.nullcontext() if has_simdjson else NO_SIMDJSON,
    ):
        if expected is None:
            with pytest.raises(InvalidTable):
                json_format.parse(body, LIMITS)
        else:
            fields, table = json_format.parse(body, LIMITS)
            assert (fields, cells_of(table)) == (others, expected)


def test_numeric_json_makes_no_object_per_cell(rng):
    pytest.importorskip("simdjson")
    rows = rng.normal(size=(3000, 20))
    with mock.patch.object(TypedCells, "piece", side_effect=AssertionError):
        table = open_table(json.dumps({"data": rows.tolist(), "ddof": 0}).encode(), "application/json")
    assert cells_of(table) == rows.tolist()


plain_cells = st.sampled_from(["1", "-2.5", ".28", "1e3", "4."])
odd_text = st.sampled_from(
    [
        "",
        " 7",
        "7 ",
        '"8"',
        "NA",
        "nan",
        "inf",
        "x",
        "x^",
        "true",
        '"a,b"',
        '"a\nb"',
        '5"',
        "1_0",
        "1],[2",
        "01",
        "1,5",
        "1.234",
        ' "q"',
        "?",
        "\u22121",
        '""',
        '"[1, 2]"',
        "12%",
        "none",
        "NULL",
        "Infinity",
        "N/A",
        "FALSE",
        "n",
        "\u00e9",
        "a\rb",
        '"NA"',
        '"a""b"',
        '"a"b',
        'a"b"',
        '"1"2',
        "nan(1)",
        "\ufeff1",
        "\u00a02",
        " NA",
        " ",
        "+1",
        "1e999",
        "2024-01-02",
    ]
)
csv_rows = st.lists(st.one_of(plain_cells, plain_cells, plain_cells, odd_text), min_size=3, max_size=3)
odd_rows = st.lists(st.sampled_from(["", "1"]), max_size=4)


@given(
    st.lists(st.one_of(csv_rows, csv_rows, csv_rows, csv_rows, odd_rows), min_size=1, max_size=10),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (" ", ".")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([40, 1 << 20]),
    st.sampled_from([1, bulk.WIDE]),
    st.sampled_from([AnalysisOptions, TableOptions, partial(FitOptions, return_scores=True)]),
    st.sampled_from([["1", "2", "3"], ["1", "NA", "red"], ["1", "red", "blue"]]),
)
@example([["1.234", "1.234", '"a\nb"'], ["4", "5", "6"]], (" ", "."), "\n", 40, 1, TableOptions, ["1", "2", "3"])
def test_bulk_csv_equals_the_careful_reader(rows, marks, newline, bulk_bytes, wide, purpose, top):
    delimiter, decimal = marks
    lines = [delimiter.join(row) for row in [["a", "b", "c"], *[top] * 3, *rows]]
    content = newline.join(lines).replace("2.5", f"2{decimal}5").encode()
    options = purpose(delimiter=delimiter, decimal=decimal, skip_footer=0)

    def outcome():
        try:
            table = unwrap(Body(content), "text/csv", LIMITS).table(options, LIMITS)
            counts = sum(Tally.of(piece).counts for piece in table.pieces(frozenset()))
            return counts.tolist(), cells_of(table)
        except ServiceError as error:
            return str(error)

    with mock.patch.object(reader, "plain_matrix", return_value=None):
        careful = outcome()
    with (
        mock.patch.multiple(reader, RUN_BYTES=20, CAREFUL_BYTES=16, BULK_BYTES=bulk_bytes),
        mock.patch.multiple(bulk, WIDE=wide, MANY_WORDS=1),
        mock.patch.object(words, "_BLOCK_BYTES", 20),
    ):
        assert outcome() == careful


@pytest.mark.parametrize("wide", [1, bulk.WIDE])
def test_an_ordinary_file_never_needs_the_careful_reader(wide):
    content = ("name,x,y,when\r\n" + '"Zoë, or Z",1.5,NA,2024-01-02\r\n7 up,, 3,\r\n\r\n' * 5000).encode()
    with mock.patch.object(reader.Pass, "_carefully", None), mock.patch.object(bulk, "WIDE", wide):
        rows = cells_of(open_table(content, "text/csv", skip_footer=0))
    assert rows == [["'Zoë, or Z'", 1.5, None, "'2024-01-02'"], ["'7 up'", None, 3, None]] * 5000


def wordy_table(odd_column, limits=LIMITS, note='"red, dark",none'):
    """Forty columns of words, with an id, a measurement, and one more."""
    names = ["id", "x", "odd", *(f"note{j}" for j in range(40))]
    lines = [f"{row:04},{row % 7},{cell}" + f",{note}" * 20 for row, cell in enumerate(odd_column)]
    content = "\n".join([",".join(names), *lines]).encode()
    return unwrap(Body(content), "text/csv", limits).table(FitOptions(return_scores=True), limits)


def test_a_measurement_that_starts_as_words_is_not_passed_over():
    with mock.patch.object(reader, "BULK_BYTES", 20_000):
        table = wordy_table(["ND"] * 300 + ["2.5", "1"] * 50)
        with pytest.raises(InvalidCell, match="'ND', not a number"):
            analyse(TableSource(table, LIMITS), AnalysisOptions(), LIMITS, validate=False)


@pytest.mark.parametrize("many_words", [1, 99])
def test_markers_are_found_among_many_columns_of_words(many_words):
    with mock.patch.object(reader, "CAREFUL_BYTES", 16), mock.patch.multiple(bulk, WIDE=1, MANY_WORDS=many_words):
        table = wordy_table(["ND", " ND ", '"ND"', "-9", "2.5", "NDA"], note='"red",none')
        (piece,) = table.pieces(frozenset())
    assert isinstance(piece.columns, CellGrid)
    assert Tally.of(piece, ["ND", "-9", "red"]).counts[CellKind.MISSING].tolist() == [0, 0, 4, *[6, 0] * 20]


@pytest.mark.parametrize(("max_cells", "holds_all"), [(10**6, True), (20_000, False)])
def test_a_second_pass_parses_only_what_there_was_no_room_to_hold(max_cells, holds_all):
    limits = Limits(max_cells=max_cells)
    with mock.patch.object(reader, "BULK_BYTES", 20_000), mock.patch.object(words, "split", wraps=words.split) as split:
        table = wordy_table(range(600), limits)
        first, parsed = cells_of(table), split.call_count
        labels = Labels(table, None, limits)
        rows = stack(list(FeatureRows(table, Selection(table, [1, 2], 0, ""), labels, None, LIMITS)))
    assert split.call_count == parsed if holds_all else parsed < split.call_count < 2 * parsed
    assert rows.tolist() == [row[1:3] for row in first] == [[row % 7, row] for row in range(600)]
    assert labels.all() == [f"{row:04}" for row in range(600)]


@given(st.lists(odd_text | plain_cells | st.text("-+1.,e% [)$\u2212\u00a0nax", max_size=5) | st.none(), min_size=1))
def test_arrow_tells_text_as_a_slow_reader_does(cells):
    with mock.patch.object(arrow_cells, "_CELLS_WORTH_A_PATTERN", 0):
        kinds = arrow_cells.read_column(pa.array(cells, pa.string()), LIMITS, "Arrow")[1].kinds
    assert kinds.tolist() == [TypedCells().read(cell)[0] for cell in cells]


TEXT_TYPES = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
text_cells = st.lists(st.sampled_from(["red", "é", "NA", "", "12", "x y", None]), min_size=4, max_size=4)


@given(st.lists(st.tuples(text_cells, st.sampled_from(TEXT_TYPES)), min_size=1, max_size=5), st.integers(0, 5))
def test_arrow_text_read_as_one_array_equals_each_column_read_alone(texts, place):
    columns = [pa.array(cells).cast(pa.string()).cast(kind) for cells, kind in texts]
    columns[place:place] = [pa.array([1.5, None, 3, 4]), pa.array([True, False, None, True])]
    content = arrow(pa.table(columns, [f"c{j}" for j in range(len(columns))]))

    def read(fewest):
        with mock.patch.object(arrow_text, "_FEWEST_COLUMNS", fewest), mock.patch.object(missing, "_MANY_COLUMNS", 1):
            table = open_table(content, ARROW_STREAM)
            (piece,) = table.pieces(frozenset())
            cells = {j: list(column.cells) for j, column in piece.columns.items()}
            marked = Tally.of(piece, ["red", "12", "3"]).counts.tolist()
            return cells_of(table), cells, Tally.of(piece).counts.tolist(), Tally.of(piece).words, marked

    assert read(1) == read(99)


def test_a_fault_of_our_own_is_not_called_damage():
    with mock.patch.object(arrow_cells, "read_column", side_effect=KeyError), pytest.raises(KeyError):
        cells_of(open_table(parquet(TABLE), PARQUET))


@pytest.mark.parametrize("wanted", [False, True])
def test_labels_are_not_made_into_text_until_they_are_asked_for(wanted):
    table = open_table(parquet(pa.table({"at": np.arange(9).astype("M8[s]"), "x": np.arange(9.0)})), PARQUET)
    labels = Labels(table, "at", LIMITS, wanted=wanted)
    with mock.patch.object(arrow_cells, "_texts", wraps=arrow_cells._texts) as as_text:
        assert len(stack(list(FeatureRows(table, Selection(table, [1], 0, ""), labels, None, LIMITS)))) == 9
    assert [len(call.args[0]) for call in as_text.call_args_list] == [1, 1] * wanted
    assert len(labels.all() or ()) == 9 * wanted


def test_results_do_not_depend_on_which_columns_are_passed_over(rng):
    rows = rng.normal(size=(300, 2))
    lines = [f"same,r{i},{x},{y},w,w,w,w" for i, (x, y) in enumerate(rows.tolist())]
    table = open_table("\n".join(["g,name,x,y,a,b,c,d", *lines]).encode(), "text/csv")
    labels = Labels(table, None, LIMITS)
    with mock.patch.multiple(reader, CAREFUL_BYTES=16, BULK_BYTES=2000), mock.patch.object(bulk, "WIDE", 1):
        assert_close(stack(list(FeatureRows(table, Selection(table, [2, 3], 0, ""), labels, None, LIMITS))), rows, 0)
    assert labels.all() == [f"r{i}" for i in range(300)]


def test_spare_candidates_for_labels_count_against_the_limit_only_if_needed():
    def labels_of(first_column, most):
        limits = Limits(max_labels=most)
        lines = [f"{cell},b{row},c{row},{row % 7}" for row, cell in enumerate(first_column)]
        table = open_table("\n".join(["a,b,c,x", *lines]).encode(), "text/csv")
        labels = Labels(table, None, limits)
        list(FeatureRows(table, Selection(table, [3], 0, ""), labels, None, LIMITS))
        return labels.all()

    different = [f"a{row}" for row in range(1200)]
    repeating = [*different[:-1], "a0"]
    assert labels_of(different, 1200) == different
    assert labels_of(repeating, 2400) == [f"b{row}" for row in range(1200)]
    for column, most in [(different, 1199), (repeating, 2399)]:
        with pytest.raises(LimitExceeded, match="PCA_MAX_LABELS"):
            labels_of(column, most)


def test_json_lines_past_their_head_are_streamed():
    records = [{"a": row, "b": row % 7} for row in range(100)]
    records[3]["early"], records[90]["note"] = 1, "late text does no harm"

    def read(**options):
        with mock.patch.multiple(json_lines, HEAD_BYTES=300, RUN_BYTES=100):
            return cells_of(open_table("\n".join(map(json.dumps, records)).encode(), JSON_LINES, **options))

    expected = [[record["a"], record["b"], record.get("early")] for record in records]
    assert read() == expected
    records[95]["late"] = 5
    with pytest.raises(InvalidTable, match=r"'late'.*features"):
        read()
    assert read(features=["a", "b"]) == expected


def test_a_sentinel_is_judged_by_all_the_pieces():
    def sentinels(*pieces):
        return find_sentinels(
            reduce(add, (Tally.of(Piece(np.array([cells], float).T)) for cells in pieces)).lowest, [0]
        )

    assert sentinels([1, 2], [-999, -999], [-40, np.nan]) == {0: "-999"}
    assert sentinels([1, -700.5], [-999, 3]) == sentinels([-999, 3], [-1200.123, 1]) == {}


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("cv_folds", ["shuffled", "contiguous"])
def test_a_column_is_judged_by_all_its_rows_not_by_the_first_piece(rng, missing, cv_folds):
    rows = rng.normal(size=(300, 4)).astype(str)
    rows[:100, 0] = ""  # empty at first, then a feature
    rows[120:, 1] = [f"note {row}" for row in range(180)]  # numbers at first, then mostly text
    rows[5, 1] = ""
    content = "\n".join(["late,note,x,y", *map(",".join, rows)]).encode()
    options = AnalysisOptions(missing=missing, target="y", cv_folds=cv_folds)

    def fitted():
        return analyse(TableSource(open_table(content, "text/csv"), LIMITS), options, LIMITS, validate=True)

    whole = fitted()
    with mock.patch.multiple(reader, RUN_BYTES=500, CAREFUL_BYTES=200, BULK_BYTES=2000):
        pieced = fitted()
    assert (pieced.n_features, pieced.n_samples) == (2, 200 if missing == "drop" else 300)
    assert_close(pieced.eigenvalues, whole.eigenvalues)
    assert_close(pieced.cv_rmse, whole.cv_rmse)


TABLE = pa.table({"name": list("abcd"), "x": [1.0, 2, 4, 3], "v": [[1, 2], [3, 1], [0, 0], [5, 9]]})
SAMPLES = [
    (b'{"columns": ["a", "b"], "index": [1, 2, 3], "data": [[1, 2.5], [3, null], [4, 1e3]]}', "application/json"),
    (b'Title\n\n"";"a";"b"\n"x";1,5;2\n"y";3;NA\n"z";4;7,25\n', "text/csv"),
    (b'{"a": 1, "v": [1, 2]}\n{"a": 2.5, "v": {"type": 0, "size": 2, "indices": [1], "values": [4]}}\n', JSON_LINES),
    (b'"a" "v"\n"1" 1 "[1 2]"\n"2"  3 "[2 5]"\n', "text/csv"),
    ((DATA / "awkward/spark_vector.parquet").read_bytes(), PARQUET),
    (npy(np.eye(3)), NPY),
    (arrow(TABLE), ARROW_STREAM),
    (arrow(TABLE, pa.ipc.new_file, compression="zstd"), ARROW_FILE),
    (parquet(TABLE), PARQUET),
    (TABLE.to_pandas().set_index("name").to_parquet(), PARQUET),
    (
        b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n1,2\n3,5\r\n--b--\r\n',
        "multipart/form-data; boundary=b",
    ),
]


@st.composite
def mangled(draw, content):
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        patch = draw(st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"\xff\xff\xff\x7f", b"[", b"\0"]))
        content[start : start + draw(st.sampled_from([len(patch), len(patch), 0, 9]))] = patch
    return bytes(content)


@pytest.mark.parametrize(("content", "media_type"), SAMPLES, ids=range(len(SAMPLES)))
@given(data=st.data())
def test_a_mangled_table_is_fitted_or_refused(content, media_type, data):
    content = data.draw(mangled(content))
    with contextlib.suppress(ServiceError, PcaError), warnings.catch_warnings(action="ignore"):
        source = TableSource(open_table(content, media_type), LIMITS)
        model = analyse(source, AnalysisOptions(missing="mean"), LIMITS, validate=False)
        assert np.isfinite(model.components).all()


MODEL_FILE = (DATA / "format-1.npz").read_bytes()


@given(mangled(MODEL_FILE))
def test_a_mangled_model_file_is_whole_or_refused(content):
    original = model_file.read(io.BytesIO(MODEL_FILE), LIMITS)
    with contextlib.suppress(InvalidModelFile):
        read = model_file.read(io.BytesIO(content), LIMITS, trusted=False)
        assert (read.history, read.columns) == (original.history, original.columns)
        assert_close(read.model.components, original.model.components, 0)
        assert_close(read.model.cv_rmse, original.model.cv_rmse, 0)
