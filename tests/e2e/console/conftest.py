import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import running_browser

PATIENCE_MS = 60_000
MARKUP = """<img src=x onerror=document.body.remove()>"'&amp;"""


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, no other test can start an event loop."""
    expect.set_options(timeout=PATIENCE_MS)
    with running_browser() as running:
        yield running


@pytest.fixture
def customer():
    return f"<b>{uuid.uuid4().hex[:8]}</b>"


@pytest.fixture
def grant(shoal, customer):
    def token(**more):
        return shoal.new_token(customer, **more)["token"]

    return token


@pytest.fixture
def visit(browser, shoal):
    """`visit(token, place)` gives a signed-in page. No page may throw, break its policy, or grow users' markup."""
    pages, faults = [], []

    def open_page(token, place=None, system=shoal, **options):
        pages.append(page := browser.new_page(**{"reduced_motion": "reduce", "color_scheme": "light"} | options))
        page.set_default_timeout(PATIENCE_MS)
        api = system.connection["api"]
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda it: (it.url.startswith(api) and it.url != f"{api}/x") or faults.append(it.url))
        page.goto(f"{api}/#token={token}" if token else api)
        if place:
            page.wait_for_selector(".shell")
            page.goto(f"{api}/#/{place}")
        return page

    yield open_page
    for page in pages:
        assert page.locator("img[src=x]").count() == 0
        page.close()
    assert faults == []
