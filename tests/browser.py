"""A real Chromium, found on PATH, whose pages record their requests and errors."""

import shutil
from contextlib import contextmanager

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        pytest.skip("chromium is not on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


def visit(browser, url, width=1440, height=900, **options):
    """The loaded page. Its `requests` are those after its own, and `errors` the console's."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.requests, page.errors = [], []
    page.on("request", lambda sent: sent.is_navigation_request() or page.requests.append(sent.url))
    page.on("pageerror", lambda error: page.errors.append(error.stack or str(error)))
    page.on(
        "console", lambda line: line.type in ("error", "warning") and page.errors.append(line.text)
    )
    page.goto(url)
    page.set_default_timeout(15_000)
    return page
