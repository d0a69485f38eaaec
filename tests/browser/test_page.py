"""The page at /, as a visitor uses it."""

import io
import re

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.browser.visits import (
    KEY,
    PHONE,
    READ_KEY,
    check_layout,
    choose_file,
    downloaded,
    drop_file,
    give_key,
    press,
    report,
)
from tests.reference import DATA

IRIS = (DATA / "iris.csv").read_text()
HOSTILE = ['<img src=x onerror="alert(1)">', "</iframe><b>温度", "two\nlines"]


def ids(client):
    return [model["model_id"] for model in client.read("/models", limit=1000)["models"]]


def test_from_a_dropped_file_to_scores_a_report_and_one_model(page, server, client):
    before = ids(client)
    flowers = pd.read_csv(io.StringIO(IRIS)).assign(plot_id=np.arange(150) % 7)
    page.goto(server.url)
    drop_file(page, "Flöwers 1935.csv", flowers.to_csv(index=False))
    expect(report(page)).to_contain_text("150 rows · 4 features")
    expect(page.get_by_role("checkbox", name="Species text")).to_be_disabled()

    page.get_by_role("checkbox", name="Sepal.Width").uncheck()
    page.get_by_role("checkbox", name="plot_id identifier").check()
    page.get_by_placeholder("As recommended").fill("3")
    page.get_by_label("Colour by").select_option("Species")
    expect(report(page)).to_contain_text("versicolor (50)")
    expect(report(page)).to_contain_text("3 components keep")
    features = ["Sepal.Length", "Petal.Length", "Petal.Width", "plot_id"]
    expect(report(page).locator("#loadings tbody th")).to_have_text(features)
    expect(page.get_by_role("checkbox", name="Sepal.Width excluded")).not_to_be_checked()
    check_layout(page)

    name, html = downloaded(page, page.get_by_role("button", name="Download report"))
    assert (name, b"versicolor" in html) == ("Flowers-1935-report.html", True)
    name, scores = downloaded(page, page.get_by_role("button", name="Download scores"))
    assert name == "Flowers-1935-scores.csv"
    assert ids(client) == before

    press(page, "Save model")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Saved as Flowers-1935.")).to_be_visible()
    assert set(ids(client)) - set(before) == {"Flowers-1935"}
    expected = client.call("/transform", flowers.to_csv(index=False), model_id="Flowers-1935")["scores"]
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(scores)), expected, atol=1e-12)
    press(page, "Save model")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Choose another name")).to_be_visible()


def test_on_a_phone_refusals_are_settled_by_their_buttons_and_names_stay_text(page, server, rng):
    table = pd.DataFrame(rng.normal(size=(30, 3)).round(2), columns=HOSTILE).assign(kind=HOSTILE[0])
    table.iloc[4, 1] = -9999
    page.set_viewport_size(PHONE)
    page.goto(server.url)
    choose_file(page, "<b>.csv", table.to_csv(index=False))
    expect(page.get_by_role("alert")).to_contain_text(f"-9999 in '{HOSTILE[1]}' lies far below")
    press(page, "na_values=-9999")
    press(page, "Missing cells: Drop their rows")
    expect(report(page)).to_contain_text("Of the 30 rows, 1 with gaps is left out")
    expect(page.get_by_label("Marks for missing")).to_have_value("-9999")

    page.get_by_role("checkbox", name="two lines").uncheck()
    page.get_by_label("Colour by").select_option("kind")
    expect(report(page).locator("#loadings tbody th")).to_have_text(HOSTILE[:2])
    expect(report(page)).to_contain_text(f"{HOSTILE[0]} (29)")
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>.csv")
    for document in (page, report(page)):
        expect(document.locator("b, img[src=x]")).to_have_count(0)
    check_layout(page)


