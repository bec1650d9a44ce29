"""Files for the fast paths, and the check that each must pass."""

from functools import cache

import numpy as np
from PIL import Image

from ccbm.core.arrays import unit_length
from ccbm.data.images import pixels_or_problem
from tests.support.photos import encoded

PLAIN = 20


@cache
def mixed_files():
    """`PLAIN` ordinary JPEGs, and then files that a device must leave to Pillow."""
    random = np.random.default_rng(0)

    def picture(size=(300, 240)):
        return Image.fromarray(random.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize(size)

    turned = Image.Exif()
    turned[0x0112] = 6
    plain = [encoded(picture((300 + 41 * (i % 3), 330)), "JPEG", progressive=i == 5) for i in range(PLAIN)]
    others = [encoded(picture().convert(mode), "JPEG") for mode in ("L", "CMYK")]
    others += [encoded(picture(), "JPEG", exif=turned), encoded(picture((20, 20)), "JPEG"), encoded(picture())]
    return [*plain, *others, plain[0][:1500], b""]


def assert_like_the_plain_way(found, runner, least=0.999):
    expected = [pixels_or_problem(data, runner.preprocessing) for data in mixed_files()]
    assert found[-2:] == expected[-2:]
    assert all(isinstance(problem, str) for problem in found[-2:])
    exact = runner.embed_pixels(np.stack(expected[:-2]))
    assert (unit_length(np.stack(found[:-2])) * unit_length(exact)).sum(axis=1).min() >= least
