"""Choose how this machine turns image files into embeddings."""

import logging
import os
from collections.abc import Sequence
from ctypes import CDLL
from typing import Protocol

from ccbm.core.arrays import Floats
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders import Encoder
from ccbm.embedding.runners.onnx_runner import OnnxRunner, traced_full_tower, traced_tower
from ccbm.errors import UntraceableError

log = logging.getLogger(__name__)

# Compiling takes about 25 seconds, and saves a large GPU about 50 microseconds an image.
_WORTH_COMPILING = 500_000


class ImageRunner(Protocol):
    """`lanes` calls at a time, of `batch_size` files each, keep it busy."""

    batch_size: int
    lanes: int
    device_name: str
    preprocessing: Preprocessing

    def embed_files(self, files: Sequence[bytes]) -> list[Floats | str]:
        """Each file's embedding, or its problem."""

    def embed_patches(self, files: Sequence[bytes]) -> list[Floats | str]:
        """Each file's embedding above those of its P patches, (1 + P) x D, or its problem. Needs a `PatchTower`."""


def gpu_count() -> int:
    """As torch sees them. Without a driver there is no need to ask it, which takes seconds."""
    try:
        CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        if not os.path.exists("/dev/kfd"):  # noqa: PTH110 - AMD's driver, which torch also calls CUDA
            return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def fastest_runner(encoder: Encoder, images: int = 0) -> ImageRunner:
    """For a job of so many `images`."""
    gpus = gpu_count()
    if not gpus:
        try:
            return OnnxRunner(traced_full_tower(encoder) if encoder.has_patches else traced_tower(encoder))
        except UntraceableError:
            log.info("%s does not fit an ONNX file, so it runs in torch.", encoder.name)
    import torch

    from ccbm.embedding.runners.torch_runner import TorchRunner

    devices = [torch.device("cuda", index) for index in range(gpus)] or [torch.device("cpu")]
    return TorchRunner(encoder.runner.towers, devices, bool(gpus), bool(gpus) and images >= gpus * _WORTH_COMPILING)
