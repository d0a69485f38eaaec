import base64
import io
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from matplotlib.image import imread

from pca_core import Spectrum, fit
from pca_core.limits import control_limits
from pca_core.outliers import find_outliers
from pca_core.rules import quick_answers
from pca_service.findings import FitWarning
from pca_service.limits import Limits
from pca_service.operations import reports
from pca_service.operations.fitting.fit import fit as fit_table
from pca_service.operations.fitting.source import TableSource
from pca_service.pictures.biplot import Points, draw_biplot
from pca_service.pictures.colouring import colour_rows
from pca_service.pictures.report import ReportRows, render_report
from pca_service.pictures.scree import scree_image
from pca_service.pictures.text import percent, short_names
from pca_service.schemas.options import AnyFitOptions, KOptions, ReportOptions
from pca_service.schemas.table_options import TableOptions
from pca_service.tables.body import Body
from pca_service.tables.upload import unwrap
from tests import files, reference

LIMITS = Limits()
HOSTILE = ["<script>alert(1)</script>", r"$\bad{$", "_hidden", "温度", '"><img src=x>', "{{ 7 * 7 }}"]


class Page(HTMLParser):
    """The report as a tree."""

    def __init__(self, html):
        super().__init__()
        self.builder = ElementTree.TreeBuilder()
        self.feed(html.encode().decode())  # a lone surrogate could not be served
        self.root = self.builder.close()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        if tag in ("meta", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def text(self, name):
        return words(by_id(self.root, name))

    def table(self, name):
        return [[words(cell) for cell in row] for row in by_id(self.root, name).findall(".//tbody/tr")]

    def image(self, name):
        source = by_id(self.root, name).find(".//img").get("src")
        return ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))


def by_id(root, name):
    return root.find(f".//*[@id='{name}']")


def words(element):
    return " ".join("".join(element.itertext()).split())


def captions(svg):
    return [text.text for text in svg.findall(".//{*}text")]


def points(svg, group):
    uses = by_id(svg, group).findall(".//{*}use")
    return np.array([[float(use.get("x")), float(use.get("y"))] for use in uses])


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def numbered(count):
    return [f"x{i + 1}" for i in range(count)]


def as_table(rows):
    body = rows.to_csv(index=False) if isinstance(rows, pd.DataFrame) else rows
    body = body.encode() if isinstance(body, str) else files.npy(body)
    return unwrap(Body(body), "", LIMITS).table(TableOptions(), LIMITS)


def fitted(rows, **options):
    return fit_table(TableSource(as_table(rows), LIMITS), AnyFitOptions(model_id="demo", **options), None, LIMITS)[0]


def drawn(stored, rows, **options):
    options = ReportOptions(model_id=stored.id, **options)
    return reports.report(stored, options, reports.report_rows(stored, as_table(rows), options, LIMITS))


def posted(model, matrix, k, labels=None, color_by=None, colors=()):
    limits = control_limits(model, k, 0.99, "calibrated")
    at, scores = np.arange(len(matrix)), model.transform(matrix, min(2, model.rank))
    outliers = find_outliers(model, matrix, k, limits)
    return ReportRows(at, scores, outliers, at < 0, 0, "error", labels, color_by, colors, limits, k, 0.99)


@pytest.fixture(scope="module")
def iris():
    data = pd.read_csv(reference.DATA / "iris.csv")
    stored = fitted(data)
    stored.history.warnings.append(FitWarning(code="units", detail="Mind the units."))
    page = Page(drawn(stored, data, variance=0.95, color_by="Species"))
    return data.drop(columns="Species"), stored.model, page


@pytest.fixture(scope="module")
def gappy():
    """Row 3 has no measurement, row 5 lacks one, and row 7 is far out."""
    frame = pd.DataFrame(noise(60, 1) + 0.2 * noise(60, 3), columns=list("abc"))
    frame.iloc[3], frame.iloc[5, 0], frame.iloc[7, 1] = np.nan, np.nan, 9
    return frame.assign(name=[f"bird {i}" for i in range(60)])


@pytest.mark.parametrize(("count", "k"), [(1, 1), (4, 2), (400, 7), (4096, 4096)])
def test_scree_names_k_with_few_ticks_at_any_size(count, k):
    spectrum = Spectrum.of(1 / np.arange(1, count + 1))
    texts = captions(ElementTree.fromstring(scree_image(spectrum, k, 0.9, "svg", "sensors")))
    assert {"sensors", "90% threshold", f"k = {k:,} keeps {percent(spectrum.retained(k))}"} <= set(texts)
    ticks = [text for text in texts if re.fullmatch(r"[\d,]+", text)]
    assert ticks[0] == "1"
    assert len(set(ticks)) == len(ticks) <= 15


