"""A file in parts gives what the whole file gives: the same rows, the same model, and the same refusals."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pca_core import PcaError
from pca_core.limits import control_limits
from pca_service.errors import ServiceError
from pca_service.jobs.data_root import DataFolder
from pca_service.jobs.division import divide
from pca_service.jobs.executors import Here
from pca_service.jobs.fitting import FileSource
from pca_service.jobs.parts import PartReader
from pca_service.limits import Limits
from pca_service.operations.fitting.fit import fit
from pca_service.schemas.options import AnyFitOptions, RowOptions
from pca_service.tables.body import Body
from pca_service.tables.upload import unwrap
from tests.reference import assert_close

WHOLE = 1 << 40
HERE, LIMITS = Here(10**8), Limits()
LABELS = [
    "x",
    "é",
    '"a\nb"',
    '"1{0}2{0}3\n4{0}5{0}6\n"',
    '"\n\n"',
    '"say ""no""\n"',
    '5" pipe',
    '"a\\"b"',
    '""',
    "Total",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("divided")


def in_parts(folder, content, options, part_bytes):
    (folder / "file").write_bytes(content)
    reader = PartReader(DataFolder(folder), options, LIMITS)
    return reader, divide(reader, ["file"], part_bytes, HERE, lambda done: None)


def fitted(folder, content, part_bytes, **options):
    reader, parts = in_parts(folder, content, AnyFitOptions(**options), part_bytes)
    return fit(FileSource(reader, parts, HERE, lambda done: None), reader.options, None, LIMITS)[0], len(parts)


@st.composite
def awkward_files(draw):
    mark, options = draw(st.sampled_from(",;\t")), {}
    numbers = np.random.default_rng(draw(st.integers(0, 9))).integers(1, 99, (draw(st.integers(25, 40)), 2))
    labels = [label.format(mark) for label in draw(st.lists(st.sampled_from(LABELS), min_size=1, max_size=4))]
    lines = [f"{labels[i % len(labels)]}{mark}{a}{mark}{b}" for i, (a, b) in enumerate(numbers)]
    for odd in draw(st.lists(st.sampled_from(["", " ", "\xa0", mark * 2]), max_size=3)):
        lines.insert(draw(st.integers(1, len(lines))), odd)
    if fault := draw(st.sampled_from(["", "", "", "x,1,oops", "x,1,", "x,1", "x,1,2,3"])):
        lines.insert(draw(st.integers(22, len(lines))), fault.replace(",", mark))
    if footer := draw(st.sampled_from(["", "", "all,{},{}", "Total of all,{},{}"])):
        lines.append(footer.format(*numbers.sum(axis=0)).replace(",", mark))
        options |= draw(st.sampled_from([{}, {"skip_footer": 0}, {"skip_footer": 1}]))
    tops = [([], {"header": False}), (["n,a,b"], {}), (['"n\n",a,b', "-,kg,m"], {"skip_after_header": 1})]
    top, more = draw(st.sampled_from([*tops, (["A title", "n,a,b"], {"skip_rows": 1})]))
    ending = draw(st.sampled_from(["\n", "\r\n"]))
    text = ending.join([line.replace(",", mark) for line in top] + lines) + draw(st.sampled_from(["", ending]))
    return text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig"]))), options | more | {"delimiter": mark}


def outcome(work):
    try:
        return work()
    except (ServiceError, PcaError) as refusal:
        return str(refusal).removeprefix("In file: ")


@settings(max_examples=settings().max_examples // 4)
@given(awkward_files(), st.integers(20, 200))
def test_a_divided_csv_file_is_fitted_or_refused_as_the_whole_is(folder, file, part_bytes):
    def summary(size):
        stored, _ = fitted(folder, file[0], size, calibrate=False, **file[1])
        return stored.columns, stored.model.n_samples, stored.model.eigenvalues.round(9).tolist()

    assert outcome(lambda: summary(part_bytes)) == outcome(lambda: summary(WHOLE))


@settings(max_examples=settings().max_examples // 4)
@given(awkward_files(), st.integers(20, 200))
def test_the_parts_of_a_csv_file_hold_each_row_once_and_know_its_number_and_line(folder, file, part_bytes):
    options = RowOptions(model_id="m", **{"skip_footer": 0} | file[1])

    def rows_of(table, first_row):
        pieces = table.pieces(frozenset([0]))
        found = [(label, str(p.numbers[i, 1:]), p.line(i)) for p in pieces for i, label in enumerate(p.cells(0))]
        return list(enumerate(found, first_row))

    def divided():
        reader, parts = in_parts(folder, file[0], options, part_bytes)
        return [row for part in parts for row in rows_of(reader.table(part), part.first_row)]

    def whole():
        return rows_of(unwrap(Body(file[0]), "text/csv", LIMITS).table(options, LIMITS), 0)

    assert outcome(divided) == outcome(whole)


@pytest.mark.parametrize(
    ("write", "options", "is_divided"),
    [
        (lambda frame: frame.to_csv().encode(), {}, True),
        (lambda frame: frame.to_csv(sep=";", decimal=",").encode(), {"cv_folds": "contiguous"}, True),
        (lambda frame: frame.to_parquet(row_group_size=500), {}, True),
        (lambda frame: gzip.compress(frame.to_csv().encode(), 1), {}, False),
        (lambda frame: frame.to_csv().encode("utf-16"), {"encoding": "utf-16"}, False),
        (lambda frame: frame.to_csv().encode("cp1252"), {"encoding": "windows-1252"}, False),
        (lambda frame: frame.to_csv(lineterminator="\r").encode(), {}, False),
    ],
)
def test_dividing_changes_neither_the_folds_nor_the_outlier_limits(folder, rng, write, options, is_divided):
    frame = pd.DataFrame(rng.standard_t(3, (3000, 4)).cumsum(axis=1).round(6), columns=list("aéµy"))
    whole, _ = fitted(folder, frame.to_csv().encode(), WHOLE, target="y", cv_folds=options.get("cv_folds", "shuffled"))
    stored, count = fitted(folder, write(frame), 30_000, target="y", **options)
    assert (count > 2, stored.columns.features) == (is_divided, list("aéµ"))
    assert_close(*(each.model.cv_rmse for each in (stored, whole)))
    assert_close(*(control_limits(each.model, 2, 0.99, "calibrated").t2 for each in (stored, whole)))
