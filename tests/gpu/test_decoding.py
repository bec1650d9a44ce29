"""The real decoders on real streams."""

import numpy as np
import pytest
import torch

from ccbm.core.parallel import map_in_threads
from ccbm.data.images import pixels_or_problem
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders.towers import Towers, best_device
from ccbm.embedding.runners import device_decoding
from ccbm.embedding.runners.device_decoding import open_stream
from ccbm.embedding.runners.torch_runner import TorchRunner
from tests.support.embedding import picture, turned
from tests.support.gpus import NEEDS_A_GPU
from tests.support.photos import encoded

pytestmark = NEEDS_A_GPU

SQUASH = Preprocessing(size=64, mode="squash", interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3)
BUSY_CYCLES = 50_000_000  # Tens of milliseconds, in which a decoder that does not wait is done.


@pytest.fixture(params=device_decoding.DECODERS)
def decoder(request, monkeypatch):
    """Make that library the only one."""
    pytest.importorskip(request.param)
    monkeypatch.setattr(device_decoding, "DECODERS", {request.param: device_decoding.DECODERS[request.param]})
    chosen = device_decoding.choose_decoder(open_stream(best_device()))
    assert chosen, f"{request.param} is installed, but cannot decode on this GPU"
    return chosen


def pixel_runner():
    """A runner whose embedding of an image is its pixels, from 0 to 1."""
    return TorchRunner(Towers(torch.nn.Flatten(), SQUASH), [best_device()], fast=True)


def test_decoding_overwrites_no_memory_that_queued_work_will_read(decoder):
    """A tensor of the image's size is freed while its sum still waits on the stream, so the image gets its memory."""
    data, stream, reused = (
        encoded(picture(np.random.default_rng(0), (1920, 1080)), "JPEG"),
        open_stream(best_device()),
        0,
    )
    with stream.current():
        for _ in range(50):
            earlier = torch.full((3, 1080, 1920), 7, dtype=torch.uint8, device=stream.device)
            torch.cuda._sleep(BUSY_CYCLES)
            total, address = earlier.sum(), earlier.data_ptr()
            del earlier
            (image,) = decoder.decode([bytearray(data)], stream)
            reused += image.data_ptr() == address
            assert total.item() == 7 * image.numel()
            del image
    assert reused, "no image got the freed memory, so this showed nothing"


def test_busy_lanes_give_pillows_pixels_for_every_photo(decoder, monkeypatch, caplog):
    """Small calls and slow resizing leave work on the stream whenever the next call begins."""
    random, interpolate = np.random.default_rng(0), torch.nn.functional.interpolate

    def resize_late(*arguments, **options):
        torch.cuda._sleep(BUSY_CYCLES // 10)
        return interpolate(*arguments, **options)

    monkeypatch.setattr("ccbm.embedding.runners.device_decoding._MOST_DECODED_BYTES", 4 * 3 * 1600 * 1200)
    monkeypatch.setattr(torch.nn.functional, "interpolate", resize_late)
    files = [encoded(picture(random, (1600, 1200)), "JPEG", exif=turned(1 + index // 8)) for index in range(64)]
    expected = np.stack([pixels_or_problem(data, SQUASH).transpose(2, 0, 1).ravel() for data in files])
    runner = pixel_runner()
    for found in map_in_threads(runner.embed_files, [files] * 9, runner.lanes):
        np.testing.assert_allclose(255 * np.stack(found).astype(float), expected, atol=6)
    assert not caplog.text


def test_memory_stops_growing_once_each_lane_has_had_a_batch(decoder):
    runner, files = pixel_runner(), [encoded(picture(np.random.default_rng(0), (4032, 3024)), "JPEG")] * 16
    reserved = []
    for _ in range(12 * runner.lanes):
        runner.embed_files(files)
        reserved.append(torch.cuda.memory_reserved(best_device()))
    assert reserved[-1] <= 1.1 * reserved[2 * runner.lanes]
