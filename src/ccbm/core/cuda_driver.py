"""What NVIDIA's driver says of this machine. It is asked directly, since importing a library to ask takes seconds."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

_NO_DEVICE, _STUB_LIBRARY = 100, 34  # The toolkit has a stub of the driver to link against, which runs nothing.
_CAPABILITY_ATTRIBUTES = (75, 76)  # The major and the minor number.


@dataclass(frozen=True)
class Card:
    """A GPU. `index` counts those that `CUDA_VISIBLE_DEVICES` leaves, as every library does."""

    index: int
    name: str
    capability: str = ""


@dataclass(frozen=True)
class Driver:
    """`cuda` is the newest version of CUDA that it runs. A driver with a `fault` could not start."""

    cuda: str
    cards: tuple[Card, ...] = ()
    fault: str = ""

    def is_older_than(self, cuda: str) -> bool:
        """A driver runs what was built for any release of its own major version."""
        return bool(self.cuda and cuda) and int(self.cuda.partition(".")[0]) < int(cuda.partition(".")[0])


@cache
def find_driver() -> Driver | None:
    try:
        return read_driver(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    except OSError:
        return None


def read_driver(library: Any) -> Driver | None:
    """Ask the driver's C library. None of these calls takes memory on a GPU."""
    status = library.cuInit(0)
    if status == _STUB_LIBRARY:
        return None
    version = _ask_number(library.cuDriverGetVersion)
    cuda = f"{version // 1000}.{version % 1000 // 10}"
    if status == _NO_DEVICE:
        return Driver(cuda)
    if status:
        words = ctypes.c_char_p()
        library.cuGetErrorString(status, ctypes.pointer(words))
        return Driver(cuda, fault=words.value.decode() if words.value else f"error {status}")
    return Driver(cuda, tuple(_read_card(library, index) for index in range(_ask_number(library.cuDeviceGetCount))))


def _read_card(library: Any, index: int) -> Card:
    handle, name = _ask_number(library.cuDeviceGet, index), ctypes.create_string_buffer(256)
    library.cuDeviceGetName(name, len(name), handle)
    major, minor = (_ask_number(library.cuDeviceGetAttribute, part, handle) for part in _CAPABILITY_ATTRIBUTES)
    return Card(index, name.value.decode(errors="replace"), f"{major}.{minor}")


def _ask_number(function: Any, *arguments: int) -> int:
    number = ctypes.c_int()
    function(ctypes.pointer(number), *arguments)
    return number.value
