"""A real browser."""

import shutil

import pytest

from tests.conftest import need


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(path, "no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so the browser reaches nothing of its own accord either.
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def open_page(browser):
    """The test fails if the page asks for anything, or has an error."""
    trouble, contexts = [], []

    def visit(path, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1200, "height": 1100}} | options))
        page, own = contexts[-1].new_page(), ("data:", "blob:", path.as_uri())
        page.set_default_timeout(15_000)
        page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        assert not trouble
        if page.locator(".view").count():
            page.wait_for_selector(".view[data-zoom]")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not trouble
