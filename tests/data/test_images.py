import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ccbm.data import images
from ccbm.data.images import decode, pixels_or_problem
from ccbm.data.preprocessing import Preprocessing
from ccbm.errors import ImageError
from tests.support.forms import FORMS, PICTURE
from tests.support.photos import encoded, photo


def test_exif_rotation_is_applied():
    upright, exif = photo("fern", 0), Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decode(encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)), upright)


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