def test_a_wide_table_is_searched_and_unticked_in_bulk(page, server, rng):
    names = [f"{'gene' if i < 300 else 'spike'}_{i}" for i in range(310)]
    page.goto(server.url)
    choose_file(page, "wide.csv", pd.DataFrame(rng.normal(size=(3, 310)), columns=names).to_csv(index=False))
    expect(page.get_by_text("Showing 300 of 310.")).to_be_visible()
    page.get_by_label("Find a column").fill("spike")
    page.get_by_label("Tick none").click()
    expect(report(page)).to_contain_text("300 features")
    page.get_by_label("Find a column").fill("gene")
    page.get_by_label("Tick none").click()
    expect(page.get_by_role("alert")).to_contain_text("Tick the columns to analyse.")


def test_long_work_shows_progress_and_can_be_stopped_and_tried_again(page, server):
    page.goto(server.url)
    page.route("**/preview", lambda route: None, times=1)  # is never answered
    with page.expect_request("**/preview"):  # if it were stopped any sooner, the second try would be held instead
        choose_file(page, "slow.csv", "a,b\n1,2\n3,\n")
    expect(page.get_by_role("progressbar", name="Analysing")).to_be_visible()
    press(page, "Stop")
    expect(page.get_by_role("progressbar")).to_have_count(0)
    press(page, "Try again")
    expect(page.get_by_role("button", name="Leave the column out exclude=b")).to_be_visible()


def test_a_key_is_asked_for_once_and_opens_stored_reports_under_a_root_path(page, guarded):
    guarded.client.fit(IRIS, model_id="stored")
    page.set_viewport_size(PHONE)
    page.goto(f"{guarded.url}/pca/")
    give_key(page, "wröng 钥")
    expect(page.get_by_text("That key was not accepted.")).to_be_visible()
    give_key(page, KEY)
    expect(page.get_by_role("row", name="stored 150 4")).to_be_visible()
    page.reload()
    page.get_by_role("link", name="stored").click()
    expect(report(page)).to_contain_text("Petal.Width")
    check_layout(page)
    assert downloaded(page, page.get_by_role("button", name="Download report"))[0] == "stored-report.html"
    assert page.evaluate("localStorage.length") == 0
    press(page, "Forget the key")
    expect(page.get_by_role("dialog", name="needs a key")).to_be_visible()


def test_the_read_key_analyses_a_file_but_saving_takes_the_full_key(page, guarded):
    page.goto(f"{guarded.url}/pca/")
    page.get_by_label("Remember it").check()
    give_key(page, READ_KEY)
    expect(page.get_by_role("heading", name="Stored models")).to_be_visible()
    tab = page.context.new_page()
    tab.goto(page.url)
    choose_file(tab, "mine.csv", IRIS)
    press(tab, "Save model")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("This is the read key")
    press(tab, "Use another key")
    give_key(tab, KEY)
    expect(tab.get_by_text("Saved as mine.")).to_be_visible()
    assert "mine" in ids(guarded.client)


def test_another_site_may_link_to_the_pages_but_not_post_a_form(page, server, client):
    model = client.fit(IRIS)["model_id"]
    titles = {"/": "^pca-service$", "/docs": "Swagger", f"/models/{model}/report": "PCA report"}
    links = "".join(f'<a href="{server.url}{path}">{path}</a> ' for path in titles)
    wiki = f'{links}<form method="post" action="{server.url}/fit"><button>Send</button></form>'
    # To a browser, localhost and 127.0.0.1 are different sites.
    address = f"http://localhost:{server.port}/wiki"
    page.route(address, lambda route: route.fulfill(body=wiki, content_type="text/html"))
    # Swagger UI takes seconds over the whole spec, and no script has a part in this.
    page.context.new_cdp_session(page).send("Emulation.setScriptExecutionDisabled", {"value": True})
    for path, title in titles.items():
        page.goto(address)
        page.get_by_role("link", name=path, exact=True).click()
        expect(page).to_have_title(re.compile(title))
    page.goto(address)
    press(page, "Send")
    expect(page.get_by_text("/problems/forbidden")).to_be_visible()
