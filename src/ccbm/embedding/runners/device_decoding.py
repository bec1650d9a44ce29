"""Decode, turn and resize plain JPEGs on a device, in few calls."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from itertools import groupby

import torch
from PIL import Image
from torch.nn import functional

from ccbm.core.gpus import first_line
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.runners.jpeg_headers import PlainJpeg

log = logging.getLogger(__name__)


class Stream:
    """A device's queue of work. This one is the CPU's, where work is done as it is given."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def current(self) -> AbstractContextManager[object]:
        """Queue this thread's work here, for the length of a `with` block."""
        return nullcontext()

    def drain(self) -> None:
        """Wait until all queued work is done."""

    def free_bytes(self) -> int:
        """Return the device's free memory."""
        return sys.maxsize


class _CudaStream(Stream):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._stream)

    def drain(self) -> None:
        self._stream.synchronize()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]


def open_stream(device: torch.device) -> Stream:
    """Open a stream to keep. torch reuses memory only on the stream that freed it, so each costs its own peak."""
    return _CudaStream(device) if device.type == "cuda" else Stream(device)


_TRIAL_SIDE, _TRIAL_COLOUR, _TRIAL_TOLERANCE = 256, (200, 120, 40), 4


@dataclass(frozen=True)
class JpegDecoder:
    """`call` turns files, as uint8 vectors, into uint8 3 x H x W images on a device.

    One that keeps to `one_device` would be built anew at each change of device.
    """

    name: str
    call: Callable[[list[torch.Tensor], torch.device], list[torch.Tensor]]
    one_device: bool = False

    def decode(self, files: Sequence[bytearray], stream: Stream) -> list[torch.Tensor]:
        """Decode on `stream`, which must be the current one.

        The images get memory that the stream has freed, but that work queued there may not be done with. torchvision
        writes them from another stream, and nvJPEG's hardware engine heeds none, so that work must end first.
        """
        contents = [torch.frombuffer(data, dtype=torch.uint8) for data in files]
        stream.drain()
        return self.call(contents, stream.device)


def from_torchcodec() -> JpegDecoder:
    decode_jpeg = import_module("torchcodec.decoders").decode_jpeg  # It is optional, also for mypy.
    return JpegDecoder("torchcodec", lambda files, device: decode_jpeg(files, mode="RGB", device=device))


def from_torchvision() -> JpegDecoder:
    from torchvision.io import ImageReadMode, decode_jpeg

    # For good, since `catch_warnings` is not safe in threads.
    warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision", DeprecationWarning)
    return JpegDecoder("torchvision", lambda files, device: decode_jpeg(files, ImageReadMode.RGB, device), True)


DECODERS = {"torchcodec": from_torchcodec, "torchvision": from_torchvision}


def choose_decoder(stream: Stream) -> JpegDecoder | None:
    """Return the first decoder that is installed and decodes a JPEG rightly on the stream's device."""
    for name, load in DECODERS.items():
        try:
            _try_decoder(decoder := load(), stream)
        except Exception as error:  # A build for another torch or CUDA fails in many ways.
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                log.warning("%s cannot decode JPEGs on the GPU (%s).", name, first_line(error))
        else:
            return decoder
    log.warning(
        "All images are decoded on the CPU, which is slower. For the GPU, install a torchcodec that suits torch."
    )
    return None


def _try_decoder(decoder: JpegDecoder, stream: Stream) -> None:
    Image.new("RGB", (_TRIAL_SIDE, _TRIAL_SIDE), _TRIAL_COLOUR).save(file := io.BytesIO(), "JPEG")
    with stream.current():
        (image,) = decoder.decode([bytearray(file.getvalue())], stream)
        error = (image.cpu() - torch.tensor(_TRIAL_COLOUR).view(3, 1, 1)).abs().max()
    if error > _TRIAL_TOLERANCE:
        raise RuntimeError("it gives wrong pixels")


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
