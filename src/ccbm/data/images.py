"""The one image decoder: training, prediction and reports all see a file alike."""

import io
import os
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from ccbm.core import limits
from ccbm.core.arrays import Pixels
from ccbm.core.files import PathLike, read_bytes
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError, ImageError

ImageSource = PathLike | bytes | Image.Image | Pixels

# Pillow opens more, but some of the rest run outside programs (EPS) or are not pictures (HDF5).
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = limits.PIXELS.most


def read_image_bytes(path: PathLike) -> bytes:
    try:
        return read_bytes(Path(path), limits.IMAGE_FILE)
    except CcbmError as error:
        raise ImageError(f"is past the limit of {limits.IMAGE_FILE}") from error
    except OSError as error:
        raise ImageError(f"cannot be read ({error.strerror})") from error


@cache
def _available_formats() -> list[str]:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return [name for name in FORMATS if name in Image.OPEN]


def open_image(data: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Parse the header, without decoding any pixel."""
    if not data:
        raise ImageError("the file is empty")
    formats = _available_formats()
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a known format ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"has more than {min(max_pixels, MAX_PIXELS):,} pixels") from error
    except Exception as error:  # Pillow's plug-ins raise many types on a damaged header.
        raise ImageError(f"damaged image ({error})") from error
    return _check_pixel_count(image, max_pixels)


def _check_pixel_count(image: Image.Image, max_pixels: int) -> Image.Image:
    if image.width * image.height > (limit := min(max_pixels, MAX_PIXELS)):
        raise ImageError(f"has more than {limit:,} pixels ({image.width} x {image.height})")
    return image


def decode(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Decode to an upright 8-bit sRGB image, with transparency laid on white. Of several frames, take the first."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise ImageError(f"an image array must be H x W x 3 uint8, not {source.shape} {source.dtype}")
        return _check_pixel_count(Image.fromarray(source), max_pixels)
    if isinstance(source, str | os.PathLike):
        source = read_image_bytes(source)
    image = open_image(source, max_pixels) if isinstance(source, bytes) else _check_pixel_count(source, max_pixels)
    try:
        return _convert_to_rgb(ImageOps.exif_transpose(image))
    except Exception as error:  # As in `open_image`.
        raise ImageError(f"damaged image ({str(error).strip()})") from error


def pixels_or_problem(source: ImageSource, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS) -> Pixels | str:
    """The image as a model takes it, or why it cannot be used."""
    try:
        return preprocessing.resize(decode(source, max_pixels))
    except ImageError as error:
        return str(error)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _scale_to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := srgb_transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


def _scale_to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale a deep grey image to 8 bits, where `convert` would clip everything above 255 to white.

    Floats and 32 bits state no range, so their values tell.
    """
    values = np.nan_to_num(np.asarray(image))
    white = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255
    if image.mode == "F" and values.max() <= 1:
        white = 1
    grey = Image.fromarray(np.rint(values.clip(0, white) * np.float32(255 / white)).astype(np.uint8))
    if isinstance(transparent_value := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != transparent_value).convert("L"))
    return grey


@lru_cache(maxsize=8)
def srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from a colour profile to sRGB, or None if the profile is sRGB already.

    One that cannot be used is ignored, as viewers do.
    """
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
