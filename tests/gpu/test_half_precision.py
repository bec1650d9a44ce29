"""These need no network, FAISS or open_clip."""

import numpy as np
import pytest
import torch
import transformers

from ccbm.core.arrays import unit_length
from ccbm.data.images import decode
from ccbm.data.preprocessing import Preprocessing
from ccbm.data.reading import read_dataset
from ccbm.embedding.activations import compute_activations
from ccbm.embedding.encoders import Backbone, open_encoder
from ccbm.embedding.encoders.from_transformers import _SiglipImageTower
from ccbm.embedding.encoders.towers import ReferenceRunner, Towers, best_device
from ccbm.embedding.images import ImageEmbedder
from ccbm.embedding.runners.torch_runner import TorchRunner
from ccbm.embedding.torch_gpus import gpu_trials
from tests.support.embedding import assert_like_the_plain_way, mixed_files
from tests.support.gpus import NEEDS_A_GPU
from tests.support.photos import write_photos

pytestmark = NEEDS_A_GPU


def least_cosine(first, second):
    return (unit_length(first) * unit_length(second)).sum(axis=1).min()


@pytest.mark.parametrize("kind", ["clip", "backbone"])
def test_the_cache_is_filled_on_the_gpu_in_half_precision(models, tmp_path, kind):
    encoder = (open_encoder if kind == "clip" else Backbone)(str(getattr(models, kind)))
    examples, devices = read_dataset(write_photos(tmp_path / "photos", count=100), []).examples, set()
    embedder = ImageEmbedder(encoder, tmp_path, lambda progress: devices.add(progress.device))
    assert len(embedder.fill(examples).encoded) == 600
    assert [device.partition(" x ")[0] for device in devices] == [torch.cuda.get_device_name(best_device())]
    assert {np.load(path).dtype.name for path in tmp_path.glob(f"{encoder.key}/*.npy") if "keys" not in path.name} == {
        "float16"
    }
    cpu = ReferenceRunner(encoder.load(), torch.device("cpu"))
    expected = cpu.embed_pixels(np.stack([cpu.preprocessing.resize(decode(example.path)) for example in examples]))
    assert least_cosine(embedder(examples), expected) > 0.999


@pytest.mark.parametrize("compiled", [False, True])
def test_a_full_size_siglip_tower_keeps_its_embeddings_with_every_shortcut(compiled, caplog):
    tower = _SiglipImageTower(transformers.SiglipVisionModel(transformers.SiglipVisionConfig()))
    towers = Towers(
        tower, Preprocessing(size=224, mode="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3)
    )
    devices = [torch.device("cuda", card.index) for card in gpu_trials().usable()]
    runner = TorchRunner(towers, devices, fast=True, compiled=compiled)
    for _ in devices:
        assert_like_the_plain_way(runner.embed_files(mixed_files()), ReferenceRunner(towers, torch.device("cpu")))
    found = runner.embed_patches(mixed_files())[:-2]
    exact = TorchRunner(towers, [torch.device("cpu")], fast=False).embed_patches(mixed_files())[:-2]
    assert least_cosine(np.concatenate(found), np.concatenate(exact)) > 0.95
    assert [record.message for record in caplog.records if record.name.startswith("ccbm")] == []


def test_activations_on_the_gpu_are_exact():
    random = np.random.default_rng(0)
    images, texts = random.normal(size=(20000, 768)).astype("f"), unit_length(random.normal(size=(50, 768)))
    np.testing.assert_allclose(compute_activations(images, texts), unit_length(images) @ texts.T, atol=1e-5)
