"""The libraries that decode JPEGs on a torch device, and the choice among them."""

import io
import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import torch
from PIL import Image

from ccbm.core.gpu_trials import first_line
from ccbm.embedding.runners.streams import Stream

log = logging.getLogger(__name__)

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
