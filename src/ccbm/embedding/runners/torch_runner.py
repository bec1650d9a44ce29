"""An image tower in torch, on every GPU. Each batch takes a lane: a stream to decode on, and a copy of the tower."""

import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from ccbm.core.arrays import Floats, Pixels
from ccbm.core.threads import core_count
from ccbm.data.images import pixels_or_problem
from ccbm.embedding.encoders.towers import Towers, describe_device
from ccbm.embedding.runners.device_decoding import Decoded, DeviceDecoding
from ccbm.embedding.runners.jpeg_decoders import choose_decoder
from ccbm.embedding.runners.jpeg_headers import PlainJpeg, read_plain_jpeg
from ccbm.embedding.runners.replica import CHECKED_AT_FIRST, Replica, agree
from ccbm.embedding.runners.streams import Stream, open_stream

log = logging.getLogger(__name__)

_LANES = 3  # For each device, so that one batch is decoded while another is in the model.
_DECODING_SHARE = 0.25  # Of a device's free memory, for all its lanes' decoded photos.
_NOTED_COUNT, _NOTED_SHARE = 32, 0.05  # So many files of one kind on the CPU slow the job.

_EmbedOnReplica = Callable[[Replica, torch.Tensor], Floats]


@dataclass(frozen=True)
class _Lane:
    replica: Replica
    stream: Stream
    decoding: DeviceDecoding | None = None


class _Notices:
    """Tells the user, once each, what keeps the GPU from decoding."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._told: set[str] = set()
        self._kinds: Counter[str] = Counter()
        self._seen = 0

    def warn(self, text: str, subject: str = "") -> None:
        with self._lock:
            if (subject or text) not in self._told:
                self._told.add(subject or text)
                log.warning("%s", text)

    def count(self, headers: Sequence[PlainJpeg | str]) -> None:
        with self._lock:
            self._seen += len(headers)
            self._kinds.update(kind for kind in headers if isinstance(kind, str))
            for kind, count in self._kinds.items():
                if count >= max(_NOTED_COUNT, _NOTED_SHARE * self._seen):
                    share = f"{count} of the first {self._seen} images"
                    self.warn(f"{share} are {kind}. The CPU decodes those, which is slower.", kind)


class TorchRunner:
    """With `fast`, plain JPEGs are decoded on the devices and the tower runs in half precision."""

    def __init__(self, towers: Towers, devices: Sequence[torch.device], fast: bool, compiled: bool = False) -> None:
        self.batch_size = 256 if fast else 8
        self.device_name = describe_device(devices[0]) + (f" x {len(devices)}" if len(devices) > 1 else "")
        self.preprocessing = towers.preprocessing
        self._notices, self._pillow = _Notices(), ThreadPoolExecutor(core_count())
        self._is_trusted, self._to_check = True, CHECKED_AT_FIRST
        replicas = [Replica(towers, device, fast, compiled, self.batch_size) for device in devices]
        if fast:
            lanes = self._open_lanes(replicas * _LANES, [*devices] * _LANES)
        else:
            lanes = list(map(_Lane, replicas, map(open_stream, devices)))
        self.lanes = len(lanes)
        self._idle: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for lane in lanes:
            self._idle.put(lane)

    def _open_lanes(self, replicas: list[Replica], devices: list[torch.device]) -> list[_Lane]:
        first = open_stream(devices[0])
        decoder = choose_decoder(first)
        if decoder and decoder.one_device:
            devices = devices[:1] * len(devices)
        lanes = []
        for replica, stream in zip(replicas, [first, *map(open_stream, devices[1:])], strict=True):
            room = int(_DECODING_SHARE * stream.free_bytes() / devices.count(stream.device))
            decoding = (
                DeviceDecoding(decoder, stream, self.preprocessing, room, self._notices.warn) if decoder else None
            )
            lanes.append(_Lane(replica, stream, decoding))
        return lanes

    def embed_files(self, files: Sequence[bytes]) -> list[Floats | str]:
        return self._embed_in_a_lane(Replica.embed, files)

    def embed_patches(self, files: Sequence[bytes]) -> list[Floats | str]:
        return self._embed_in_a_lane(Replica.embed_patches, files)

    def _embed_in_a_lane(self, embed: _EmbedOnReplica, files: Sequence[bytes]) -> list[Floats | str]:
        """The lane is kept until the model is done, or its next batch could take the memory of these pixels."""
        lane = self._idle.get()
        try:
            return self._embed(embed, files, lane)
        finally:
            self._idle.put(lane)

    @torch.no_grad()
    def _embed(self, embed: _EmbedOnReplica, files: Sequence[bytes], lane: _Lane) -> list[Floats | str]:
        """Pillow decodes the other files while the device decodes the plain JPEGs, and a few of those as a check."""
        jpegs = self._find_plain_jpegs(files, lane)
        sample = list(jpegs)[:: -(-len(jpegs) // self._to_check)] if jpegs else []
        pending = self._start_pillow(files, set(range(len(files))).difference(jpegs).union(sample))
        with lane.stream.current():
            decoded = lane.decoding.decode(jpegs) if lane.decoding else Decoded()
            pending |= self._start_pillow(files, set(jpegs).difference(decoded.positions, pending))
            results = {position: future.result() for position, future in pending.items()}
            usable = {position: pixels for position, pixels in results.items() if not isinstance(pixels, str)}
            pixels = _join(decoded.batches, list(usable.values()), lane.stream.device)
        lane.stream.drain()  # The model runs on another stream.
        vectors = np.empty((0, 0)) if pixels is None else embed(lane.replica, pixels)
        quick = dict(zip(decoded.positions, vectors, strict=False))
        plain = dict(zip(usable, vectors[len(quick) :], strict=True))
        checked = [position for position in sample if position in quick]
        if not all(position in plain and agree(quick[position][None], plain[position][None]) for position in checked):
            self._notices.warn(f"Going on without decoding on {self.device_name}, which failed its check.")
            self._is_trusted = False
            return self._embed(embed, files, lane)
        self._to_check = 1 if checked else self._to_check
        found: dict[int, Floats | str] = {position: text for position, text in results.items() if isinstance(text, str)}
        found |= plain | quick
        return [found[position] for position in range(len(files))]

    def _find_plain_jpegs(self, files: Sequence[bytes], lane: _Lane) -> dict[int, PlainJpeg]:
        if not (self._is_trusted and lane.decoding and lane.decoding.works):
            return {}
        headers = [read_plain_jpeg(data, self.preprocessing.size) for data in files]
        self._notices.count(headers)
        return {position: header for position, header in enumerate(headers) if not isinstance(header, str)}

    def _start_pillow(self, files: Sequence[bytes], positions: Iterable[int]) -> dict[int, Future[Pixels | str]]:
        return {
            position: self._pillow.submit(pixels_or_problem, files[position], self.preprocessing)
            for position in sorted(positions)
        }


def _join(batches: list[torch.Tensor], images: list[Pixels], device: torch.device) -> torch.Tensor | None:
    """Join the device's batches and Pillow's images, in that order."""
    if images:
        batches = [*batches, torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).to(device)]
    return torch.cat(batches) if batches else None
