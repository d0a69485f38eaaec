"""Chromium, and services for it to visit. Without Chromium these tests are skipped.

To keep screenshots: SCREENSHOTS=folder pytest tests/browser
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.visits import DESKTOP, KEY, READ_KEY
from tests.server import serving

# So that it calls no host but the service.
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_is_local = re.compile(r"data:|(blob:)?http://(127\.0\.0\.1|localhost):").match
expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on PATH, so the page and the downloads from /docs were not tested")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture(scope="package")
def guarded(browser):
    """Has keys, and is served under /pca."""
    with serving("memory", "--root-path", "/pca", PCA_API_KEY=KEY, PCA_READ_KEY=READ_KEY) as server:
        server.client.headers["authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="package")
def window(browser):
    """One for all the tests, since Chromium spends a second on opening each. A blank tab keeps it open."""
    with browser.new_context(viewport=DESKTOP) as context:
        context.new_page()
        yield context


@pytest.fixture
def page(window, request):
    """A new tab, which fails the test on a script's error, a breach of policy or a request to another host."""
    faults = []
    watchers = {
        "weberror": lambda fault: faults.append(fault.error),
        "console": lambda line: line.type == "error" and "status of" not in line.text and faults.append(line),
        "request": lambda sent: _is_local(sent.url) or faults.append(sent),
    }
    for event, watcher in watchers.items():
        window.on(event, watcher)
    yield (page := window.new_page())
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{request.node.name}.png", full_page=True)
    for tab in window.pages[1:]:
        if tab.url.startswith("http"):  # a blank tab has no storage
            tab.evaluate("localStorage.clear()")
        tab.close()
    for event, watcher in watchers.items():
        window.remove_listener(event, watcher)
    assert faults == []
