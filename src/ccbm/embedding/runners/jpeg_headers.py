"""Tell from its header whether a GPU would decode a file quickly, and as the one decoder in `data` does."""

from typing import NamedTuple

from PIL import ExifTags

from ccbm.data.colour import find_transform
from ccbm.data.images import MAX_PIXELS, open_image

_LONGEST_SHAPE = 8
_MOST_SHRINKING = 64  # torch's antialiased resizing on CUDA fails when its filter outgrows the shared memory.
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME, _SCAN = (0xC0, 0xC1), 0xC2, 0xDA
_TABLES = (0xC4, 0xDB, 0xDD)
_EXIF, _PROFILE, _ADOBE = 0xE1, 0xE2, 0xEE  # XMP has EXIF's marker.
_UNUSUAL = "unusual or damaged JPEGs"


class PlainJpeg(NamedTuple):
    """A whole, sequential, 8-bit sRGB JPEG. The size is as stored, and `orientation` as EXIF counts it.

    `parts` make up the file without its EXIF data. One decoder turns a photo by that and another does not, so
    neither gets to see it.
    """

    width: int
    height: int
    orientation: int
    parts: list[memoryview]

    @property
    def area(self) -> int:
        return self.width * self.height


def read_plain_jpeg(data: bytes, size: int) -> PlainJpeg | str:
    """Return a file that a GPU may decode and resize to `size`, or else the name of its kind, in the plural."""
    if not data.startswith(b"\xff\xd8"):
        return "not JPEGs"
    segments = _list_segments(data)
    markers = {marker for marker, _, _ in segments}
    if _PROGRESSIVE_FRAME in markers:  # A GPU's decoder takes these one at a time, mostly on one core.
        return "progressive JPEGs"
    frames = [data[start:end] for marker, start, end in segments if marker < 0xE0 and marker not in _TABLES]
    if len(frames) != 1 or frames[0][1] not in _SEQUENTIAL_FRAMES or not data.endswith(b"\xff\xd9"):
        return _UNUSUAL
    if frames[0][4:5] + frames[0][9:10] != bytes([8, 3]):
        return "JPEGs that are not 8-bit RGB"
    height, width = int.from_bytes(frames[0][5:7]), int.from_bytes(frames[0][7:9])
    shorter, longer = sorted((width, height))
    if shorter < size:  # Enlarging would show where decoders differ.
        return "smaller than the model's input"
    if longer > min(_LONGEST_SHAPE * shorter, _MOST_SHRINKING * size) or width * height > MAX_PIXELS:
        return "very long or very large"
    # Pillow's parser takes as long as a GPU needs for the whole image, so it is asked only where there is metadata.
    orientation = _read_orientation(data) if markers & {_EXIF, _PROFILE, _ADOBE} else 1
    if isinstance(orientation, str):
        return orientation
    cuts = [0, *(edge for marker, *edges in segments if marker == _EXIF for edge in edges), len(data)]
    parts = [memoryview(data)[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)]
    return PlainJpeg(width, height, orientation, parts)


def _list_segments(data: bytes) -> list[tuple[int, int, int]]:
    """List the marker, start and end of each segment before the pixels, or nothing if they do not lead there."""
    segments: list[tuple[int, int, int]] = []
    start = 2
    while start + 4 < len(data) and data[start] == 0xFF != data[start + 1]:
        if data[start + 1] == _SCAN:
            return segments
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        segments.append((data[start + 1], start, end))
        start = end
    return []


def _read_orientation(data: bytes) -> int | str:
    """Return the EXIF orientation of a JPEG whose colours need no converting."""
    try:
        image = open_image(data)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises many types on damaged metadata.
        return _UNUSUAL
    if image.info.get("adobe_transform", 1) != 1 or find_transform(image):
        return "JPEGs in another colour space than sRGB"
    return orientation if isinstance(orientation, int) else _UNUSUAL
