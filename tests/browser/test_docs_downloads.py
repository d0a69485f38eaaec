"""What /docs saves is what the service sent, under its own name."""

import json

from tests import files
from tests.browser.visits import KEY, PHONE, downloaded

ROWS = {"columns": ["height", "weight", "age"], "data": [[170, 65, 30], [180, 82, 45], [165, 58, 28], [175, 74, 52]]}


def opened(page, address, server, path):
    """The docs of one operation alone, since Swagger UI takes seconds over the whole spec."""
    spec = server.client.read("/openapi.json")
    page.route("**/openapi.json", lambda route: route.fulfill(json=spec | {"paths": {path: spec["paths"][path]}}))
    page.goto(address)
    block = page.locator(".opblock")
    block.locator(".opblock-summary-control").click()
    return block


def saved_as(name, block):
    block.locator("button.execute").click()
    saved_name, content = downloaded(block.page, block.locator(f'a[download="{name}"]'))
    assert saved_name == name
    return content


def test_binary_tables_arrive_whole(page, server, client):
    model = client.fit(ROWS)["model_id"]
    block = opened(page, f"{server.url}/docs", server, "/transform")
    block.locator("textarea").fill(json.dumps(ROWS | {"model_id": model}))
    for media_type, extension in {files.NPY: "npy", files.ARROW_STREAM: "arrows", files.PARQUET: "parquet"}.items():
        block.locator(".responses-wrapper select").first.select_option(media_type)
        sent = client.send_table("/transform", ROWS, headers={"accept": media_type}, model_id=model).content
        assert saved_as(f"{model}-scores.{extension}", block) == sent


def test_with_a_key_on_a_phone_the_report_is_saved_as_html(page, guarded):
    guarded.client.fit(ROWS, model_id="demo")  # the id in the examples
    page.set_viewport_size(PHONE)
    block = opened(page, f"{guarded.url}/pca/docs", guarded, "/models/{model_id}/report")
    page.locator("button.authorize").click()
    page.locator(".modal-ux input").fill(KEY)
    page.keyboard.press("Enter")
    page.locator(".close-modal").click()
    assert saved_as("demo-report.html", block) == guarded.client.get("/models/demo/report").content
