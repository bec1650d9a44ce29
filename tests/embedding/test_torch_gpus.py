"""Every place where torch picks a device, on a machine whose driver lists a card that torch cannot use."""

import pytest
import torch

from ccbm.embedding import torch_gpus
from ccbm.embedding.encoders import SentenceEncoder, open_encoder
from ccbm.embedding.encoders.towers import best_device
from ccbm.embedding.runners import fastest_runner, gpu_count, torch_runner
from tests.support.gpus import NO_KERNEL, ONE_CARD, TWO_CARDS


@pytest.fixture
def machine(monkeypatch):
    """Return a function that installs a driver. Only the card with the index 1 runs kernels."""
    ones = torch.ones

    def make_ones(*shape, device=None, **options):
        if not str(device).startswith("cuda"):
            return ones(*shape, device=device, **options)
        if device.index != 1:
            raise RuntimeError(NO_KERNEL)
        return ones(*shape, **options)

    monkeypatch.setattr(torch, "ones", make_ones)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    torch_gpus.gpu_trials.cache_clear()
    yield lambda driver: monkeypatch.setattr(torch_gpus, "find_driver", lambda: driver)
    torch_gpus.gpu_trials.cache_clear()


def test_all_work_goes_to_the_cpu_with_one_notice(machine, models, monkeypatch, caplog):
    machine(ONE_CARD)
    monkeypatch.setattr("sentence_transformers.base.model.get_device_name", lambda: "cuda")
    encoder, sentences = open_encoder(str(models.clip)), SentenceEncoder(str(models.sentences))
    assert (gpu_count(), best_device().type) == (0, "cpu")
    assert {fastest_runner(encoder).device_name, encoder.device_name, sentences.device_name} == {"cpu"}
    assert len(encoder.embed_texts(["red"])) == len(sentences.embed_texts(["red"])) == 1
    (notice,) = caplog.messages
    assert "does not support that card (compute capability 7.0)" in notice


def test_of_two_cards_the_one_that_works_is_used(machine, models, monkeypatch):
    machine(TWO_CARDS)
    encoder = open_encoder(str(models.clip))
    encoder.runner = type("Loaded", (), {"towers": None})
    monkeypatch.setattr(torch_runner, "TorchRunner", lambda towers, devices, fast, compiled: devices)
    assert gpu_count() == 1
    assert fastest_runner(encoder) == [best_device()] == [torch.device("cuda", 1)]


def test_a_cpu_build_beside_a_card_is_named(machine, monkeypatch, caplog):
    machine(ONE_CARD)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert gpu_count() == 0
    assert "this is its CPU build" in caplog.text
