import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ccbm.data.images import decode, pixel_digests
from ccbm.data.private_copies import without_metadata
from ccbm.errors import ImageError
from tests.support.forms import FORMS, PICTURE
from tests.support.photos import SECRET, encoded, located, photo, with_comment
from tests.support.profiles import DISPLAY_P3, icc_profile

P3 = icc_profile("Display P3", DISPLAY_P3)


def between_scans(data):
    scan = data.rindex(b"\xff\xda")
    return data[:scan] + b"\xff\xe5" + (len(SECRET) + 2).to_bytes(2) + SECRET + data[scan:]


TAGGED = {
    **{kind: located(PICTURE, kind, 6, icc_profile=P3) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF")},
    "upright PNG": with_comment(located(PICTURE, "PNG", icc_profile=P3), SECRET.decode()) + SECRET,
    "GIF": encoded(PICTURE, "GIF", comment=SECRET),
    "CMYK": located(PICTURE.convert("CMYK"), comment=SECRET),
    "restart markers": located(photo("sun", 0), restart_marker_rows=1),
    "a video after it": located(PICTURE) + b"\0\0\0\x18ftypmp42" + SECRET + b"\xff\xd9",
    "two pictures": located(PICTURE, "MPO", save_all=True, append_images=[PICTURE]),
    "a tag between scans": between_scans(encoded(PICTURE, "JPEG", progressive=True)),
}


@pytest.mark.parametrize("name", TAGGED)
def test_a_copy_shows_the_same_and_says_nothing_else(name):
    copy = without_metadata(TAGGED[name])
    assert (SECRET in TAGGED[name], SECRET in copy) == (True, False)
    assert set(Image.open(io.BytesIO(copy)).getexif()) <= {0x0112}
    assert np.array_equal(decode(copy), decode(TAGGED[name]))
    assert without_metadata(copy) == copy


@pytest.mark.parametrize("name", FORMS)
def test_every_form_keeps_its_pixels(name):
    assert pixel_digests(without_metadata(FORMS[name][0]))[0] == pixel_digests(FORMS[name][0])[0]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP"])
def test_a_file_without_tags_stays_as_it_is(kind):
    assert without_metadata(data := encoded(PICTURE, kind)) == data


@given(st.sampled_from(["JPEG", "upright PNG"]), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255))))
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
def test_damage_gives_a_copy_or_a_reason(name, changes):
    data = bytearray(TAGGED[name])
    for place, value in changes[:3]:
        data[place % len(data)] = value
    try:
        shown = decode(bytes(data), max_pixels=10**5)
    except ImageError:
        return
    assert decode(without_metadata(bytes(data))).size == shown.size


def test_pixels_are_known_across_tags_turns_and_lossless_formats():
    first = located(PICTURE, orientation=6)
    others = [encoded(PICTURE, "JPEG"), located(PICTURE, orientation=3, icc_profile=P3), encoded(decode(first), "TIFF")]
    assert all(set(pixel_digests(first)) & set(pixel_digests(other)) for other in others)
    assert pixel_digests(with_comment(first, "a tag")) == pixel_digests(first)
    plain = [Image.new("RGB", size, colour).quantize(2) for size in ((4, 6), (6, 4)) for colour in ("red", "blue")]
    assert len({pixel_digests(encoded(image)) for image in plain}) == 4
