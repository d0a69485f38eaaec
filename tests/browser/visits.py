"""What a visitor does on the page."""

from playwright.sync_api import expect

from tests.server import eventually

KEY, READ_KEY = "full-secret", "read-secret"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}


def choose_file(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files({"name": name, "mimeType": "text/csv", "buffer": content.encode()})


def drop_file(page, name, content):
    make = "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d }"
    dragged = {"dataTransfer": page.evaluate_handle(make, [name, content])}
    page.dispatch_event("body", "dragenter", dragged)
    expect(page.get_by_text("Drop it anywhere")).to_be_visible()
    page.get_by_text("Drop it anywhere").dispatch_event("drop", dragged)


def press(page, name):
    page.get_by_role("button", name=name).click()


def give_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


def report(page):
    return page.frame_locator("iframe").locator("body")


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def check_layout(page):
    """Nothing sticks out sideways, and the report's frame is as tall as the report."""
    fits = """() => {
        const frame = document.querySelector("iframe"), inner = frame.contentDocument.documentElement;
        const isWhole = Math.abs(inner.scrollHeight - frame.clientHeight) <= 1;
        return isWhole && [document.documentElement, inner].every((root) => root.scrollWidth <= root.clientWidth);
    }"""
    assert eventually(lambda: page.evaluate(fits), 10)
