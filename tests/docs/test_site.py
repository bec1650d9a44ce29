"""The manual as MkDocs builds it."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ccbm

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder


def list_public_methods(owner):
    return [name for name, _ in inspect.getmembers(owner, inspect.isroutine) if not name.startswith("_")]


def test_the_api_s_page_has_the_public_names_and_what_they_return(site, project):
    anchors = re.findall(r'<h\d id="(ccbm\.[^"]*)"', (site / "reference" / "api.html").read_text("utf-8"))
    assert {f"ccbm.{name}" for name in ccbm.__all__} - set(anchors) == set()
    for owner in (ccbm.Project, ccbm.Predictor, type(project.controller), type(project.labels)):
        for method in list_public_methods(owner):
            assert any(anchor.endswith(f".{owner.__name__}.{method}") for anchor in anchors), (owner, method)
    names = {anchor.rpartition(".")[2] for anchor in anchors}
    assert {"RunSummary", "TrainingSummary", "Audit", "Evaluation", "Reason", "Review"} - names == set()


def test_no_page_embeds_anything_from_another_host(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > 40
    for path in pages:
        assert re.findall(r'<(?!a )\w+ [^>]*(?:src|href)="(?:https?:)?//[^"]*', path.read_text("utf-8")) == []


def test_its_scripts_ask_for_nothing_from_another_host(site, page):
    """The `page` fixture fails on such a request."""
    page.goto((site / "index.html").as_uri())
    page.locator("article").get_by_role("link", name="Commands", exact=True).click()
    page.locator("article").get_by_role("link", name="cc predict", exact=True).click()
    assert page.url.endswith("reference/commands.html#cc-predict")
