"""Name the colours of pixels by their hue, saturation and value."""

import numpy as np
from PIL import Image

from ccbm.conceptbank.qualifiers import BASIC_COLOURS
from ccbm.core.arrays import Floats, Pixels


def colour_shares(pixels: Pixels) -> Floats:
    """Return the share of each of `BASIC_COLOURS` in groups of M pixels: ... x M x 3 becomes ... x 13."""
    converted = np.asarray(Image.fromarray(pixels.reshape(1, -1, 3)).convert("HSV")).reshape(pixels.shape)
    hue, saturation, value = np.moveaxis(converted * np.array([360, 1, 1]) / 255, -1, 0)
    faint = saturation * value < 0.13
    rules = [  # The first that holds names the pixel.
        ("black", (value < 0.22) | (faint & (value < 0.33))),
        ("white", (saturation < 0.2) & (value > 0.68)),
        ("grey", (saturation < 0.2) | (faint & (hue > 60))),
        ("red", ((hue < 14) | (hue > 340)) & (saturation > 0.5)),
        ("pink", ((hue < 14) & (value > 0.6)) | (hue > 310)),
        ("orange", (hue < 40) & (saturation > 0.6) & (value > 0.65)),
        ("yellow", (hue >= 40) & (hue < 68) & (saturation > 0.45) & (value > 0.5)),
        ("beige", (hue < 55) & (value > 0.62)),
        ("brown", hue < 50),
        ("green", hue < 165),
        ("turquoise", hue < 190),
        ("blue", hue < 255),
    ]
    names = np.select(
        [holds for _, holds in rules], [BASIC_COLOURS.index(name) for name, _ in rules], BASIC_COLOURS.index("purple")
    )
    shares: Floats = np.eye(len(BASIC_COLOURS), dtype=np.float32)[names].mean(axis=-2)
    return shares
