"""Decode and resize plain JPEGs on a torch device. Every other file is left to the one decoder in `data`."""

from collections.abc import Sequence

import torch
from torch.nn import functional
from torchvision import io

from ccbm.data.images import MAX_PIXELS, open_image, srgb_transform
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import ImageError

_PIXELS_AT_ONCE = 2**26  # As floats, 800 MB.
_LONGEST_SHAPE = 8
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_METADATA = (0xE1, 0xE2, 0xEE)  # EXIF and XMP, a colour profile, Adobe's colour space.
_ORIENTATION = 0x0112


def plain_size(data: bytes) -> tuple[int, int] | None:
    """The width and height of a whole, upright, 8-bit sRGB JPEG, or None for any other file.

    Pillow's parser is asked only where there is metadata, since it takes as long as a GPU needs for the whole image.
    """
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    at, described = 2, False
    while at + 10 < len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker in _HUFFMAN_FRAMES:
            if (data[at + 4], data[at + 9]) != (8, 3) or (described and not _shown_as_stored(data)):
                return None
            return int.from_bytes(data[at + 7 : at + 9]), int.from_bytes(data[at + 5 : at + 7])
        if not (marker >= 0xE0 or marker in (0xC4, 0xDB, 0xDD)):
            return None
        described = described or marker in _METADATA
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return None


def _shown_as_stored(data: bytes) -> bool:
    try:
        image = open_image(data)
        upright = image.getexif().get(_ORIENTATION, 1) == 1
    except (ImageError, OSError, ValueError, SyntaxError):
        return False
    profile = image.info.get("icc_profile")
    return upright and image.info.get("adobe_transform", 1) == 1 and not (profile and srgb_transform(profile, "RGB"))


def decode_plain(
    files: Sequence[bytes], preprocessing: Preprocessing, device: torch.device
) -> tuple[list[int], list[torch.Tensor]]:
    """The positions of the files that it takes, and their pixels in that order, as uint8 batches of 3 x S x S.

    Small images are left out: enlarging them would show where decoders differ.
    """
    if not hasattr(io, "decode_jpeg"):  # torchvision has deprecated it.
        return [], []
    groups: list[list[int]] = []
    room = 0
    sizes = [(size, index) for index, size in enumerate(map(plain_size, files)) if size]
    for size, index in sorted(sizes):
        area = size[0] * size[1]
        if preprocessing.size <= min(size) and max(size) <= _LONGEST_SHAPE * min(size) and area <= MAX_PIXELS:
            if area > room:
                groups.append([])
                room = _PIXELS_AT_ONCE
            groups[-1].append(index)
            room -= area
    positions: list[int] = []
    batches: list[torch.Tensor] = []
    while groups:
        group = groups.pop()
        try:
            batches += _pixels([files[index] for index in group], preprocessing, device)
            positions += group
        except RuntimeError:  # A file that the decoder cannot take, or too little memory. Halving finds out.
            groups += [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []
    return positions, batches


def _pixels(files: list[bytes], preprocessing: Preprocessing, device: torch.device) -> list[torch.Tensor]:
    contents = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
    alike: list[list[torch.Tensor]] = []
    for image in io.decode_jpeg(contents, io.ImageReadMode.RGB, device=device):
        if not alike or alike[-1][0].shape != image.shape:
            alike.append([])
        alike[-1].append(image)
    return [_resized(torch.stack(images), preprocessing) for images in alike]


def _resized(images: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """As Pillow does: the width, rounding to 8 bits, then the height."""
    width, height, left, top = preprocessing.placement(images.shape[3], images.shape[2])
    pixels = images.float()
    for shape in ((images.shape[2], width), (height, width)):
        pixels = functional.interpolate(pixels, shape, mode=preprocessing.interpolation, antialias=True)
        pixels = pixels.round_().clamp_(0, 255)
    return pixels[:, :, top : top + preprocessing.size, left : left + preprocessing.size].to(torch.uint8)