def test_scree_bars_are_as_tall_as_the_eigenvalues_and_the_kept_ones_stand_out():
    svg = ElementTree.fromstring(scree_image(Spectrum.of([5, 3, 2]), 2, None, "svg", ""))
    filled = [path for path in svg.findall(".//{*}path[@clip-path]") if "fill: #" in path.get("style")]
    heights = np.array([np.ptp(np.array(re.findall(r"[\d.]+", bar.get("d")), float)[1::2]) for bar in filled])
    reference.assert_close(heights / heights.sum(), [0.5, 0.3, 0.2], 1e-5)
    assert filled[0].get("style") == filled[1].get("style") != filled[2].get("style")
    assert not any("threshold" in text for text in captions(svg))


def test_scree_png_takes_any_title():
    image = imread(io.BytesIO(scree_image(Spectrum.of([2, 1]), 1, 0.5, "png", "温度 $\\bad{$ \x00\ud800")))
    assert image.shape[1] > 1000
    assert image[..., :3].std() > 0.05


def test_threads_draw_the_same_bytes_and_leave_matplotlib_as_it_was():
    def draw(k):
        return scree_image(Spectrum.of([3, 2, 1]), k, None, "svg", r"$\bad{$")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(draw, [1, 2] * 3)) == [draw(1), draw(2)] * 3
    assert matplotlib.rcParams["text.parse_math"]


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (1e-9, "<0.1%"), (0.9581, "95.8%"), (0.99999, ">99.9%"), (1, "100%")]
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, text):
    assert percent(share) == text


def test_report_says_what_is_kept_and_lost(iris):
    _, model, page = iris
    assert page.text("summary") == (
        "2 components keep 95.8% of the variance in 4 features. Leaving out the other 2 components loses 4.2%."
    )
    assert "Mind the units." in words(page.root)
    assert "k = 2 keeps 95.8%" in captions(page.image("rules"))
    assert [int(row[1]) for row in page.table("rules")] == list(quick_answers(model.spectrum, 0.95).values())


def test_standardised_loadings_are_the_correlations_with_the_scores(iris):
    data, model, page = iris
    table = page.table("loadings")
    assert [row[0] for row in table] == list(data)
    correlations = np.corrcoef(data.T, model.transform(data, 2).T)[:4, 4:]
    reference.assert_close([row[1:] for row in table], correlations, 0.0051)


def test_biplot_draws_the_scores_on_one_scale_with_a_legend(iris):
    data, model, page = iris
    svg = page.image("biplot")
    drawn, scores = points(svg, "rows") * [1, -1], model.transform(data, 2)
    drawn -= drawn.mean(axis=0)
    reference.assert_close(drawn / drawn.std(), scores / scores.std(), 1e-4)
    assert set(data) <= set(captions(svg))
    assert "Species setosa (50) versicolor (50) virginica (50)" in page.text("biplot")
    assert "Showing" not in words(page.root)


def test_thinning_is_stated_repeats_itself_and_keeps_the_worst_rows():
    matrix = noise(20_000, 1) + 0.1 * noise(20_000, 6)
    model = fit(matrix)
    matrix[12_345, 4] += 9
    rows = posted(model, matrix, 1, [f"batch {i}" for i in range(len(matrix))])
    html, again = (render_report("plant", model, numbered(6), 1, None, [], rows) for _ in range(2))
    assert html == again
    page = Page(html)
    drawn = len(points(page.image("biplot"), "rows"))
    assert drawn < 2000
    assert f"Showing {drawn:,} of 20,000 rows" in page.text("biplot")
    assert f"{rows.outliers.is_outlier.sum()} of 20,000 rows are flagged" in page.text("outliers")
    assert page.table("outliers")[0][0].startswith("batch 12345 (row 12345) x5")
    assert len(points(page.image("outliers"), "Q-beyond")) == np.sum(rows.outliers.q > rows.limits.q)


def test_wide_loadings_are_a_plot_and_the_strongest_features():
    matrix = noise(12, 20_000)
    matrix[:, 777] *= 1000
    html = render_report("genes", fit(matrix, scaling="none"), numbered(20_000), 11, None, [])
    page = Page(html)
    assert page.table("loadings")[0][0] == "x778"
    assert {"PC6", "x1", "x20000"} <= set(captions(page.image("loadings")))
    assert "first 6 of the 11 kept" in page.text("loadings")
    assert "Nothing is lost" in page.text("summary")
    assert by_id(page.root, "biplot") is None
    assert len(html) < 600_000


