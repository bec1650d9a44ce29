import shutil

import numpy as np
import onnx
import pytest

from ccbm import CcbmError, Predictor
from ccbm.embedding.runners import int8_tower
from ccbm.onnx_io import quantize as integer_products
from ccbm.workflow import agreement as quantize
from tests.support.commands import cc
from tests.support.onnx_checks import assert_adds_up, open_plain, run
from tests.support.photos import COLOURS, photo, write_photos

PIXELS = np.stack([photo(name, "new") for name in COLOURS])


@pytest.mark.parametrize(("precision", "share"), [("fp16", 0.75), ("int8", 0.6)])
def test_a_smaller_file_says_how_far_it_agrees(trained, tmp_path, precision, share):
    path = tmp_path / "small.onnx"
    result = cc("cbm", "export", "--precision", precision, "-o", path, "--project", trained.path)
    made = Predictor(path).metadata.provenance
    assert (made.precision, made.agreement.images, made.agreement.labels) == (precision, 54, 100)
    assert str(made.agreement) in result.out
    assert path.stat().st_size < share * (trained.path / "model.onnx").stat().st_size
    outputs = run(open_plain(path), PIXELS)
    assert outputs["label"].tolist() == list(range(6))
    assert_adds_up(outputs)
    np.testing.assert_allclose(run(open_plain(path), PIXELS[:1])["logits"], outputs["logits"][:1], atol=1e-4)


def multiplies_integers(path):
    return any(node.op_type == "QuantizeLinear" for node in onnx.load(path).graph.node)


def test_where_integer_arithmetic_falls_short_only_the_weights_are_rounded(trained, tmp_path, monkeypatch, caplog):
    assert multiplies_integers(trained.export(tmp_path / "fast.onnx", precision="int8"))
    monkeypatch.setattr(int8_tower, "_VERSION", "coarse")
    monkeypatch.setattr(integer_products, "_STEPS", 1)
    path = trained.export(tmp_path / "small.onnx", precision="int8")
    assert not multiplies_integers(path)
    assert "smaller but no faster" in caplog.text
    assert Predictor(path).metadata.provenance.agreement.labels == 100


def test_a_file_that_falls_short_is_refused_and_the_old_one_stays(copy, monkeypatch):
    real = np.rint
    monkeypatch.setattr(int8_tower, "_VERSION", "broken")
    monkeypatch.setattr(np, "rint", lambda values: real(values / 127) * 127 if values.ndim == 2 else real(values))
    before = (copy.path / "model.onnx").read_bytes()
    with pytest.raises(CcbmError, match=f"must reach {quantize.MIN_AGREEMENT.labels:g}% and .* no file was written"):
        copy.export(copy.path / "model.onnx", precision="int8")
    assert (copy.path / "model.onnx").read_bytes() == before


def test_without_photos_it_needs_a_probe_unless_it_is_head_only(copy, tmp_path):
    for name in ("train", "test"):
        shutil.rmtree(copy.path / name)
    with pytest.raises(CcbmError, match="--probe"):
        copy.export(tmp_path / "a.onnx", precision="fp16")
    probed = copy.export(tmp_path / "a.onnx", precision="fp16", probe=write_photos(tmp_path / "new", count=2))
    head = copy.export(tmp_path / "b.onnx", precision="fp16", head_only=True)
    assert [Predictor(path).metadata.provenance.agreement.images for path in (probed, head)] == [12, 18]
