"""Images of more than 8 bits a channel, scaled to look as their 8-bit twins do.

A file's 16 bits often hold a sensor's 10 or 12, and floats state no range. So the values tell where white is.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_OVERSHOOT = 1.25  # Resampling and sharpening leave floats somewhat outside their range.
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def scale_grey(image: Image.Image) -> Image.Image:
    """Scale a deep grey image to 8 bits, where `convert` would clip everything above 255 to white."""
    values = np.asarray(image)
    grey = Image.fromarray(_to_eight_bits(values))
    if isinstance(transparent_value := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != transparent_value).convert("L"))
    return grey


def is_deep_colour(image: Any) -> bool:
    """Whether a file that is not loaded yet has 16 bits a colour, of which Pillow will keep the upper 8."""
    return bool(image.tile) and all(_DEEP_COLOUR.fullmatch(_raw_mode(tile)) for tile in image.tile)


def scale_colour(upper: Image.Image, open_again: Callable[[], Any]) -> Image.Image:
    """Rescale an image of 16 bits a colour if it uses 14 or fewer.

    Told the opposite byte order, Pillow reads the lower bytes in place of the upper.
    """
    pixels = np.array(upper)
    if pixels[..., :3].max() >= 2**6:
        return upper
    lower = open_again()
    lower.tile = list(map(_swap_byte_order, lower.tile))
    pixels[..., :3] = _to_eight_bits(pixels[..., :3].astype(np.uint16) << 8 | np.asarray(lower)[..., :3])
    scaled = Image.fromarray(pixels)
    scaled.info = upper.info
    return scaled


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swap_byte_order(tile: Any) -> Any:
    mode = _raw_mode(tile)[:-1] + _OTHER_BYTE_ORDER[_raw_mode(tile)[-1]]
    return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)


def _to_eight_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    black, white = _find_range(values)
    scaled = np.nan_to_num(values, nan=black).clip(black, white) / np.float64(white - black)
    scaled -= black / (white - black)
    eight_bits: NDArray[np.uint8] = np.rint(255 * scaled).astype(np.uint8)
    return eight_bits


def _find_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return the values of black and of white: 0, and the largest number of the fewest bits that hold the image.

    The depths are 1 and the even ones. Signed data, such as a CT scan, runs from its least value to its greatest.
    """
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    least, greatest = float(finite.min(initial=0)), float(finite.max(initial=0))
    if least < (1 - _OVERSHOOT) * greatest:
        return least, greatest
    if not is_float and greatest < 2**16 and not (values % 257).any():  # 8 bits widened to 16, however dark.
        return 0, 2**16 - 1
    bits = max(int(np.ceil(greatest / _OVERSHOOT if is_float else greatest)).bit_length(), 1)
    return 0, 2 ** (bits + bits % 2 if bits > 1 else 1) - 1.0
