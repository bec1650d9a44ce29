"""A copy of an image tower on one device. Each shortcut is checked against the plain way, and dropped if it strays."""

import logging
import threading
from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch

from ccbm.core.arrays import Floats, unit_length
from ccbm.core.gpu_trials import first_line
from ccbm.core.stages import stage
from ccbm.embedding.encoders.towers import PatchTower, Towers, describe_device
from ccbm.errors import CcbmError

log = logging.getLogger(__name__)

LEAST_COSINE = 0.999
CHECKED_AT_FIRST = 16

_Forward = Callable[[torch.Tensor], torch.Tensor]


def agree(first: Floats, second: Floats) -> bool:
    """Compare the embeddings of N images, and not those of any patches that come with them."""
    first, second = (vectors[:, 0] if vectors.ndim == 3 else vectors for vectors in (first, second))
    return bool(((unit_length(first) * unit_length(second)).sum(axis=1) >= LEAST_COSINE).all())


class Replica:
    """The tower on one device. Threads take turns at it, on the device's default stream."""

    def __init__(self, towers: Towers, device: torch.device, half: bool, compiled: bool, most: int) -> None:
        self._source, self._device, self._most = towers.image, device, most
        self._turn = threading.Lock()
        self._untried = [way for way, wanted in (("half precision", half), ("compiling", compiled)) if wanted]
        try:
            self._mean, self._std = (
                255 * torch.tensor(values, device=device).view(3, 1, 1)
                for values in (towers.preprocessing.mean, towers.preprocessing.std)
            )
            self._load(torch.float32)
        except torch.OutOfMemoryError as error:
            raise self._no_memory("the model") from error

    def _no_memory(self, purpose: str) -> CcbmError:
        return CcbmError(
            f"{describe_device(self._device)} has no memory left for {purpose}. Free some, or set "
            "CUDA_VISIBLE_DEVICES to other GPUs, or to -1 for the CPU."
        )

    def _load(self, dtype: torch.dtype) -> None:
        self._module = deepcopy(self._source).eval().to(self._device, dtype)
        self._tower: _Forward = self._module
        self._dtype = dtype

    def embed(self, pixels: torch.Tensor) -> Floats:
        """uint8 N x 3 x S x S to N x D."""
        return self._run_checked(self._forward, pixels)

    def embed_patches(self, pixels: torch.Tensor) -> Floats:
        """uint8 N x 3 x S x S to N x (1 + P) x D. Few images need this, so it is never compiled."""
        return self._run_checked(self._forward_with_patches, pixels)

    def _forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._tower(pixels)

    def _forward_with_patches(self, pixels: torch.Tensor) -> torch.Tensor:
        assert isinstance(self._module, PatchTower)
        pooled, patches = self._module.forward_with_patches(pixels)
        return torch.cat([pooled[:, None], patches], dim=1)

    def _run_checked(self, forward: _Forward, pixels: torch.Tensor) -> Floats:
        with self._turn:
            if self._untried:
                self._try_shortcuts(pixels[:CHECKED_AT_FIRST])
            vectors = self._run(forward, pixels)
            if self._dtype != torch.float32 and not np.isfinite(vectors).all():
                log.warning("Half precision overflowed on %s. Going on in float32.", describe_device(self._device))
                self._load(torch.float32)
                vectors = self._run(forward, pixels)
        return vectors

    def _try_shortcuts(self, pixels: torch.Tensor) -> None:
        exact = self._run(self._forward, pixels)
        while self._untried:
            way, before = self._untried.pop(0), (self._module, self._tower, self._dtype)
            try:
                if way == "compiling":
                    self._tower = torch.compile(self._tower, dynamic=True)
                else:
                    self._load(torch.float16)
                with stage(f"Trying {way}"):
                    fault = "" if agree(self._run(self._forward, pixels), exact) else "other embeddings"
            except Exception as error:  # Compiling needs tools that a machine may lack, and fails in many ways.
                fault = first_line(error)
            if fault:
                device = describe_device(self._device)
                log.warning("Going on without %s, which failed its check on %s (%s).", way, device, fault)
                self._module, self._tower, self._dtype = before

    def _run(self, forward: _Forward, pixels: torch.Tensor) -> Floats:
        parts: list[Floats] = []
        while len(pixels):
            part = pixels[: self._most]
            try:
                normalised = (part.to(self._device) - self._mean) / self._std
                parts.append(forward(normalised.to(self._dtype)).cpu().numpy())
                pixels = pixels[len(part) :]
            except torch.OutOfMemoryError as error:
                if len(part) == 1:
                    raise self._no_memory("even one image") from error
                self._most = len(part) // 2
                log.info("Out of memory on %s. Going on in batches of %d.", describe_device(self._device), self._most)
        return np.concatenate(parts)
