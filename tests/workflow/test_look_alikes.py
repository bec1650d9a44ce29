"""The advice about look-alikes after training, and the share of `unknown`."""

import numpy as np
import pytest

from ccbm import Predictor, Project
from tests.support.commands import cc, cc_json
from tests.support.photos import photo, write_photos


def write_twins(root, count):
    """`ruby` is drawn just as `cherry` is."""
    write_photos(root, ["cherry", "lake"], count)
    (root / "ruby").mkdir()
    for index in range(count):
        photo("cherry", f"ruby {root.name}{index}").save(root / "ruby" / f"{index}.png")
    return root


@pytest.mark.parametrize(("photos", "advice"), [(4, "Add photos of cherry (4 so far) and ruby"), (12, "wrong labels")])
def test_training_names_what_is_still_confused(project, tmp_path, photos, advice):
    project.add_task(write_twins(tmp_path / "train", photos), write_twins(tmp_path / "test", 10))
    project.build_concepts()
    out = cc("cbm", "train", "--project", project.path).out
    assert "Confused: cherry and ruby, in " in out
    assert advice in out
    (pair,) = cc_json("cbm", "audit", "--quick", "--project", project.path)["look_alikes"]
    assert pair["mistakes"] == round(30 * (1 - project.evaluate().last_accuracy / 100))


def test_the_share_of_unknown_needs_only_an_export(copy):
    def marked(share):
        settings = copy.path / "ccbm.toml"
        settings.write_text(before.replace("share = 0.05", f"share = {share}"))
        project = Project(copy.path)
        (setting,) = (s for s in project.audit(quick=True).unknown if s.in_use)
        assert setting.share == share
        model = Predictor(project.export(copy.path / "head.onnx", head_only=True))
        return [prediction.unknown for prediction in model.predict_embeddings(strangers)]

    before = (copy.path / "ccbm.toml").read_text()
    strangers = np.random.default_rng(0).normal(size=(20, copy._store.centroids(1).shape[1])).astype("f")
    assert not any(marked(0))
    assert any(marked(0.5))
    assert [status.model for status in copy.status()] == ["ready"] * 3
    assert "(in use)" in cc("cbm", "audit", "--quick", "--project", copy.path).out
