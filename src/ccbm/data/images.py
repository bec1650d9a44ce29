"""The one image decoder: training, prediction and reports all see a file alike."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ccbm.arrays import Pixels
from ccbm.errors import ImageError
from ccbm.files import PathLike

ImageSource = PathLike | bytes | Image.Image | Pixels

# Pillow opens more, but some of the rest run outside programs (EPS) or are not pictures (HDF5).
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
MAX_PIXELS = 80_000_000
_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}


@dataclass(frozen=True)
class Preprocessing:
    """How a model wants its pixels: `size` x `size`, then `(x / 255 - mean) / std`.

    `squash` resizes the whole image. `crop` resizes the shorter side to `size` and keeps the centre.
    """

    size: int
    mode: Literal["squash", "crop"]
    interpolation: Literal["bicubic", "bilinear"]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def resize(self, image: Image.Image) -> Pixels:
        """`size` x `size` x 3."""
        width = height = self.size
        if self.mode == "crop":
            width, height = (side * self.size // min(image.size) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        resized = image.resize((width, height), _FILTERS[self.interpolation])
        return np.asarray(resized.crop((left, top, left + self.size, top + self.size)))


def read_image_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"cannot be read ({error.strerror})") from error


def open_image(data: bytes) -> Image.Image:
    """Parse the header, without decoding any pixel."""
    if not data:
        raise ImageError("the file is empty")
    try:
        Image.init()
        image = Image.open(io.BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"has more than {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's plug-ins raise many types on a damaged header.
        raise ImageError(f"damaged image ({error})") from error
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"has more than {MAX_PIXELS:,} pixels ({image.width} x {image.height})")
    return image


def decode(source: ImageSource) -> Image.Image:
    """An upright 8-bit RGB image, with transparency laid on white."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise ImageError(f"an image array must be H x W x 3 uint8, not {source.shape} {source.dtype}")
        return Image.fromarray(source)
    if isinstance(source, str | os.PathLike):
        source = read_image_bytes(source)
    image = open_image(source) if isinstance(source, bytes) else source
    try:
        return _as_rgb(ImageOps.exif_transpose(image))
    except Exception as error:  # As in `open_image`.
        raise ImageError(f"damaged image ({error})") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # `convert` would clip everything above 255 to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
