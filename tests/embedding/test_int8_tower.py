import shutil

import numpy as np
import pytest

from ccbm import CcbmError
from ccbm.core.arrays import unit_length
from ccbm.embedding.runners import int8_tower
from ccbm.onnx_io import quantize
from tests.support.photos import write_photos


@pytest.fixture
def photos(project, tmp_path):
    project.add_task(folder := write_photos(tmp_path / "photos", ["sun", "fern"]))
    return folder


def embeddings(project):
    return unit_length(project._embedders.images(project._store.examples(1).all))


@pytest.mark.usefixtures("photos")
def test_each_precision_has_its_own_embeddings_and_activations(project):
    project.build_concepts(concepts=["rays", "fronds"], exact=True)
    project.build_cache()
    exact = embeddings(project)
    project.configure(cache={"precision": "int8"})
    assert project.build_cache().encoded == 12
    assert not np.array_equal(embeddings(project), exact)
    assert (embeddings(project) * exact).sum(axis=1).min() > 0.99
    assert len(list((project.path / "cache" / "activations").iterdir())) == 2
    project.configure(cache={"precision": "fp32"})
    assert project.build_cache().encoded == 0
    assert np.array_equal(embeddings(project), exact)


def test_a_change_of_precision_loses_no_deleted_photo_and_a_purge_erases_both(project, photos):
    project.build_cache()
    shutil.rmtree(photos / "sun")
    project.configure(cache={"precision": "int8"})
    summary = project.build_cache()
    assert (summary.encoded, summary.cached, summary.skipped) == (6, 6, [])
    project.build_concepts()
    assert project.train_task(1).accuracy == 100
    project.purge(1)
    assert not list((project.path / "cache").rglob("*.npy"))


@pytest.mark.usefixtures("photos")
def test_a_model_that_rounding_harms_is_refused(project, monkeypatch):
    monkeypatch.setattr(int8_tower, "_VERSION", "coarse")
    monkeypatch.setattr(quantize, "_STEPS", 1)
    project.configure(cache={"precision": "int8"})
    with pytest.raises(CcbmError, match=r'cosine of 0\.\d+ .* precision = "fp32"'):
        project.build_cache()
    assert not list((project.path / "cache").rglob("*.npy"))
