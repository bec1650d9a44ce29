"""The one image decoder: training, prediction and reports all see a file alike."""

import io
import os
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from ccbm.core import limits
from ccbm.core.arrays import Pixels
from ccbm.core.files import PathLike, read_bytes
from ccbm.data.deep_pixels import is_deep_colour, is_deep_grey, scale_colour, scale_grey
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import CcbmError, ImageError

ImageSource = PathLike | bytes | Image.Image | Pixels

# Pillow opens more, but some of the rest run outside programs (EPS) or are not pictures (HDF5).
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = limits.PIXELS.most
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAY_HOLD_ORIENTATION = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")


def read_image_bytes(path: PathLike) -> bytes:
    try:
        return read_bytes(Path(path), limits.IMAGE_FILE)
    except CcbmError as error:
        raise ImageError(f"is past the limit of {limits.IMAGE_FILE}") from error
    except OSError as error:
        raise ImageError(f"cannot be read ({error.strerror})") from error


@cache
def _available_formats() -> list[str]:
    import pi_heif

    Image.init()
    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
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
        if isinstance(source, bytes) and is_deep_colour(image):
            image = scale_colour(image, partial(open_image, source, max_pixels))
        return _convert_to_rgb(_turn_upright(image))
    except Exception as error:  # As in `open_image`.
        raise ImageError(f"damaged image ({str(error).strip()})") from error


def pixels_or_problem(source: ImageSource, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS) -> Pixels | str:
    """The image as a model takes it, or why it cannot be used."""
    try:
        return preprocessing.resize(decode(source, max_pixels))
    except ImageError as error:
        return str(error)


def _turn_upright(image: Image.Image) -> Image.Image:
    """Return a copy, turned as its EXIF data says. Pillow's own way writes all tags back, and fails at an odd one."""
    image.load()  # A TIFF turns itself as it loads.
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photo whose EXIF data is damaged as it is stored.
        turn = None
    upright = image.copy() if turn is None else image.transpose(turn)
    for key in _MAY_HOLD_ORIENTATION:
        upright.info.pop(key, None)
    return upright


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if is_deep_grey(image):
        image = scale_grey(image)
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
