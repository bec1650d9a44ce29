"""One picture, saved in the ways that people have. Each comes with the mean error that its format allows."""

from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.photos import encoded

_quarters = np.array([[(200, 30, 30), (30, 160, 60)], [(40, 60, 190), (255, 255, 255)]], np.uint8)
PICTURE = Image.fromarray(_quarters.repeat(32, axis=0).repeat(48, axis=1))
_white = (np.asarray(PICTURE) == 255).all(axis=2, keepdims=True)
_clear = Image.fromarray(np.where(_white, np.uint8(0), np.asarray(PICTURE.convert("RGBA"))))
_grey = PICTURE.convert("L")
_deep = Image.fromarray(np.asarray(_grey).astype(np.uint16) * 257)
_turned, _exif = PICTURE.transpose(Image.Transpose.ROTATE_90), Image.Exif()
_exif[0x0112] = 6

FORMS = {
    "plain.png": (encoded(PICTURE), 0),
    "upper.JPG": (encoded(PICTURE, "JPEG", quality=95), 2),
    "png-as.jpg": (encoded(PICTURE, compress_level=1), 0),
    "no-suffix": (encoded(PICTURE, "JPEG", progressive=True), 3),
    "turned.jpg": (encoded(_turned, "JPEG", quality=95, exif=_exif), 2),
    "turned.tif": (encoded(_turned, "TIFF", exif=_exif), 0),
    "turned.heic": (Path(__file__).with_name("turned.heic").read_bytes(), 3),
    "turned.avif": (encoded(_turned, "AVIF", quality=90, exif=_exif.tobytes()), 3),
    "cmyk.jpg": (encoded(PICTURE.convert("CMYK"), "JPEG", quality=95), 2),
    "cmyk.tiff": (encoded(PICTURE.convert("CMYK"), "TIFF"), 0),
    "grey.png": (encoded(_grey), 0),
    "grey-16.png": (encoded(_deep), 0),
    "grey-16.tif": (encoded(_deep, "TIFF"), 0),
    "palette.png": (encoded(PICTURE.quantize(4)), 0),
    "clear.png": (encoded(_clear), 0),
    "clear.gif": (encoded(_clear, "GIF"), 0),
    "clear.webp": (encoded(_clear, "WEBP", lossless=True), 0),
    "plain.bmp": (encoded(PICTURE, "BMP"), 0),
}