@pytest.mark.parametrize(("width", "statistics"), [(1, ["T²"]), (2, ["T²", "Q"])])
def test_rank_one_with_and_without_a_q_limit(width, statistics):
    model = fit(np.tile(noise(30, 1), width))
    matrix = np.array([[0.0, 0.0], [50, -50]])[:, :width]
    page = Page(render_report("line", model, numbered(width), 1, None, [], posted(model, matrix, 1)))
    assert "PC1 (100% of the variance)" in captions(page.image("biplot"))
    assert [text.split()[0] for text in captions(page.image("outliers")) if "limit" in text] == statistics
    assert [row[0].split()[:2] for row in page.table("outliers")] == [["Row", "1"]]


def test_features_of_vastly_different_sizes_have_finite_limits():
    rows = np.array([[1e140, 1], [-3e140, 2], [2e140, 9]])
    page = Page(drawn(fitted(rows, scaling="none"), rows))
    assert "0 of 3 rows" in page.text("outliers")
    assert "nan" not in page.text("outliers")


def test_one_row_at_the_mean_and_a_constant_feature():
    model = fit(np.c_[noise(30, 3), np.ones(30)])
    page = Page(render_report("calm", model, numbered(4), 2, None, [], posted(model, model.mean[None], 2)))
    assert "0 of 1 row" in page.text("outliers")
    assert page.table("loadings")[3] == ["x4", "0.00", "0.00"]
    assert "x4" not in captions(page.image("biplot"))


def test_hostile_text_stays_text_and_nothing_is_fetched():
    names = [*HOSTILE, "a\x00\x1b\ud800\uffffb", "w" * 10_000]
    matrix = noise(40, len(names))
    model = fit(matrix)
    rows = posted(model, matrix * 5, 2, names * 5, HOSTILE[0], names * 5)
    html = render_report(HOSTILE[0], model, names, 2, None, names, rows)
    page = Page(html)
    assert [row[0] for row in page.table("loadings")][:-1] == [*HOSTILE, "a b"]
    assert all(name in page.text("biplot") for name in HOSTILE)
    assert set(HOSTILE[1:]) <= set(captions(page.image("biplot")))
    assert "w" * 1000 not in html
    assert page.root.find(".//script") is None
    assert [image.get("src")[:5] for image in page.root.iter("img")] == ["data:"] * 3
    assert not re.search(r"href|url\(|@import|http", re.sub(r'"data:[^"]*"', "", html))


@pytest.mark.parametrize(
    ("at_fit", "in_report", "shown", "said"),
    [
        ("drop", None, 58, "Of the 60 rows, 2 with gaps are left out."),
        ("estimate", "drop", 58, "Of the 60 rows, 2 with gaps are left out."),
        ("drop", "mean", 59, "Of the 60 rows, 1 with no measurements is left out. A hollow point had gaps"),
    ],
)
def test_rows_with_gaps_are_left_out_or_marked_and_the_rest_keep_their_numbers(gappy, at_fit, in_report, shown, said):
    stored = fitted(gappy.drop(index=7), missing=at_fit)
    page = Page(drawn(stored, gappy, missing=in_report, n_components=1))
    marks = by_id(page.image("biplot"), "rows").findall(".//*[@style]")
    assert (len(marks), sum("fill: #ffffff" in mark.get("style") for mark in marks)) == (shown, shown - 58)
    assert said in page.text("biplot")
    assert f"of {shown} {'measured' if in_report == 'mean' else 'complete'} rows" in page.text("outliers")
    assert page.table("outliers")[0][0].startswith("bird 7 (row 7) b")


@pytest.mark.parametrize(
    ("options", "used", "explained"),
    [
        ({"missing": "mean"}, 60, "rank 3 · 4 gaps filled with the mean"),
        ({"missing": "estimate"}, 59, "rank 3 · 1 more row dropped for gaps · 1 gap estimated"),
        ({"missing": "drop", "robust": True}, 57, "2 more rows dropped for gaps · 1 more row set aside as odd"),
    ],
)
def test_a_report_accounts_for_every_row_of_the_fit(gappy, options, used, explained):
    said = Page(reports.report(fitted(gappy, **options), KOptions())).text("fitted")
    assert said.startswith(f"Fitted to {used} rows")
    assert said.endswith(explained)


def test_a_report_says_so_when_no_row_is_left(gappy):
    page = Page(drawn(fitted(gappy, missing="drop"), gappy.iloc[[3, 5]]))
    assert "2 with gaps are left out, so there is nothing to draw." in page.text("biplot")
    assert by_id(page.root, "outliers") is None


