"""Headless browsers, which may reach nothing but files and 127.0.0.1."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[rules, "--no-proxy-server"])
        yield browser
        browser.close()


@contextmanager
def firefox():
    """An ordinary Firefox through Selenium, since Playwright drives only a build of its own."""
    program, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("needs Firefox and geckodriver on PATH")
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    for name, value in {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}.items():
        options.set_preference(name, value)
    # Given the driver's path, Selenium does not go looking for one on the network.
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.set_window_size(1440, 1000)
        yield browser


@contextmanager
def watched_page(browser, **options):
    """Fails if the page raises, opens a dialog, breaks its own security policy or asks for anything from elsewhere."""
    page, faults = browser.new_page(**{"viewport": {"width": 1440, "height": 900}} | options), []
    local = ("http://127.0.0.1:", "file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []


def drop_file(page, selector, path):
    carry = """([bytes, name]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(carry, [list(path.read_bytes()), path.name])
    page.dispatch_event(selector, "drop", {"dataTransfer": transfer})


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def drag_by_touch(page, start, end):
    """Put a finger down and move it, yielding at each point of the way."""
    session = page.context.new_cdp_session(page)
    for step in range(5):
        x, y = (first + (last - first) * step / 4 for first, last in zip(start, end, strict=True))
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        yield
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def broken_words(page):
    """The words that start on one line and end on the next."""
    return page.evaluate("""() => {
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
        while (texts.nextNode()) {
            if (texts.currentNode.parentElement.closest("script, #model")) continue;  // A digest is no word.
            for (const { 0: word, index } of texts.currentNode.data.matchAll(/\\p{L}+/gu)) {
                range.setStart(texts.currentNode, index);
                range.setEnd(texts.currentNode, index + word.length);
                if (range.getClientRects().length > 1) broken.push(word);
            }
        }
        return broken;
    }""")


def accessibility_faults(page):
    """What axe-core finds in light colours, and of contrast in dark ones."""
    from axe_playwright_python.sync_playwright import Axe

    faults = []
    for scheme, rules in (("dark", {"runOnly": ["color-contrast"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page, options={"resultTypes": ["violations"], **rules}).response["violations"]
        faults += [(scheme, fault["id"], node["html"]) for fault in violations for node in fault["nodes"]]
    return faults


def screenshot(page, name):
    """Kept only where CCBM_SCREENSHOTS names a folder."""
    if folder := os.environ.get("CCBM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
