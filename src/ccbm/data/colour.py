"""Bring an image to 8-bit sRGB, from its colour profile and its depth.

A file's 16 bits often hold a sensor's 10 or 12, and floats state no range. So the values tell where white is.
"""

import io
import re
import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_Values = NDArray[np.float64]

_TEST_COLOURS = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
_ROUNDING = 0.5  # Of 255, on average. Profiles of sRGB differ by less, in how they round their curves.
# A file may give numbers from ITU-T H.273 in place of a profile. Pillow reads them neither in AVIF nor in PNG.
_CODES = re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", re.DOTALL)
_HEADER_BYTES = 2**16
_D65 = (0.3127, 0.3290)
_D50 = np.array([0.9642, 1, 0.8249])
_BT709 = (0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65
_SMPTE_C = (0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65
_P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
# The chromaticities of red, green, blue and white by their number. Any other, such as "unspecified", is sRGB's.
_PRIMARIES = {
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060), _D65),
    6: _SMPTE_C,
    7: _SMPTE_C,
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    11: (*_P3, (0.314, 0.351)),
    12: (*_P3, _D65),
}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_OVERSHOOT = 1.25  # Resampling and sharpening leave floats somewhat outside their range.
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def note_colour_codes(image: Image.Image, data: bytes) -> None:
    """Put the H.273 numbers of an AVIF or PNG file where the HEIF decoder puts them."""
    match = _CODES.search(data, 0, _HEADER_BYTES) if image.format in ("AVIF", "PNG") else None
    if match:
        primaries, transfer = (ord(code) for code in match.groups() if code)
        image.info["nclx_profile"] = {"color_primaries": primaries, "transfer_characteristics": transfer}


def find_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an image's colours to sRGB, or None if they need none."""
    profile = image.info.get("icc_profile")
    codes = image.info.get("nclx_profile")
    if codes and not profile:
        profile = _build_profile(codes["color_primaries"], codes["transfer_characteristics"])
    if not isinstance(profile, bytes):
        return None
    if image.mode == "CMYK":
        return _build_transform(profile, "CMYK")
    is_grey = profile[16:20] == b"GRAY" and Image.getmodebase(image.mode) == "L"
    return _build_transform(profile, "L" if is_grey else "RGB")


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Judge a profile by what it does, whatever its name. One that cannot be used is ignored, as viewers do."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        target = ImageCms.createProfile("sRGB")
        # Its cache of one pixel is not safe between threads.
        transform: ImageCms.ImageCmsTransform = ImageCms.buildTransform(
            source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
    colours = Image.fromarray(_TEST_COLOURS).convert(mode)
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).mean() > _ROUNDING else None


def _srgb_light(signal: _Values) -> _Values:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _pq_light(signal: _Values) -> _Values:
    power = signal ** (1 / 78.84375)
    nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return _roll_off(nits / 203)


def _hlg_light(signal: _Values) -> _Values:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _roll_off(1000 * scene**1.2 / 203)


def _roll_off(light: _Values) -> _Values:
    """Fit the highlights of HDR, where 1 is paper's white, under 1. The darker half stays as it is."""
    return np.where(light <= 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))


# From a signal to linear light, by the transfer's number. Viewers show the others, BT.709's among them, as sRGB.
_TRANSFERS: dict[int, Callable[[_Values], _Values]] = {
    4: lambda signal: signal**2.2,
    5: lambda signal: signal**2.8,
    8: lambda signal: signal,
    16: _pq_light,
    18: _hlg_light,
}


@lru_cache(maxsize=8)
def _build_profile(primaries: int, transfer: int) -> bytes:
    """Write H.273's numbers as an ICC profile of a matrix and a curve, so that one transform serves both."""
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in _PRIMARIES.get(primaries, _BT709)]).T
    colours = points[:, :3]
    white = points[:, 3]
    to_d50 = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _D50) / (_BRADFORD @ white)) @ _BRADFORD)
    red, green, blue = (to_d50 @ colours * np.linalg.solve(colours, white)).T
    light = _TRANSFERS.get(transfer, _srgb_light)(np.linspace(0, 1, 256))
    curve = struct.pack(">4s4xI", b"curv", len(light)) + np.rint(65535 * light).astype(">u2").tobytes()
    tags = {b"rTRC": curve, b"gTRC": curve, b"bTRC": curve}
    for name, point in {b"rXYZ": red, b"gXYZ": green, b"bXYZ": blue, b"wtpt": _D50}.items():
        tags[name] = struct.pack(">4s4x", b"XYZ ") + _fixed_point(point)
    table = struct.pack(">I", len(tags))
    offset = 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, offset, len(content))
        offset += len(content)
    header = struct.pack(">I4xI12s12x4s28x12s48x", offset, 0x02400000, b"mntrRGB XYZ ", b"acsp", _fixed_point(_D50))
    return header + table + b"".join(tags.values())


def _fixed_point(values: _Values) -> bytes:
    return np.rint(65536 * values).astype(">i4").tobytes()


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def scale_grey(image: Image.Image) -> Image.Image:
    """Scale a deep grey image to 8 bits, where `convert` would clip everything above 255 to white."""
    values = np.asarray(image)
    grey = Image.fromarray(_to_eight_bits(values))
    transparent_value = image.info.get("transparency")
    if isinstance(transparent_value, int):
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
    least = float(finite.min(initial=0))
    greatest = float(finite.max(initial=0))
    if least < (1 - _OVERSHOOT) * greatest:
        return least, greatest
    if not is_float and greatest < 2**16 and not (values % 257).any():  # 8 bits widened to 16, however dark.
        return 0, 2**16 - 1
    bits = max(int(np.ceil(greatest / _OVERSHOOT if is_float else greatest)).bit_length(), 1)
    return 0, 2 ** (bits + bits % 2 if bits > 1 else 1) - 1.0
