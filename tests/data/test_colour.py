import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from ccbm.data.colour import find_transform
from ccbm.data.images import decode, decoding_version, open_image
from tests.support.photos import encoded
from tests.support.profiles import DISPLAY_P3, icc_profile

# In Display P3, this is sRGB's pure red.
RED_IN_P3 = Image.new("RGB", (64, 64), (234, 51, 35))
ANDROID_NAMES = ["DCI-P3 D65 Gamut with sRGB Transfer", "sRGB EOTF with DCI-P3 Color Gamut"]


def assert_shows(data, colour, tolerance=3):
    assert np.abs(np.asarray(decode(data), int) - colour).max() <= tolerance, decode(data).getpixel((0, 0))
    assert np.array_equal(decode(decode(data)), decode(data))


def heic(image, primaries, transfer):
    pillow_heif.register_heif_opener()
    options = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}
    return encoded(image, "HEIF", color_primaries=primaries, transfer_characteristics=transfer, **options)


@pytest.mark.parametrize("name", ["Display P3", *ANDROID_NAMES])
def test_a_wide_gamut_is_converted_whatever_its_profile_is_called(name):
    data = encoded(RED_IN_P3, icc_profile=icc_profile(name, DISPLAY_P3))
    assert_shows(data, (255, 0, 0))
    assert decoding_version(data) == (name in ANDROID_NAMES)


@pytest.mark.parametrize("name", ["sRGB", "c2", "Display P3"])
def test_srgb_needs_no_transform_whatever_it_is_called(name):
    data = encoded(RED_IN_P3, icc_profile=icc_profile(name))
    assert (find_transform(open_image(data)), decoding_version(data)) == (None, 0)


def test_one_photo_under_two_profile_names(shared):
    for path in sorted((shared.parent / "inputs" / "wide-gamut").glob("*.jpg")) or pytest.skip("needs the inputs"):
        assert_shows(path.read_bytes(), (255, 224, 0))


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "shown"),
    [
        (1, 13, (234, 51, 35), (234, 51, 35)),
        (2, 2, (234, 51, 35), (234, 51, 35)),
        (1, 1, (234, 51, 35), (234, 51, 35)),
        (12, 13, (234, 51, 35), (255, 0, 0)),
        (9, 13, (207, 74, 34), (255, 0, 0)),
        (1, 8, (55, 55, 55), (128, 128, 128)),
        (9, 16, (97, 97, 97), (101, 101, 101)),  # 38% of either HDR signal is 26 nits, where white is 203.
        (9, 18, (97, 97, 97), (101, 101, 101)),
    ],
)
def test_a_heic_file_s_nclx_counts(primaries, transfer, stored, shown):
    data = heic(Image.new("RGB", (64, 64), stored), primaries, transfer)
    assert_shows(data, shown, tolerance=6 if primaries == 9 else 3)
    assert decoding_version(data) == (stored != shown)


def test_the_same_numbers_count_in_avif_and_png():
    avif = encoded(RED_IN_P3, "AVIF", quality=100, subsampling="4:4:4")
    assert_shows(avif, RED_IN_P3.getpixel((0, 0)))
    assert_shows(avif.replace(b"nclx\0\1", b"nclx\0\x0c"), (255, 0, 0), tolerance=8)
    png, chunk = encoded(RED_IN_P3), b"cICP\x0c\x0d\0\1"
    assert_shows(png[:33] + b"\0\0\0\4" + chunk + zlib.crc32(chunk).to_bytes(4) + png[33:], (255, 0, 0))


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_a_grey_profile_counts(mode):
    grey = Image.new("L", (8, 8), 55).convert(mode)
    assert_shows(encoded(grey, icc_profile=icc_profile("Linear", grey_gamma=1)), (128, 128, 128))


def test_a_profile_that_cannot_be_used_is_ignored():
    for profile in (b"nonsense", icc_profile("Linear", grey_gamma=1)):
        assert_shows(encoded(RED_IN_P3, icc_profile=profile), (234, 51, 35), tolerance=0)


def test_the_heif_library_has_its_out_of_bounds_write_mended():
    assert tuple(map(int, pillow_heif.libheif_version().split("."))) > (1, 23, 1)
