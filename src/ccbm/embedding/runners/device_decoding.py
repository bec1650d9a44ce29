"""Decode, turn and resize plain JPEGs on a device, in few calls."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import torch
from torch.nn import functional

from ccbm.core.gpu_trials import first_line
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.runners.jpeg_decoders import JpegDecoder
from ccbm.embedding.runners.jpeg_headers import PlainJpeg
from ccbm.embedding.runners.streams import Stream

_MOST_DECODED_BYTES = 3 * 2**30  # In one call. That is 88 photos of 12 megapixels.
_RESIZED_AT_ONCE = 2**25  # Pixels. As floats, 400 MB.
# Finding a file that the decoder refuses takes about nine failed calls. Decoded images earn those back.
_MOST_FAILED_CALLS, _IMAGES_A_FAILED_CALL = 32, 16
# For each EXIF orientation, whether rows and columns change places, and the axes that are flipped after that.
_TURNS = {
    2: (False, [3]),
    3: (False, [2, 3]),
    4: (False, [2]),
    5: (True, []),
    6: (True, [3]),
    7: (True, [2, 3]),
    8: (True, [2]),
}


@dataclass
class Decoded:
    """The positions of the files that were decoded, and their pixels in that order as uint8 batches of 3 x S x S."""

    positions: list[int] = field(default_factory=list)
    batches: list[torch.Tensor] = field(default_factory=list)


class DeviceDecoding:
    """A decoder on one stream, which one thread uses at a time. It gives up when its calls keep failing.

    The images of one call may take `room` bytes. `warn` gets what the user should know.
    """

    def __init__(
        self, decoder: JpegDecoder, stream: Stream, preprocessing: Preprocessing, room: int, warn: Callable[[str], None]
    ) -> None:
        self._decoder, self._stream, self._preprocessing, self._warn = decoder, stream, preprocessing, warn
        self._pixels_a_call = min(room, _MOST_DECODED_BYTES) // 3
        self._failures_left: float = _MOST_FAILED_CALLS

    @property
    def works(self) -> bool:
        return self._failures_left > 0

    def decode(self, jpegs: Mapping[int, PlainJpeg]) -> Decoded:
        """Decode as many as it can. The stream must be current, and may still be resizing when this returns."""
        decoded = Decoded()
        groups = list(self._group(sorted(jpegs, key=lambda position: _layout(jpegs[position])), jpegs))
        while groups and self.works:
            group = groups.pop()
            try:
                decoded.batches += self._decode_group([jpegs[position] for position in group])
            except RuntimeError as error:
                groups += self._regroup(group, jpegs, error)
            else:
                decoded.positions += group
                self._failures_left = min(self._failures_left + len(group) / _IMAGES_A_FAILED_CALL, _MOST_FAILED_CALLS)
        return decoded

    def _group(self, positions: list[int], jpegs: Mapping[int, PlainJpeg]) -> Iterator[list[int]]:
        group: list[int] = []
        pixels = 0
        for position in positions:
            if group and pixels + jpegs[position].area > self._pixels_a_call:
                yield group
                group, pixels = [], 0
            group.append(position)
            pixels += jpegs[position].area
        if group:
            yield group

    def _regroup(self, group: list[int], jpegs: Mapping[int, PlainJpeg], error: RuntimeError) -> list[list[int]]:
        """Return the smaller groups to try after a failed call."""
        if isinstance(error, torch.OutOfMemoryError) and len(group) > 1:
            self._pixels_a_call = min(self._pixels_a_call, sum(jpegs[position].area for position in group) // 2)
            return list(self._group(group, jpegs))
        self._failures_left -= 1
        if not self.works:
            self._warn(f"{self._decoder.name} keeps failing ({first_line(error)}). Going on decoding on the CPU.")
        elif len(group) == 1:
            self._warn(f"{self._decoder.name} failed on an image ({first_line(error)}). The CPU decodes such images.")
        return [group[: len(group) // 2], group[len(group) // 2 :]] if len(group) > 1 else []

    def _decode_group(self, jpegs: list[PlainJpeg]) -> list[torch.Tensor]:
        images = self._decoder.decode([bytearray().join(jpeg.parts) for jpeg in jpegs], self._stream)
        batches = []
        for (width, height, orientation), pairs in groupby(
            zip(jpegs, images, strict=True), lambda pair: _layout(pair[0])
        ):
            alike, step = [image for _, image in pairs], max(_RESIZED_AT_ONCE // (width * height), 1)
            for start in range(0, len(alike), step):
                upright = _turn(torch.stack(alike[start : start + step]), orientation)
                batches.append(_resize(upright, self._preprocessing))
        return batches


def _layout(jpeg: PlainJpeg) -> tuple[int, int, int]:
    return jpeg.width, jpeg.height, jpeg.orientation


def _turn(images: torch.Tensor, orientation: int) -> torch.Tensor:
    transposed, flipped_axes = _TURNS.get(orientation, (False, []))
    images = images.transpose(2, 3) if transposed else images
    return images.flip(flipped_axes) if flipped_axes else images


def _resize(images: torch.Tensor, preprocessing: Preprocessing) -> torch.Tensor:
    """As Pillow does: the width, rounding to 8 bits, then the height."""
    width, height, left, top = preprocessing.placement(images.shape[3], images.shape[2])
    pixels = images.to(torch.float32, memory_format=torch.contiguous_format)
    for shape in ((images.shape[2], width), (height, width)):
        pixels = functional.interpolate(pixels, shape, mode=preprocessing.interpolation, antialias=True)
        pixels = pixels.round_().clamp_(0, 255)
    return pixels[:, :, top : top + preprocessing.size, left : left + preprocessing.size].to(torch.uint8)
