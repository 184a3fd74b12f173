import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.console import console_link
from support.programs import require

expect.set_options(timeout=20_000)


# Playwright keeps an event loop running in this thread, so it must stop before another module's async tests.
@pytest.fixture(scope="module")
def browser():
    program = require(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the content security policy or a request to another origin."""
    page = browser.new_page()
    faults, origins = [], set()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append("a dialog opened"))
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    page.on("console", lambda said: said.text.startswith("Failed to load") or faults.append(said.text))
    yield page
    page.context.close()
    assert faults == []
    assert len(origins) == 1


@pytest.fixture
def visit(page):
    def visit(sidecar, view):
        page.goto(console_link(sidecar))
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(view)

    return visit
