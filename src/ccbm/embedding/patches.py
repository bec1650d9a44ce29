"""The patches of a few photos a class, by which concepts are checked part by part."""

from collections import defaultdict
from collections.abc import Iterable
from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ccbm.core.arrays import TINY, Floats, Pixels, unit_length
from ccbm.data.examples import Example
from ccbm.data.originals import is_embedding

PHOTOS_PER_CLASS = 12
PATCH_SHARD_ROWS = 256  # A row holds all patches of a photo, so it is hundreds of times as long as an embedding.
_CELLS = 4  # A patch keeps this many pixels a side.
_COLOUR_BYTES = 3 * _CELLS**2


class Patches(NamedTuple):
    """N photos as square grids of P patches, row by row: N x P x E unit `embeddings`, and N x P x 16 x 3 `pixels`."""

    embeddings: Floats
    pixels: Pixels


def choose_patch_photos(training: Iterable[Example], classes: list[str]) -> list[list[Example]]:
    """Choose each class's photos whose patches are kept. The choice depends on their content alone.

    It takes the last digests, because the first are held out for validation.
    """
    photos: dict[str, dict[str, Example]] = defaultdict(dict)
    for example in training:
        if not example.problem and not is_embedding(example):
            photos[example.label][example.key] = example
    return [[photos[name][key] for key in sorted(photos[name])[-PHOTOS_PER_CLASS:]] for name in classes]


def pack_patches(embeddings: Floats, pixels: Pixels) -> NDArray[np.int8]:
    """Turn a photo's P x E patch embeddings, and the square of pixels that the encoder saw, into one row of bytes.

    Each patch takes E bytes for its embedding's direction, and `_COLOUR_BYTES` for its coarse pixels.
    """
    values = embeddings.astype(np.float32)
    side = isqrt(len(embeddings))
    directions = np.rint(127 * values / np.maximum(np.abs(values).max(axis=1, keepdims=True), TINY))
    coarse = np.asarray(Image.fromarray(pixels).resize((side * _CELLS,) * 2, Image.Resampling.BOX))
    colours = coarse.reshape(side, _CELLS, side, _CELLS, 3).swapaxes(1, 2).reshape(len(values), -1)
    row: NDArray[np.int8] = np.hstack([directions, colours - 128.0]).astype(np.int8).ravel()
    return row


def unpack_patches(rows: Floats, width: int) -> Patches:
    """Read N rows of `pack_patches`, whose embeddings have E = `width` numbers."""
    patches = rows.reshape(len(rows), -1, width + _COLOUR_BYTES)
    pixels = (patches[..., width:] + 128).astype(np.uint8)
    return Patches(unit_length(patches[..., :width]), pixels.reshape(*pixels.shape[:2], -1, 3))
