"""Each library's trial passes on a sound machine, and its results there are the CPU's."""

import numpy as np
import pytest
import torch

from ccbm.core.arrays import unit_length
from ccbm.core.gpus import find_driver
from ccbm.embedding import torch_gpus
from ccbm.embedding.encoders import SentenceEncoder, open_encoder
from ccbm.embedding.encoders.towers import ReferenceRunner
from tests.support.gpus import NEEDS_A_GPU

pytestmark = NEEDS_A_GPU


@pytest.mark.skipif(bool(torch.version.hip), reason="needs NVIDIA's driver")
def test_the_driver_lists_torchs_cards_and_torch_runs_on_each():
    cards = find_driver().cards
    assert [card.name for card in cards] == list(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
    assert cards[0].capability == "{}.{}".format(*torch.cuda.get_device_capability(0))
    assert tuple(torch_gpus.gpu_trials().usable()) == cards, torch_gpus.gpu_trials().obstacles


def test_phrases_are_embedded_on_the_gpu_as_on_the_cpu(models):
    encoder, phrases = open_encoder(str(models.clip)), ["red", "a long green leaf"]
    expected = ReferenceRunner(encoder.load(), torch.device("cpu")).embed_texts(phrases)
    np.testing.assert_allclose(unit_length(encoder.embed_texts(phrases)), unit_length(expected), atol=1e-4)
    assert encoder.device_name != "cpu"
    assert SentenceEncoder(str(models.sentences)).device_name.startswith("cuda")


def test_onnxruntime_resizes_a_photo_on_the_gpu_as_on_the_cpu():
    onnxruntime = pytest.importorskip("onnxruntime")
    from ccbm.onnx_io.session import CUDA, TRIAL_MODEL, gpu_trials, open_session

    if CUDA not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    on_gpu, on_cpu = (open_session(TRIAL_MODEL, gpu=gpu) for gpu in (True, False))
    for size in ((48, 48), (30, 20), (1080, 1920)):
        images = {"image": np.random.default_rng(0).integers(256, size=(2, *size, 3), dtype=np.uint8)}
        np.testing.assert_allclose(on_gpu.run(None, images)[0], on_cpu.run(None, images)[0], atol=2.5)
    assert on_gpu.get_providers()[0] == CUDA, gpu_trials().obstacles


def test_faiss_finds_every_pair_on_the_gpu(caplog):
    if not hasattr(pytest.importorskip("faiss"), "StandardGpuResources"):
        pytest.skip("needs faiss-gpu")
    from ccbm.conceptbank.dedup import close_pairs, gpu_trials, search_by_product

    assert gpu_trials().first_usable(), gpu_trials().obstacles
    vectors = np.random.default_rng(0).choice(np.float32([-0.25, 0.25]), (3000, 16))  # Their products are exact.
    found, expected = close_pairs(vectors, 0.45), search_by_product(vectors, vectors, 0.45)
    assert sorted(zip(*found, strict=True)) == sorted(zip(*expected, strict=True))
    assert not caplog.text
