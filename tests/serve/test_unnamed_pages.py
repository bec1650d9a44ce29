"""Unnamed evidence on the server's page and in the HTML report, in a browser."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.serve.rewritten import with_metadata
from tests.support.browser import accessibility_faults, fits_a_phone
from tests.support.commands import cc_json
from tests.support.photos import COLOURS
from tests.support.server import serving
from tests.support.unnamed import NAMELESS, export_as, partly_named, strict, without_concepts

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    """Each class that the concepts can give has markup in its name."""
    path = export_as(trained, partly_named, tmp_path_factory.mktemp("unnamed") / "model.onnx")
    names = {name: f"{name} {MARKUP}" for name in COLOURS if name != NAMELESS}
    return with_metadata(path, path, classes=[names.get(name, name) for name in COLOURS], former_names=names)


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--host", "127.0.0.1") as client:
        yield client


def show(page, server, trained, name):
    """Give the page a photo, and return the server's entry for it."""
    path = trained.path / "test" / name / "0.png"
    (entry,) = server.post("/predict?contrast=true", content=path.read_bytes()).json()
    page.goto(server.url)
    page.set_input_files("#file", path)
    expect(page.locator("#verdict")).to_have_text(entry["label"])
    return entry


def test_the_page_shows_it_beside_the_reasons_and_holds_it_while_sliders_move(page, server, trained):
    entry = show(page, server, trained, "sun")
    share = f"{entry['unnamed']:+.2f}"
    expect(page.locator("#unnamed .name")).to_have_text("unnamed evidence")
    expect(page.locator("#unnamed .value")).to_have_text(share)
    expect(page.locator("#rival .unnamed .value")).to_have_text(f"{entry['contrast']['unnamed']:+.2f}")
    expect(page.locator("#sum")).to_contain_text(f"other concepts +0.00, unnamed evidence {share} and")
    expect(page.locator(".unexplained")).to_have_count(0)
    with page.expect_response("**/explain") as reply:
        page.get_by_role("slider", name="glow of sun").press("Home")
    assert len(reply.value.request.post_data_json["unnamed_logits"]) == 6
    expect(page.locator("#against")).to_contain_text("too little: glow of sun")
    expect(page.locator("#unnamed .value")).to_have_text(share)


def test_the_page_says_what_the_concepts_alone_would_of_a_label_without_reasons(page, server, trained):
    entry = show(page, server, trained, NAMELESS)
    expect(page.locator("#reasons p")).to_have_text("No concept speaks for it.")
    expect(page.locator(".unexplained")).to_have_text(f"The concepts alone would say {entry['named_label']}.")
    assert MARKUP in entry["named_label"]
    expect(page.locator("#marks")).to_contain_text("Unexplained")
    expect(page.locator("#rival p")).to_contain_text("mainly through unnamed evidence")
    expect(page.locator("#weights")).to_contain_text("by unnamed evidence alone")
    expect(page.locator("#sliders input").first).to_have_attribute("name", f"hue of {entry['named_label'].split()[0]}")
    assert accessibility_faults(page) == []
    assert fits_a_phone(page)


def test_the_report_counts_and_finds_the_unexplained_and_blames_it_for_mistakes(page, model, trained, tmp_path):
    photos = shutil.copytree(trained.path / "test", tmp_path / "photos")
    shutil.move(photos / NAMELESS / "0.png", misfiled := photos / "sun" / "misfiled.png")
    (entry,) = cc_json("predict", model, misfiled, "--versus", "sun")
    cc_json("report", model, photos, "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#total-explained strong")).to_have_text("83.3%")
    expect(page.locator("#total-unexplained strong")).to_have_text("3")
    lead = f"{entry['contrast']['unnamed']:+.2f}"
    expect(page.locator(".confusion .unnamed .value")).to_have_text(lead)
    page.click("#total-unexplained")
    expect(page.locator("article h3")).to_have_text([NAMELESS] * 3)
    tile = page.locator("article", has_text="misfiled")
    expect(tile.locator(".unnamed .value")).to_have_text(f"{entry['unnamed']:+.2f}")
    expect(tile.locator(".unexplained")).to_have_text(f"The concepts alone would say {entry['named_label']}.")
    assert accessibility_faults(page) == []
    tile.locator(".opener").click()
    expect(page.locator("#rival .unnamed .value")).to_have_text(lead)


def test_a_strict_bottleneck_s_report_does_not_speak_of_it(page, trained, tmp_path):
    path = export_as(trained, strict, tmp_path / "model.onnx")
    cc_json("report", path, trained.path / "test", "-o", tmp_path / "report.html")
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#image=0")
    expect(page.locator("#reasons .reason")).to_have_count(2)
    assert not {"unnamed", "unexplained"} & set(page.locator("body").inner_text().lower().split())


def test_both_pages_show_a_model_without_concepts(page, trained, tmp_path):
    path = export_as(trained, without_concepts, tmp_path / "model.onnx")
    with serving(path, "--host", "127.0.0.1") as client:
        entry = show(page, client, trained, "sun")
        expect(page.locator("#unnamed .value")).to_have_text(f"{entry['logit']:+.2f}")
        expect(page.locator("#whatif")).to_be_hidden()
    cc_json("report", path, trained.path / "test", "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("article .unnamed")).to_have_count(18)
