"""Maps on tiny random models, which can show where a map lies but not whether it is right. See tests/real for that."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from ccbm import Predictor
from ccbm.onnx_io.contract import MAP_ROWS
from ccbm.serve import picture
from ccbm.serve.model import ExportedModel
from tests.serve.rewritten import with_metadata
from tests.support.commands import cc, cc_json, cc_process
from tests.support.onnx_checks import run
from tests.support.photos import COLOURS, LOOKS, encoded, photo, write_photos
from tests.support.server import serving


@pytest.fixture(scope="module")
def model(trained):
    return trained.path / "model.onnx"


def quarters(size=(32, 32)):
    colours = np.array(list(COLOURS.values())[:4], np.uint8).reshape(2, 2, 3)
    return Image.fromarray(colours).resize(size, Image.Resampling.NEAREST)


def maps_of(model, image, **options):
    return {r.name: r.where for r in Predictor(model).predict(image, where=True, **options).concepts}


def test_a_reason_has_the_graphs_map_and_its_peak(model):
    outputs = run(model, np.asarray(quarters())[None])
    reasons = Predictor(model).predict(quarters(), where=True).concepts
    for reason, grid in zip(reasons, outputs["concept_maps"][0], strict=False):
        np.testing.assert_allclose(reason.where.map, grid, atol=1e-3)
        assert grid[int(2 * reason.where.y), int(2 * reason.where.x)] == pytest.approx(1)
    assert len({str(reason.where.map) for reason in reasons}) > 1
    assert not outputs["concept_maps"][outputs["top_concepts"] < 0].any()


def test_asking_for_maps_changes_nothing_else(model):
    plain, mapped = (
        Predictor(model).predict(quarters(), versus=True, where=where).to_dict() for where in (False, True)
    )
    for part in (mapped, mapped["contrast"]):
        assert all(reason.pop("where")["map"] for reason in (*part["concepts"], *part["against"]))
    assert mapped == plain


def test_places_are_on_the_upright_uncropped_photo(model):
    wide, turned = Image.new("RGB", (64, 32)), Image.Exif()
    wide.paste(quarters(), (16, 0))
    turned[0x0112] = 6
    square = maps_of(model, quarters())
    for source in (wide, encoded(wide.rotate(90, expand=True), exif=turned)):
        for name, where in maps_of(model, source).items():
            assert where.box == [0.25, 0, 0.75, 1]
            assert (where.x, where.y) == pytest.approx((0.25 + square[name].x / 2, square[name].y))


def test_teaching_changes_a_concepts_row_but_not_its_map(copy, model):
    before = maps_of(model, photo("lake", "new"), top=10)
    phrase = next(iter(before))
    copy.teach({(name, phrase): name == "lake" for name in COLOURS})
    reasons = Predictor(copy.export(copy.path / "new.onnx")).predict(photo("lake", "new"), top=20, where=True).concepts
    (taught,) = (reason for reason in reasons if reason.name == phrase)
    assert (taught.basis, taught.where) == ("classes", before[phrase])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precision_keeps_the_maps(trained, model, precision, tmp_path):
    path = trained.export(tmp_path / "small.onnx", precision=precision)
    full, small = (maps_of(file, photo("sun", "new"), top=3) for file in (model, path))
    for name, where in full.items():
        np.testing.assert_allclose(small[name].map, where.map, atol=0.25)


def test_a_separate_backbone_has_maps(new_project, models, tmp_path):
    project = new_project(tmp_path / "project", backbone=str(models.backbone))
    concepts = {name: LOOKS[name] for name in ("lake", "sun")}
    path = project.run(write_photos(tmp_path / "photos", list(concepts)), concepts=concepts, exact=True).model
    reasons = Predictor(path).predict(quarters(), where=True).concepts
    # At 32 pixels this network's last feature map is a single cell.
    assert ExportedModel(path).map_rows is not None
    assert {reason.no_map for reason in reasons} == {"No part of this photo shows it more than another."}


def test_files_without_maps_say_so(trained, model, tmp_path):
    features = trained._store.held_out(1)[0].features[:1]
    (prediction,) = Predictor(trained.path / "head.onnx").predict_embeddings(features, where=True)
    assert all(r["where"] is None and "head-only" in r["no_map"] for r in prediction.to_dict()["concepts"])

    with_metadata(model, tmp_path / "old.onnx", without=[MAP_ROWS])
    result = cc("predict", tmp_path / "old.onnx", trained.path / "test/sun/0.png", "--where")
    assert (result.status, "no map" in result.out, "Export it again" in result.err) == (0, True, True)
    assert cc("predict", tmp_path / "old.onnx", trained.path / "test", "-o", tmp_path / "maps.png").status == 2


def test_the_picture_lights_each_reasons_peak_without_torch(model, tmp_path):
    quarters().save(tmp_path / "photo.png")
    (entry,), modules = cc_process("predict", model, tmp_path / "photo.png", "--where", "-o", tmp_path / "maps.png")
    assert not {"torch", "matplotlib"} & modules
    sheet, side, gap = np.asarray(Image.open(tmp_path / "maps.png")), picture._SIDE, picture._GAP
    own, first = (sheet[gap : gap + side, left : left + side].sum(axis=2) for left in (gap, 2 * gap + side))
    corners = (first / own)[:: side - 1, :: side - 1]
    assert corners.flat[np.argmax(entry["concepts"][0]["where"]["map"])] > 0.95
    assert corners.flat[np.argmin(entry["concepts"][0]["where"]["map"])] < 0.25


@pytest.mark.parametrize(("name", "message"), [("maps.jpg", "must end in .png"), ("0.png", "one of the photos")])
def test_the_picture_never_takes_a_photos_place(model, trained, tmp_path, name, message):
    folder = shutil.copytree(trained.path / "test" / "sun", tmp_path / "sun")
    result = cc("predict", model, folder, "-o", folder / name)
    assert (result.status, message in result.err) == (2, True)
    assert (folder / "0.png").read_bytes() == (trained.path / "test/sun/0.png").read_bytes()


def test_the_text_shows_evidence_for_and_against_apart(model, trained):
    path = trained.path / "test/sun/0.png"
    predictor = Predictor(model)
    weakest = predictor.predict(path, top=3).concepts[-1]
    mean = predictor.metadata.head.concept_means[predictor.concepts.index(weakest.name)]
    options = ["--set", f"{weakest.name}={mean - 0.3}", "--top", 10]
    (entry,), text = cc_json("predict", model, path, *options), cc("predict", model, path, *options).out
    pro, _, rest = text.partition("  against:\n")
    contra = rest.partition("  besides:\n")[0]
    assert all(line.split()[0][0] == "+" for line in pro.partition("  for:\n")[2].splitlines())
    assert [float(line.split()[0]) for line in contra.splitlines()] == [
        round(reason["contribution"], 2) for reason in entry["against"]
    ]
    assert f"too little of: {weakest.name}" in contra


def test_the_server_gives_every_task_its_own_reasons_maps(trained, model, tmp_path):
    content = encoded(quarters())
    with serving(trained.path) as server:
        for task, path in ((3, model), (1, trained.export(tmp_path / "first.onnx", 1))):
            (entry,) = server.post(f"/predict?where=true&task={task}", content=content).json()
            expected = Predictor(path).predict(content, where=True).concepts
            for found, reason in zip(entry["concepts"], expected, strict=True):
                assert found["name"] == reason.name
                np.testing.assert_allclose(found["where"]["map"], reason.where.map, atol=1e-3)
        assert "where" not in json.dumps(server.post("/predict", content=content).json())


def test_a_runs_report_has_maps(trained, page):
    page.goto((trained.path / "report.html").as_uri())
    assert "Every image has maps" in page.inner_text("#mapped-note")
    page.locator("#images .peak").first.wait_for(state="attached")
