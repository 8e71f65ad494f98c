import pytest
from playwright.sync_api import expect, sync_playwright

from tests.integrations.stack import find_program


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium")) as running,
    ):
        yield running


@pytest.fixture
def page(browser):
    """The test fails if the page leaves anything in `problems`, or asks for anything beyond this machine."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.problems = problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(f"a script opened {dialog.message}"), dialog.dismiss()))
        local = ("http://127.0.0.1:", "file:", "data:")
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        yield page
        assert problems == []
