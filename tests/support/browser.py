"""Headless Chromium, which may reach nothing but files and 127.0.0.1."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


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
def watched_page(browser):
    """Fails if the page raises, opens a dialog, breaks its own security policy or asks for anything from elsewhere."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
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


def screenshot(page, name):
    """Kept only where CCBM_SCREENSHOTS names a folder."""
    if folder := os.environ.get("CCBM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
