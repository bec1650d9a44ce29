from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from ccbm import CcbmError, Predictor
from ccbm.cbm.export import graph
from ccbm.data.images import decode
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io import trace
from ccbm.onnx_io.image_graph import _image_nodes
from ccbm.workflow.cbm import export
from tests.support.onnx_checks import assert_adds_up, metadata, open_plain, run, trained_model
from tests.support.photos import COLOURS, photo, write_photos


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("mode", ["squash", "crop"])
def test_the_graph_resizes_as_pillow_does(mode, interpolation):
    preprocessing = Preprocessing(size=32, mode=mode, interpolation=interpolation, mean=(0,) * 3, std=(1 / 255,) * 3)
    nodes = _image_nodes(preprocessing)
    ends = [helper.make_tensor_value_info(name, kind, None) for name, kind in (("image", 2), ("pixels", 1))]
    body = helper.make_graph(nodes.nodes, "resize", ends[:1], ends[1:], nodes.constants)
    session = open_plain(
        helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()
    )
    for shape in [(32, 32), (101, 67), (20, 45), (33, 500), (32, 50), (9, 7), (1, 1)]:
        pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
        gap = np.abs(
            run(session, pixels[None])["pixels"][0].transpose(1, 2, 0) - preprocessing.resize(Image.fromarray(pixels))
        )
        assert gap.max() <= 2, shape
        assert gap.mean() < 0.1, shape


def test_the_file_keeps_the_contract(trained):
    path = trained.path / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    session = open_plain(path)
    (image,) = session.get_inputs()
    assert (image.name, image.type, image.shape) == ("image", "tensor(uint8)", ["batch", "height", "width", 3])
    about, outputs = metadata(session), run(session, np.stack([photo(name, "new") for name in COLOURS]))
    shapes = {name: (value.shape[1:], value.dtype.name) for name, value in outputs.items()}
    assert shapes == {
        "logits": ((6,), "float32"),
        "probabilities": ((6,), "float32"),
        "label": ((), "int64"),
        "unknown": ((), "bool"),
        "concept_scores": ((len(about["concepts"]),), "float32"),
        "top_concepts": ((10,), "int64"),
        "top_contributions": ((10,), "float32"),
        "bias": ((), "float32"),
        "remainder": ((), "float32"),
        "familiarity": ((), "float32"),
        "features": ((48,), "float32"),
        "concept_maps": ((10, 2, 2), "float32"),
        "patches": ((2, 2, 64), "float32"),
    }
    assert (about["classes"], about["format_version"], about["provenance"]["task"]) == (list(COLOURS), 1, 3)
    assert outputs["label"].tolist() == list(range(6))
    assert_adds_up(outputs)
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize("top", [1, 3, 500])
def test_top_concepts_are_the_class_s_own_in_order_then_padding(trained, tmp_path, top):
    session = open_plain(trained.export(tmp_path / "head.onnx", head_only=True, top=top))
    about = metadata(session)
    outputs = run(session, np.random.default_rng(0).normal(size=(20, 48)).astype("f"))
    assert_adds_up(outputs)
    for row, label in enumerate(outputs["label"]):
        ids, weights = about["head"]["concept_ids"][label], about["head"]["weights"][label]
        parts = weights * (outputs["concept_scores"][row] - about["head"]["concept_means"])[ids]
        order = np.argsort(-parts)[:top]
        padding = top - len(order)
        assert outputs["top_concepts"][row].tolist() == [ids[i] for i in order] + [-1] * padding
        np.testing.assert_allclose(outputs["top_contributions"][row], [*parts[order], *[0] * padding], atol=1e-4)


def test_a_file_that_disagrees_with_the_model_never_appears(trained, tmp_path, monkeypatch):
    def off_by_one(model, top):
        return graph.head_graph(replace(model, head=replace(model.head, biases=model.head.biases + 1)), top)

    monkeypatch.setattr(export, "head_graph", off_by_one)
    (tmp_path / "model.onnx").write_text("the last good one")
    with pytest.raises(CcbmError, match="logits differ"):
        trained.export(tmp_path / "model.onnx", head_only=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last good one"]


def test_the_tower_is_traced_once(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "trace", lambda *arguments: pytest.fail("traced again"))
    assert Predictor(trained.export(tmp_path / "first.onnx", 1)).classes == ["cherry", "fern"]


def test_a_separate_backbone_is_what_the_file_runs(new_project, models, tmp_path):
    project = new_project(tmp_path / "project", backbone=str(models.backbone))
    summary = project.run(write_photos(tmp_path / "photos"), increment=3)
    image, runner = photo("lake", "new"), project._embedders.backbone.runner
    features = runner.embed_pixels(np.stack([runner.preprocessing.resize(decode(image))]))
    outputs = run(summary.model, np.asarray(image)[None])
    np.testing.assert_allclose(outputs["logits"], trained_model(project, 2).logits(features), atol=0.1)
    assert Predictor(summary.model).metadata.provenance.backbone == str(models.backbone)
