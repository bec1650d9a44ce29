"""A loaded model, and the one place that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import nn

from ccbm.arrays import Floats, Pixels
from ccbm.data.images import Preprocessing
from ccbm.errors import CcbmError


@dataclass(frozen=True)
class Towers:
    """What a back end loads, in float32 on the CPU.

    `image` maps normalised N x 3 x S x S pixels to N x D. `text` maps the N x L token ids that
    `tokenize` gives to N x D; a backbone has neither.
    """

    image: nn.Module
    preprocessing: Preprocessing
    text: nn.Module | None = None
    tokenize: Callable[[list[str]], torch.Tensor] | None = None


def known_interpolation(name: object, model: object) -> Literal["bicubic", "bilinear"]:
    """Take a filter by its name or by Pillow's number."""
    if name in ("bicubic", 3):
        return "bicubic"
    if name in ("bilinear", 2):
        return "bilinear"
    raise CcbmError(f"{model} resizes with the filter {name!r}; ccbm has bicubic and bilinear.")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Runner:
    """Runs towers on a device: images in half precision on a GPU, text always in float32.

    Text stays exact because its embeddings become the concept rows, and are shared between projects.
    """

    def __init__(self, towers: Towers, device: torch.device) -> None:
        self._towers = towers
        self._device = device
        on_gpu = device.type == "cuda"
        self._dtype = torch.float16 if on_gpu else torch.float32
        self.preprocessing = towers.preprocessing
        self.batch_size = 256 if on_gpu else 8
        self.device_name = torch.cuda.get_device_name(device) if on_gpu else "cpu"
        towers.image.eval().to(device, self._dtype)
        if towers.text is not None:
            towers.text.eval().to(device)
        self._mean = 255 * torch.tensor(self.preprocessing.mean, device=device).view(3, 1, 1)
        self._std = 255 * torch.tensor(self.preprocessing.std, device=device).view(3, 1, 1)

    @torch.inference_mode()
    def embed_pixels(self, pixels: Pixels) -> Floats:
        """N x S x S x 3 to N x D, not normalised."""
        batch = torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2)
        normalised = ((batch - self._mean) / self._std).to(self._dtype).contiguous()
        vectors: Floats = self._towers.image(normalised).cpu().numpy()
        if not np.isfinite(vectors).all():
            raise CcbmError(
                f"The model gave NaN or infinity in {self._dtype} on {self.device_name}. "
                "To run it in float32 on the CPU, set CUDA_VISIBLE_DEVICES to an empty value."
            )
        return vectors

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """N phrases to N x D, not normalised."""
        if self._towers.text is None or self._towers.tokenize is None:
            raise CcbmError("This model has no text tower, so it can be a backbone but not the encoder.")
        vectors: Floats = self._towers.text(self._towers.tokenize(list(texts)).to(self._device)).cpu().numpy()
        return vectors
