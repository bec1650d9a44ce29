"""The one image decoder: training, prediction and reports all see a file alike."""

import io
import os
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from ccbm.arrays import Floats, Pixels
from ccbm.errors import ImageError
from ccbm.files import PathLike

ImageSource = PathLike | bytes | Image.Image | Pixels

# Pillow opens more, but some of the rest run outside programs (EPS) or are not pictures (HDF5).
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = 80_000_000
_LONGEST_SHAPE = 64  # Of a longer strip, the resized whole could fill the memory.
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
        if self.mode == "crop" and max(image.size) > (longest := _LONGEST_SHAPE * min(image.size)):
            left, top = (max(side - longest, 0) // 2 for side in image.size)
            image = image.crop((left, top, image.width - left, image.height - top))
        width, height, left, top = self.placement(*image.size)
        resized = image.resize((width, height), _FILTERS[self.interpolation])
        return np.asarray(resized.crop((left, top, left + self.size, top + self.size)))

    def normalise(self, pixels: Pixels) -> Floats:
        """N x S x S x 3 to a tower's N x 3 x S x S."""
        mean, std = (255 * np.array(values, np.float32).reshape(3, 1, 1) for values in (self.mean, self.std))
        return np.ascontiguousarray((pixels.transpose(0, 3, 1, 2) - mean) / std)

    def placement(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The width and height that an image is resized to, and the left and top of the square that is kept."""
        if self.mode == "squash":
            return self.size, self.size, 0, 0
        width, height = (side * self.size // min(width, height) for side in (width, height))
        return width, height, (width - self.size) // 2, (height - self.size) // 2


def read_image_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ImageError(f"cannot be read ({error.strerror})") from error


@cache
def _formats() -> list[str]:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return [name for name in FORMATS if name in Image.OPEN]


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Parse the header, without decoding any pixel."""
    if not data:
        raise ImageError("the file is empty")
    formats = _formats()
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"has more than {min(max_pixels, MAX_PIXELS):,} pixels") from error
    except Exception as error:  # Pillow's plug-ins raise many types on a damaged header.
        raise ImageError(f"damaged image ({error})") from error
    return _small_enough(image, max_pixels)


def _small_enough(image: Image.Image, max_pixels: int) -> Image.Image:
    if image.width * image.height > (most := min(max_pixels, MAX_PIXELS)):
        raise ImageError(f"has more than {most:,} pixels ({image.width} x {image.height})")
    return image


def decode(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """An upright 8-bit sRGB image, with transparency laid on white. Of several frames, the first."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise ImageError(f"an image array must be H x W x 3 uint8, not {source.shape} {source.dtype}")
        return _small_enough(Image.fromarray(source), max_pixels)
    if isinstance(source, str | os.PathLike):
        source = read_image_bytes(source)
    image = open_image(source, max_pixels) if isinstance(source, bytes) else _small_enough(source, max_pixels)
    try:
        return _as_rgb(ImageOps.exif_transpose(image))
    except Exception as error:  # As in `open_image`.
        raise ImageError(f"damaged image ({str(error).strip()})") from error


def pixels_or_problem(source: ImageSource, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS) -> Pixels | str:
    """The image as a model takes it, or why it cannot be used."""
    try:
        return preprocessing.resize(decode(source, max_pixels))
    except ImageError as error:
        return str(error)


def _as_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _eight_bits(image: Image.Image) -> Image.Image:
    """`convert` would clip everything above 255 to white. Floats and 32 bits state no range, so their values tell."""
    values = np.nan_to_num(np.asarray(image))
    white = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255
    if image.mode == "F" and values.max() <= 1:
        white = 1
    grey = Image.fromarray(np.rint(values.clip(0, white) * np.float32(255 / white)).astype(np.uint8))
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != clear).convert("L"))
    return grey


@lru_cache(maxsize=8)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a colour profile that is sRGB already. One that cannot be used is ignored, as viewers do."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in (source.profile.profile_description or "").lower():
            return None
        target = ImageCms.createProfile("sRGB")
        # Its cache of one pixel is not safe between threads.
        transform: ImageCms.ImageCmsTransform = ImageCms.buildTransform(
            source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
    return transform
