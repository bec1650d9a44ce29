"""An image tower in torch, on every GPU. Each shortcut is checked against the plain way, and dropped if it strays."""

import logging
import queue
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import torch

from ccbm.core.arrays import Floats, unit_length
from ccbm.core.threads import core_count, map_in_threads
from ccbm.data.images import pixels_or_problem
from ccbm.embedding.encoders.towers import PatchTower, Towers, describe_device
from ccbm.embedding.runners.jpeg_decoding import decode_plain
from ccbm.errors import CcbmError

log = logging.getLogger(__name__)

LEAST_COSINE = 0.999
_LANES = 3  # For each device, so that one batch is decoded while another is in the model.
_CHECKED_AT_FIRST = 16

_Forward = Callable[[torch.Tensor], torch.Tensor]


def _agree(first: Floats, second: Floats) -> bool:
    """Compare the embeddings of N images, and not those of any patches that come with them."""
    first, second = (vectors[:, 0] if vectors.ndim == 3 else vectors for vectors in (first, second))
    return bool(((unit_length(first) * unit_length(second)).sum(axis=1) >= LEAST_COSINE).all())


class _Replica:
    """The tower on one device. One thread uses it at a time."""

    def __init__(self, towers: Towers, device: torch.device, half: bool, compiled: bool, most: int) -> None:
        self._source, self._device, self._most = towers.image, device, most
        self._mean, self._std = (
            255 * torch.tensor(values, device=device).view(3, 1, 1)
            for values in (towers.preprocessing.mean, towers.preprocessing.std)
        )
        self._untried = [way for way, wanted in (("half precision", half), ("compiling", compiled)) if wanted]
        self._load(torch.float32)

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
        if self._untried:
            self._try_shortcuts(pixels[:_CHECKED_AT_FIRST])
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
                sound = _agree(self._run(self._forward, pixels), exact)
            except Exception:  # Compiling needs tools that a machine may lack, and fails in many ways.
                sound = False
            if not sound:
                log.warning("Going on without %s, which failed its check on %s.", way, describe_device(self._device))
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
                    raise CcbmError(
                        f"{describe_device(self._device)} has no memory left for even one image. Free some, or set "
                        "CUDA_VISIBLE_DEVICES to other GPUs, or to an empty value for the CPU."
                    ) from error
                self._most = len(part) // 2
                log.info("Out of memory on %s. Going on in batches of %d.", describe_device(self._device), self._most)
        return np.concatenate(parts)


_EmbedOnReplica = Callable[[_Replica, torch.Tensor], Floats]


class TorchRunner:
    """With `fast`, JPEGs are decoded on the first device and the tower runs in half precision."""

    def __init__(self, towers: Towers, devices: Sequence[torch.device], fast: bool, compiled: bool = False) -> None:
        self.batch_size = 256 if fast else 8
        self.lanes = _LANES * len(devices) if fast else len(devices)
        self.device_name = describe_device(devices[0]) + (f" x {len(devices)}" if len(devices) > 1 else "")
        self.preprocessing, self._device, self._decodes = towers.preprocessing, devices[0], fast
        self._to_check = _CHECKED_AT_FIRST
        self._idle: queue.SimpleQueue[_Replica] = queue.SimpleQueue()
        for device in devices:
            self._idle.put(_Replica(towers, device, fast, compiled, self.batch_size))

    def embed_files(self, files: Sequence[bytes]) -> list[Floats | str]:
        return self._embed(_Replica.embed, files)

    def embed_patches(self, files: Sequence[bytes]) -> list[Floats | str]:
        return self._embed(_Replica.embed_patches, files)

    @torch.no_grad()
    def _embed(self, embed: _EmbedOnReplica, files: Sequence[bytes]) -> list[Floats | str]:
        """A few of the files that the device decodes go through Pillow too, as a check."""
        taken, batches = self._decoded(files) if self._decodes else ([], [])
        checked = taken[:: -(-len(taken) // self._to_check)] if taken else []
        slow = sorted(set(range(len(files))).difference(taken).union(checked))
        decoded = map_in_threads(
            lambda index: pixels_or_problem(files[index], self.preprocessing), slow, min(core_count(), 8)
        )
        found: dict[int, Floats | str] = {}
        usable = {}
        for index, pixels in zip(slow, decoded, strict=True):
            if isinstance(pixels, str):
                found[index] = pixels
            else:
                usable[index] = pixels
        if usable:
            batches.append(torch.from_numpy(np.stack(list(usable.values()))).permute(0, 3, 1, 2).to(self._device))
        vectors = self._embedded(embed, torch.cat(batches)) if batches else np.empty((0, 0))
        quick, plain = dict(zip(taken, vectors, strict=False)), dict(zip(usable, vectors[len(taken) :], strict=True))
        if not all(index in plain and _agree(quick[index][None], plain[index][None]) for index in checked):
            log.warning("Going on without decoding on %s, which failed its check.", describe_device(self._device))
            self._decodes = False
            return self._embed(embed, files)
        self._to_check = 1 if checked else self._to_check
        found |= plain | quick
        return [found[index] for index in range(len(files))]

    def _decoded(self, files: Sequence[bytes]) -> tuple[list[int], list[torch.Tensor]]:
        """On a stream of its own, so as not to wait for the model."""
        stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None  # type: ignore[no-untyped-call]
        with torch.cuda.stream(stream) if stream else nullcontext():
            found = decode_plain(files, self.preprocessing, self._device)
        if stream:
            stream.synchronize()
        return found

    def _embedded(self, embed: _EmbedOnReplica, pixels: torch.Tensor) -> Floats:
        replica = self._idle.get()
        try:
            return embed(replica, pixels)
        finally:
            self._idle.put(replica)