def test_a_cut_list_of_outliers_says_so_and_names_stay_apart():
    names = [f"temperature_sensor_{i:02}_celsius" for i in range(40)]
    rows = pd.DataFrame(noise(150, 40), columns=names)
    page = Page(drawn(fitted(rows), rows + 50, n_components=2))
    assert "These are the worst 10 of the 150. Show 90 more." in page.text("outliers")
    assert "The list ends after 100 rows." in page.text("outliers")
    assert len(page.table("outliers")) == 100
    for section, count in (("biplot", 11), ("loadings", 3)):
        labels = [text for text in captions(page.image(section)) if "…" in text]
        assert len({re.search(r"…(\d\d)…", label)[1] for label in labels}) == len(labels) >= count


@given(st.lists(st.text("ab01_…", max_size=4), min_size=1, max_size=30, unique=True), st.integers(12, 40))
def test_different_names_are_never_shortened_alike(middles, limit):
    names = [head * 9 + middle + "_tail" * 5 for middle in middles for head in ("temp_", "tempo")] + middles
    shortened = short_names(names, range(len(names)), limit)
    assert len(set(shortened)) == len(names)
    assert max(len(text.partition(" #")[0]) for text in shortened) <= limit
    assert shortened[-len(middles) :] == middles


@pytest.mark.parametrize("spread", ["cloud", "everywhere"])
def test_arrow_labels_cover_neither_points_nor_each_other(spread, rng):
    model = fit(noise(200, 1) + 0.3 * rng.normal(size=(200, 12)))  # whose arrows all point one way
    scores = rng.normal(size=(1500, 2)) if spread == "cloud" else rng.uniform(-1, 1, (1500, 2)) * (13, 10)
    figure = Figure(figsize=(5.6, 4.4))
    names = [f"{i}: a very wide name for a feature" for i in range(12)]
    draw_biplot(figure, model, names, Points(scores, np.arange(1500), ["red"] * 1500, np.zeros(1500, bool)))
    (axes,) = figure.axes
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
    assert len(boxes) == 12
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12
    assert not any(box.count_contains(axes.transData.transform(scores)) for box in boxes)
    assert all(axes.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_the_rarest_categories_are_folded_and_missing_ones_counted():
    values = [name for size, name in enumerate("abcdefghij", 1) for _ in range(size)] + [None]
    colouring = colour_rows(values)
    counts = {name: count for name, _, count in colouring.legend}
    assert counts == dict(zip("cdefghij", range(3, 11), strict=True)) | {"other": 3, "missing": 1}
    assert Counter(map(colouring.of, values)) == {colour: count for _, colour, count in colouring.legend}


@pytest.mark.parametrize(("values", "names"), [([10.0, 2.0, "x", 2.5], ["2", "2.5", "10", "x"]), ([None], ["missing"])])
def test_few_numbers_are_categories_in_order(values, names):
    colouring = colour_rows(values)
    assert (colouring.bar, [name for name, _, _ in colouring.legend]) == (None, names)


def test_numbers_among_more_words_are_categories():
    assert colour_rows([*map(float, range(20)), *["low"] * 21]).bar is None


@pytest.mark.parametrize("unit", [1.0, 1e-300, 1.7e307])
def test_many_numbers_get_a_colour_bar(unit):
    colouring = colour_rows([None, None, "ND", *(i * unit for i in range(-10, 11))])
    low, high, shades = colouring.bar
    assert (low, high) == (-10 * unit, 10 * unit)
    assert (colouring.of(low), colouring.of(high)) == (shades[0], shades[-1])
    assert colouring.legend == [("not a number", colouring.of("ND"), 1), ("missing", colouring.of(None), 2)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "NA", "", "-200", "ND", "inf", "7"], [1.5, None, None, None, None, None, 7.0]),
        (["male", "NA", "?", "ND", " female ", "1", "x"], ["male", None, None, None, "female", 1.0, "x"]),
    ],
)
def test_a_colour_column_is_read_as_a_feature_would_be(cells, values):
    rows = "a;b;c\n" + "".join(f"{i},5;{i * i % 5},5;{cell}\n" for i, cell in enumerate(cells))
    stored = fitted(rows, features=["a", "b"], na_values=["-200", "ND"])
    options = ReportOptions(model_id="demo", color_by="c")
    assert reports.report_rows(stored, as_table(rows), options, LIMITS).colors == values


def test_a_report_holds_a_few_numbers_for_each_row_however_wide():
    rows = noise(500, 100)
    options, limits = ReportOptions(model_id="demo"), Limits(max_result_cells=rows.size // 10)
    assert reports.report_rows(fitted(rows), as_table(rows), options, limits).scores.shape == (500, 2)
