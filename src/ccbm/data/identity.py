"""Know a photo by its pixels, whatever tags its file has gained or lost."""

import hashlib
from dataclasses import replace

from PIL import Image

from ccbm.core.files import DIGEST_LENGTH, digest_bytes
from ccbm.data.examples import Example
from ccbm.data.images import decode_both_ways, decoding_version
from ccbm.errors import ImageError


def pixel_digests(data: bytes) -> tuple[str, ...]:
    """Return the digest of a file's picture as it is shown, then as it is stored if tags turn or recolour it."""
    return tuple(map(_digest_image, decode_both_ways(data)))


def _digest_image(image: Image.Image) -> str:
    hasher = hashlib.sha256(f"pixels {image.width} x {image.height}".encode())
    hasher.update(image.tobytes())
    return hasher.hexdigest()[:DIGEST_LENGTH]


def inspect_photo(example: Example, data: bytes) -> Example:
    """Return an example with the `pixels` and `decoding` of its file's content, or raise `ImageError`."""
    return replace(example, pixels=pixel_digests(data), decoding=decoding_version(data))


def is_photo_of(example: Example, data: bytes) -> bool:
    """Say whether the content of an example's file is still its photo.

    A copy that ccbm made has lost its metadata, and is named by the digest that it had before.
    """
    if example.key in (digest_bytes(data), example.path.stem):
        return True
    try:
        return bool(example.pixels) and pixel_digests(data)[0] == example.pixels[0]
    except ImageError:
        return False
