"""Files for the fast paths, and the check that each must pass."""

from functools import cache

import numpy as np
from PIL import Image

from ccbm.core.arrays import unit_length
from ccbm.data.images import pixels_or_problem
from tests.support.photos import encoded

PLAIN = 20


def picture(random, size=(300, 240)):
    return Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@cache
def mixed_files():
    """`PLAIN` ordinary JPEGs, and then files that a device must leave to Pillow."""
    random = np.random.default_rng(0)
    plain = [
        encoded(
            picture(random, (300 + 41 * (i % 3), 330)),
            "JPEG",
        )
        for i in range(PLAIN - 1)
    ]
    plain.append(encoded(picture(random), "JPEG", exif=turned(6)))
    others = [encoded(picture(random).convert(mode), "JPEG") for mode in ("L", "CMYK")]
    others += [
        encoded(picture(random), "JPEG", progressive=True),
        encoded(picture(random, (20, 20)), "JPEG"),
        encoded(picture(random)),
    ]
    return [*plain, *others, plain[0][:1500], b""]


def assert_like_the_plain_way(found, runner, least=0.999):
    expected = [pixels_or_problem(data, runner.preprocessing) for data in mixed_files()]
    assert found[-2:] == expected[-2:]
    assert all(isinstance(problem, str) for problem in found[-2:])
    exact = runner.embed_pixels(np.stack(expected[:-2]))
    assert (unit_length(np.stack(found[:-2])) * unit_length(exact)).sum(axis=1).min() >= least
