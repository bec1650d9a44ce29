"""The main path on real photos with the default encoder. The photos are encoded once, for all these tests."""

import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from ccbm import Predictor, Project
from ccbm.core.arrays import unit_length
from ccbm.core.files import digest_file
from tests.support.browser import drop_file, fits_a_phone, screenshot
from tests.support.commands import cc_json
from tests.support.onnx_checks import assert_adds_up, metadata, open_plain, run, trained_model
from tests.support.server import serving

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def grocery(shared):
    return shared / "grocery"


@pytest.fixture(scope="module")
def data(grocery):
    return [grocery / "photos" / "train", "--test", grocery / "photos" / "test"]


@pytest.fixture(scope="module")
def from_file(grocery, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-file")
    return folder, cc_json("run", *data, "--from", grocery / "concepts.json", "--project", folder)


@pytest.fixture
def warm(from_file, tmp_path):
    project = Project.create(tmp_path / "project")
    shutil.copytree(from_file[0] / "cache", project.path / "cache")
    return project


@pytest.fixture(scope="module")
def in_tasks(from_file, grocery, tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("in-tasks"))
    shutil.copytree(from_file[0] / "cache", project.path / "cache")
    project.run(grocery / "photos", file=grocery / "concepts.json", increment=5)
    return project


def top_reasons(model, photo):
    return " | ".join(reason.name for reason in model.predict(photo, top=3).concepts)


def test_with_a_concepts_file(from_file, grocery):
    folder, result = from_file
    assert result["last_accuracy"] >= 95
    assert (folder / "report.html").read_text().count("data:image/jpeg") == 120
    assert "yellow" in top_reasons(Predictor(result["model"]), min((grocery / "photos/test/Banana").iterdir()))


@pytest.mark.slow
def test_with_the_built_in_vocabulary(warm, data, grocery):
    result = cc_json("run", *data, "--project", warm.path)
    assert result["source"] == "built-in vocabulary"
    assert result["last_accuracy"] >= 90
    model = Predictor(result["model"])
    for name, word in {"Aubergine": "purple", "Carrots": "orange", "Pineapple": "spiky", "Lemon": "citrus"}.items():
        assert word in top_reasons(model, min((grocery / "photos" / "test" / name).iterdir()))


@pytest.mark.slow
def test_a_warm_rerun_encodes_nothing(from_file, grocery):
    stages = set()
    project = Project(from_file[0], on_progress=lambda progress: stages.add(progress.stage))
    project.run(grocery / "photos" / "train", grocery / "photos" / "test", file=grocery / "concepts.json")
    assert stages == {"Exporting and checking"}


def test_three_tasks_give_three_files_that_agree_in_plain_onnxruntime(in_tasks, grocery, tmp_path):
    assert in_tasks.evaluate().last_accuracy >= 95

    photos = [path for path in sorted((grocery / "photos" / "test").glob("*/*")) if Image.open(path).size == (348, 348)]
    photos = photos[:: len(photos) // 7][:7]
    batch = np.stack([np.asarray(Image.open(path)) for path in photos])
    features = in_tasks._embedders.images._cache.get([digest_file(path) for path in photos])
    concepts, scores = [], np.empty((7, 0))
    for task in (1, 2, 3):
        path = in_tasks.path / "model.onnx" if task == 3 else in_tasks.export(tmp_path / "earlier.onnx", task)
        session, model = open_plain(path), trained_model(in_tasks, task)
        for size in (1, 7):
            outputs = run(session, batch[:size])
            np.testing.assert_allclose(outputs["logits"], model.logits(features[:size]), atol=0.05)
            np.testing.assert_allclose(outputs["concept_scores"], model.bottleneck.scores(features[:size]), atol=0.02)
            assert np.array_equal(outputs["label"], model.labels(features[:size]))
            assert_adds_up(outputs)
        assert outputs["logits"].shape[1] == 5 * task
        assert metadata(session)["concepts"][: len(concepts)] == concepts
        np.testing.assert_allclose(outputs["concept_scores"][:, : len(concepts)], scores, atol=1e-5)
        concepts, scores = metadata(session)["concepts"], outputs["concept_scores"]


def test_the_page_in_chromium(page, in_tasks, grocery):
    with serving(in_tasks.path) as server:
        page.goto(server.url)
        expect(page.locator("#task")).to_have_value("3")
        drop_file(page, "#drop", min((grocery / "photos/test/Lemon").iterdir()))
        expect(page.locator("#verdict")).to_contain_text("Lemon", timeout=60_000)
        expect(page.locator("#reasons")).to_contain_text("yellow")
        expect(page.locator("#reasons .bar").first).to_be_visible()
        expect(page.locator("#rival")).to_contain_text("Runner-up")
        screenshot(page, "page")

        page.focus("#file")
        for _ in range(6):  # From here on, by keyboard alone: take the label's four best reasons away.
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.type") == "range":
                page.keyboard.press("Home")
        expect(page.locator("#verdict")).not_to_contain_text("Lemon")
        expect(page.locator("#before")).to_contain_text("Without your changes: Lemon")
        screenshot(page, "page-what-if")
        page.locator("#reset").press("Enter")
        expect(page.locator("#verdict")).to_contain_text("Lemon")

        page.locator("#class").press_sequentially("Banana")
        expect(page.locator("#weights")).to_contain_text("curved")
        page.locator("#task").press("Home")
        expect(page.locator("#class option")).to_have_count(5)
        expect(page.locator("#verdict")).not_to_contain_text("Lemon", timeout=60_000)
        expect(page.locator("#answer")).to_be_visible()
        assert fits_a_phone(page)
        screenshot(page, "page-phone")


def test_the_report_in_chromium(page, in_tasks, grocery, tmp_path):
    """With two green apples filed under lemons, and a photo of nothing."""
    for name, source in [("Lemon", "Lemon"), ("Lemon", "Granny-Smith"), ("Banana", "Banana")]:
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        for path in sorted((grocery / "photos" / "test" / source).iterdir())[:2]:
            shutil.copy(path, tmp_path / "photos" / name)
    Image.effect_noise((300, 300), 80).save(tmp_path / "photos" / "noise.png")
    cc_json("report", in_tasks.path / "model.onnx", tmp_path / "photos", "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    cards = page.locator("article")
    expect(cards).to_have_count(7)
    expect(page.locator("#summary")).to_contain_text("4 of 6")
    expect(page.locator("#tasks tbody tr")).to_have_count(2)
    expect(page.locator("#confusions")).to_contain_text("green")
    expect(page.locator("#model")).to_contain_text("google/siglip-base-patch16-224")
    screenshot(page, "report")

    def shown(action, count, text):
        action()
        expect(cards).to_have_count(count)
        expect(cards.first).to_contain_text(text)
        page.get_by_text("Show all").click()
        expect(cards).to_have_count(7)

    shown(lambda: page.check("#wrong"), 2, "Should be Lemon")
    shown(lambda: page.check("#unknown"), 1, "noise.png")
    shown(lambda: page.select_option("#class", "Banana"), 2, "Banana")
    shown(lambda: page.get_by_text("Lemon taken for Granny-Smith").press("Enter"), 2, "Granny-Smith")
    page.check("#unsure")
    expect(cards.filter(has_text="noise.png")).to_have_count(1)
    expect(cards.filter(has_text="Banana/")).to_have_count(0)
    page.uncheck("#unsure")
    concept = cards.filter(has_text="Banana/").first.locator("th").first.inner_text()
    page.select_option("#concept", concept)
    expect(page.locator("#concepts figcaption").first).to_contain_text("Banana")
    expect(cards.filter(has_text=concept)).to_have_count(cards.count())
    assert fits_a_phone(page)
    screenshot(page, "report-phone")


@pytest.mark.slow
def test_resnet_18_as_the_backbone(from_file, grocery, data, tmp_path):
    cc_json("init", tmp_path, "--backbone", "resnet18.a1_in1k")
    shutil.copytree(from_file[0] / "cache", tmp_path / "cache")
    result = cc_json("run", *data, "--from", grocery / "concepts.json", "--increment", 5, "--project", tmp_path)
    assert result["last_accuracy"] >= 75
    counts = cc_json("report", result["model"], data[-1], "-o", tmp_path / "again.html")
    assert 100 * counts["correct"] / 120 == pytest.approx(result["last_accuracy"], abs=1)

    # Our features are the ones in the embeddings file, so photos and such files can meet in one project.
    ours = unit_length(Project(tmp_path)._store.held_out(1)[0].features)
    assert (ours @ unit_length(np.load(grocery / "test.npz")["features"]).T).max(axis=1).min() > 0.99


def test_unknown_catches_other_products_and_spares_known_ones(from_file, grocery, tmp_path):
    model = Predictor(Project(from_file[0]).export(tmp_path / "head.onnx", head_only=True))
    data = np.load(grocery / "test.npz")
    unknown = np.array([prediction.unknown for prediction in model.predict_embeddings(data["embeddings"])])
    known = np.isin(data["classes"][data["labels"]], model.classes)
    assert unknown[known].mean() <= 0.05
    assert unknown[~known].mean() >= 0.5


def test_the_reasons_are_faithful(from_file):
    audit = Project(from_file[0]).audit(quick=True)
    assert audit.fidelity >= 0.97
    assert audit.faithful_share >= 95


@pytest.mark.slow
def test_the_papers_strategies_on_the_same_photos(warm, grocery):
    settings = warm.path / "ccbm.toml"
    settings.write_text(settings.read_text().replace("first_steps = 2500", "first_steps = 750"))
    project = Project(warm.path)
    project.add_tasks(grocery / "photos" / "train", grocery / "photos" / "test", increment=5)
    project.build_concepts(file=grocery / "concepts.json")
    last = {name: project.train(strategy=name)[-1].accuracy for name in ("finetune-cbm", "cc-cbm-gem", "lg-cbm")}
    assert last["finetune-cbm"] < 60
    assert min(last["cc-cbm-gem"], last["lg-cbm"]) >= 90


@pytest.mark.slow
def test_resnet_18s_named_units_fire_on_the_products_that_own_their_concepts(from_file, grocery):
    project, photos = Project(from_file[0]), sorted((grocery / "photos" / "train").glob("*/*"), key=str)
    owners = {concept.text: concept.owners for _, concept in project.list_concepts()}
    named = [unit for unit in project.controller.dissect(network="resnet18.a1_in1k").units if unit.concept]
    assert len(named) >= 20
    right = [photos[index].parent.name in owners[unit.concept] for unit in named for index in unit.images]
    assert np.mean(right) > 0.4  # Chance is under 0.1.
