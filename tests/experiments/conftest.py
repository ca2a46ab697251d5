import shutil

import pytest
from playwright.sync_api import sync_playwright

SCREENS = {"desktop": (1280, 800), "phone": (360, 700)}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(params=SCREENS)
def visit(browser, request):
    """Opens a page. Afterwards it checks that the page fitted the screen, raised nothing, and
    asked for nothing but the pictures beside it."""
    width, height = SCREENS[request.param]
    context = browser.new_context(offline=True, viewport={"width": width, "height": height})
    page, trouble = context.new_page(), []

    def note(request):
        is_picture = request.url.startswith("file:") and "/report-pictures/" in request.url
        if not (request.is_navigation_request() or is_picture):
            trouble.append(request.url[:80])

    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", note)

    def open_page(file):
        page.goto(file.as_uri())
        page.evaluate("Promise.all([...document.images].map(image => image.decode()))")
        assert page.evaluate("[...document.images].every(image => image.alt.length > 5)")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        return page

    yield open_page
    context.close()
    assert trouble == []
