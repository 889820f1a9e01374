"""A real browser for the tests of the HTML page."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from backproof.reports.html import to_html


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Open some reports, or page.html as it is. Any error or further request fails the test."""
    path = tmp_path / "page.html"
    page = browser.new_page()
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))

    def run(*reports, link="", size=None):
        if reports:
            path.write_text(to_html(reports), encoding="utf-8")
        if size:
            page.set_viewport_size(size)
        page.goto("about:blank")
        page.goto(path.as_uri() + link)
        return page

    yield run
    page.close()
    assert not trouble
