"""The server's page and the HTML report in Chromium, on awkward input. `tests/real` has them on real photos."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from ccbm.serve.reports import page as html
from tests.support.browser import fits_a_phone
from tests.support.commands import cc_json
from tests.support.photos import write_photos
from tests.support.server import serving

NAME = "</script><img src=x onerror=alert(1)>"
CONCEPT = "<b>{{7*7}}</b> & co"


@pytest.fixture
def marked_up(copy):
    copy.rename_class("sun", NAME)
    copy.add_concept(CONCEPT, NAME)
    return copy.export(copy.path / "model.onnx")


def test_names_stay_text_in_the_report(page, marked_up, tmp_path):
    photos = write_photos(tmp_path / "photos", ["fern", "sun"], count=2)
    shutil.move(photos / "fern" / "0.png", photos / "sun" / "<svg onload=alert(1)>.png")
    (photos / "sun" / "<i>.png").touch()
    cc_json("report", marked_up, photos, "-o", tmp_path / "report.html", "--top", 20)
    page.goto((tmp_path / "report.html").as_uri())
    first = page.locator("article").first
    expect(first).to_contain_text(f"Should be {NAME}")
    expect(first).to_contain_text("<svg onload=alert(1)>.png")
    expect(page.locator("article").last).to_contain_text(CONCEPT)
    expect(page.locator("#confusions")).to_contain_text(f"{NAME} taken for fern")
    expect(page.locator("#skipped")).to_contain_text("<i>.png: the file is empty")
    assert page.locator("main b, main i, main svg").count() == 0
    assert fits_a_phone(page)


def test_the_page_asks_for_the_key_and_shows_names_and_errors_as_text(page, marked_up, copy):
    with serving(marked_up, "--api-key", "sesame") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")
        page.select_option("#class", NAME)
        expect(page.locator("#weights")).to_contain_text(CONCEPT)
        page.set_input_files("#file", copy.path / "test" / "sun" / "0.png")
        expect(page.locator("#verdict")).to_contain_text(NAME)
        page.set_input_files("#file", copy.path / "ccbm.toml")
        expect(page.get_by_role("alert")).to_contain_text("not an image")
        expect(page.locator("#answer")).to_be_hidden()

        page.goto(f"{server.url}/docs")
        expect(page.get_by_text("/explain", exact=True)).to_be_visible()


def test_bars_are_as_long_as_their_contributions(page, trained):
    page.goto((trained.path / "report.html").as_uri())
    widths = np.array(page.locator("article .bar").evaluate_all("all => all.map(bar => parseFloat(bar.style.width))"))
    values = np.abs(np.array(page.locator("article .value").all_inner_texts(), float))
    np.testing.assert_allclose(widths, values * widths.max() / values.max(), atol=0.01)


def test_many_photos_go_into_a_folder_that_the_next_report_replaces(page, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "MAX_EMBEDDED_PHOTOS", 5)
    for _ in range(2):
        cc_json("report", trained.path / "model.onnx", trained.path / "test", "-o", tmp_path / "my #1.html")
    (folder,) = html.photo_folders(tmp_path / "my #1.html")
    assert len(list(folder.rglob("*.jpg"))) == 18
    page.goto((tmp_path / "my #1.html").as_uri())
    expect(page.locator("article img").first).to_have_js_property("naturalWidth", 48)


def test_of_50000_images_one_screenful_is_drawn(page, trained, tmp_path):
    images = trained._store.held_out(1)[0]
    rows = np.arange(50_000) % len(images)
    labels = np.where(np.arange(50_000) == 49_999, 1 - images.labels[rows], images.labels[rows])
    arrays = {"embeddings": images.features[rows], "labels": labels, "classes": ["cherry", "fern"]}
    np.savez(tmp_path / "many.npz", **arrays, encoder=trained.encoder)
    cc_json("report", trained.path / "head.onnx", tmp_path / "many.npz", "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#images .state")).to_have_text("1 to 60 of 50000")
    assert page.locator("*").count() < 5000
    page.check("#wrong")
    expect(page.locator("article .path")).to_contain_text("many.npz#49999")
