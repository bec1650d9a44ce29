"""All that decoding needs to know of CUDA."""

import sys
from contextlib import AbstractContextManager, nullcontext

import torch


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
