"""Both pages' main flows in Firefox."""

import shutil

import pytest

from ccbm import Predictor
from tests.support.browser import firefox
from tests.support.commands import cc_json
from tests.support.photos import write_photos
from tests.support.server import serving, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def window():
    with firefox() as launched:
        yield launched


def find(window, selector):
    wait_until(lambda: window.find_elements("css selector", selector))
    return window.find_element("css selector", selector)


def texts(window, selector):
    return window.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_the_page(window, trained):
    model, lake = trained.path / "model.onnx", trained.path / "test" / "lake" / "0.png"
    reason = Predictor(model).predict(lake, where=True).concepts[1]
    with serving(model, "--host", "127.0.0.1") as server:
        window.get(server.url)
        find(window, "#file").send_keys(str(lake))
        find(window, "#reasons li:nth-child(2) button").click()
        assert texts(window, "#verdict, #caption strong") == ["lake", f"“{reason.name}”"]
        peak, image = find(window, "#photo .peak").rect, find(window, "#photo img").rect
        assert image["width"] / image["height"] == pytest.approx(48 / 40, abs=0.01)
        assert (peak["x"] + peak["width"] / 2 - image["x"]) / image["width"] == pytest.approx(reason.where.x, abs=0.01)

        find(window, "#sliders input").send_keys("\ue011")  # The Home key.
        assert "Without your changes: lake" in find(window, "#before").text
        find(window, "#reset").click()
        assert texts(window, "#before") == []
        find(window, "#file").send_keys(str(trained.path / "test" / "sun" / "1.png"))
        wait_until(lambda: texts(window, "#name, #verdict") == ["1.png", "sun"])


def test_the_report(window, trained, tmp_path):
    photos = write_photos(tmp_path / "photos", ["fern", "sun"], count=2)
    shutil.move(photos / "fern" / "0.png", photos / "sun" / "fern.png")
    cc_json("report", trained.path / "model.onnx", photos, "-o", tmp_path / "report.html")
    window.get((tmp_path / "report.html").as_uri())
    assert len(texts(window, "article")) == 4
    find(window, ".confusion h3 a").click()
    find(window, "article .opener").click()
    assert find(window, "#photo canvas").is_displayed()
    assert find(window, "#rival h2").text == "Why not sun"
    window.back()
    assert not find(window, "#opened").is_displayed()

    window.get((trained.path / "report.html").as_uri())
    for come_back in (window.back, window.refresh):
        come_back()
        assert texts(window, "article .path") == ["sun/fern.png"]
        assert find(window, "#truth").get_property("value") == "sun"
