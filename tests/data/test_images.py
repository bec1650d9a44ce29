import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from ccbm.data import images
from ccbm.data.images import END_OF_JPEG, decode, pixels_or_problem, walk_jpeg_segments
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import ImageError
from tests.support.forms import FORMS, PICTURE
from tests.support.photos import encoded, photo


def test_exif_rotation_is_applied():
    upright, exif = photo("fern", 0), Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decode(encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)), upright)


@pytest.mark.parametrize("orientation", range(10))
def test_each_orientation_is_applied_as_pillow_does_and_only_once(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = encoded(photo("fern", 0), exif=exif)
    assert np.array_equal(decode(decode(data)), ImageOps.exif_transpose(images.open_image(data)))


def exif_with(tag, kind, count, value):
    """EXIF data that says to turn the photo, and has one more tag."""
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", tag, kind, count, value)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)


@pytest.mark.parametrize("tag", [(0x011A, 2, 3, b"72"), (0x0128, 9, 1, b"\xff" * 4)], ids=["text", "signed"])
def test_an_odd_exif_tag_does_no_harm(tag):
    odd, control = (encoded(PICTURE, "JPEG", exif=exif_with(*own)) for own in (tag, (0x0128, 3, 1, b"\2")))
    assert decode(odd).size == PICTURE.size[::-1]
    assert np.array_equal(decode(odd), decode(control))


def test_a_photo_with_unreadable_exif_data_is_shown_as_stored():
    assert np.array_equal(decode(encoded(PICTURE, exif=b"Exif\0\0nonsense")), PICTURE)


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def deepen(pixels, white, dtype):
    scaled = pixels * (white / 255)
    return (scaled if dtype == np.float32 else np.rint(scaled)).astype(dtype)


@pytest.mark.parametrize(
    ("white", "dtype", "kind"),
    [
        *((2**bits - 1, np.uint16, kind) for bits in (6, 8, 10, 12, 14, 16) for kind in ("PNG", "TIFF")),
        *((white, np.int32, "TIFF") for white in (255, 4095, 2**24 - 1)),
        *((white, np.float32, "TIFF") for white in (1, 1.02, 255, 256, 4095, 65535)),
    ],
)
def test_a_deep_image_looks_as_its_8_bit_twin_does(white, dtype, kind):
    twin = RAMP // 10 * 7  # It need not reach white.
    for pixels in (RAMP, twin):
        shown = decode(encoded(Image.fromarray(deepen(pixels, white, dtype)), kind))
        assert np.abs(np.asarray(shown, int)[..., 0] - pixels).max() <= 5


def test_dark_signed_and_missing_values():
    def shown(values):
        return np.asarray(decode(encoded(Image.fromarray(values), "TIFF")))[..., 0]

    assert np.array_equal(shown((RAMP // 8).astype(np.uint16) * 257), RAMP // 8)
    assert np.array_equal(shown(deepen(RAMP, 2, np.float32) - 1), RAMP)
    assert shown(np.array([[np.nan, -np.inf, 0.2, np.inf]], np.float32)).tolist() == [[0, 0, 51, 255]]


def deep_colour_png(pixels):
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def deep_colour_tiff(pixels, compression):
    data = pixels.astype("<u2").tobytes()
    data = zlib.compress(data) if compression == 8 else data
    tags = {256: pixels.shape[1], 257: len(pixels), 258: 16, 259: compression, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_deep_colour_image_looks_as_its_8_bit_twin_does(bits):
    twin = np.stack([RAMP, RAMP.T, 255 - RAMP], axis=2)
    deep = deepen(twin, 2**bits - 1, np.uint16)
    for data in (deep_colour_png(deep), deep_colour_tiff(deep, 1), deep_colour_tiff(deep, 8)):
        assert np.array_equal(decode(data), twin)


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255)),
        (Image.new("L", (4, 4), 77), (77, 77, 77)),
        (Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), (128, 128, 128)),
    ],
)
def test_other_modes_become_rgb(image, pixel):
    assert decode(encoded(image)).getpixel((0, 0)) == pixel


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"", "empty"),
        (b"words", "not an image"),
        (encoded(photo("sun", 0), "JPEG")[:-200], "damaged"),
        ("no/such/file.jpg", "cannot be read"),
        (np.zeros((4, 4, 3)), "uint8"),
    ],
    ids=["empty", "text", "truncated", "missing", "floats"],
)
def test_bad_images_say_why(source, reason):
    with pytest.raises(ImageError, match=reason):
        decode(source)


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(ImageError, match="48 x 40"):
        decode(encoded(photo("sun", 0)))


def test_the_pixel_limit_holds_before_any_decoding():
    header = b"P6 9000 9000 255 "  # No pixel follows, so decoding would call it damaged.
    with pytest.raises(ImageError, match="more than 80,000,000 pixels"):
        decode(header)


@pytest.mark.parametrize("name", FORMS)
def test_every_form_shows_the_same_picture(name):
    data, tolerance = FORMS[name]
    expected = PICTURE.convert("L").convert("RGB") if "grey" in name else PICTURE
    assert np.abs(np.asarray(decode(data), int) - expected).mean() <= tolerance


@pytest.mark.parametrize("name", FORMS)
def test_every_form_cut_short_is_refused(name):
    data, _ = FORMS[name]
    with pytest.raises(ImageError):
        decode(data[: len(data) // 2])


@given(st.sampled_from(list(FORMS)), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_gives_a_picture_or_a_reason(name, changes):
    data = bytearray(FORMS[name][0])
    for place, value in changes:
        data[place % len(data)] = value
    found = pixels_or_problem(
        bytes(data),
        Preprocessing(size=8, mode="crop", interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3),
        max_pixels=10**5,
    )
    assert isinstance(found, str) or (found.shape, found.dtype) == ((8, 8, 3), np.uint8)


def test_crop_keeps_the_centre_and_squash_keeps_the_edges():
    pixels = np.zeros((8, 24, 3), np.uint8)
    pixels[:, 8:16] = 255
    crop, squash = (
        Preprocessing(size=8, mode=mode, interpolation="bicubic", mean=(0,) * 3, std=(1,) * 3)
        for mode in ("crop", "squash")
    )
    assert crop.resize(decode(pixels)).min() == 255
    assert squash.resize(decode(pixels))[0, [0, 4], 0].tolist() == [0, 255]


def test_a_jpeg_s_segments_follow_each_other_up_to_its_pixels_and_stop_at_its_end():
    file = io.BytesIO()
    Image.new("RGB", (16, 16), "red").save(file, "JPEG", comment=b"\xff\xd9")
    data = file.getvalue()
    *header, last = walk_jpeg_segments(data + data)
    assert [segment.start for segment in header] == [2, *(segment.end for segment in header[:-1])]
    assert header[-1].marker == 0xDA
    assert last == (END_OF_JPEG, len(data) - 2, len(data))
    assert list(walk_jpeg_segments(data[:-2])) == header
