"""Image embeddings, cached by content."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ccbm.arrays import Floats, Pixels
from ccbm.conceptbank.cache import VectorCache
from ccbm.conceptbank.encoders import Encoder
from ccbm.data.datasets import is_embedding, is_there, place, unchanged_bytes
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example
from ccbm.data.images import Preprocessing, decode
from ccbm.errors import ImageError
from ccbm.progress import OnProgress, Progress, silent

_CHUNK = 8
_MOST_THREADS = 16


@dataclass
class Filled:
    """What filling the cache came to. `problems` gives the reason for each key that cannot be decoded."""

    encoded: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)


class ImageEmbedder:
    """One model's embeddings of a project's images. The model is loaded only for a miss."""

    def __init__(self, encoder: Encoder, root: Path, on_progress: OnProgress = silent) -> None:
        self._encoder = encoder
        self._cache = VectorCache(root / "images" / encoder.key)
        self._on_progress = on_progress

    def __call__(self, examples: Sequence[Example]) -> Floats:
        """N x D, as the model gives them. The cache must have been filled."""
        return self._cache.get([example.key for example in examples])

    def gone(self, examples: Sequence[Example]) -> list[Example]:
        """The examples that are neither cached nor still where they were found."""
        return [example for example in self.missing(examples) if not is_there(example)]

    def fill(self, examples: Sequence[Example]) -> Filled:
        """Cache every example. None may be gone."""
        filled = Filled()
        missing = {example.key: example for example in self.missing(examples)}.values()
        by_file = defaultdict(list)
        for example in missing:
            if is_embedding(example):
                by_file[example.path].append(example)
        for path, rows in by_file.items():
            vectors = read_embeddings(path).made_by(self._encoder.name)
            self._cache.add([example.key for example in rows], vectors[[example.row or 0 for example in rows]])
            filled.imported.update(example.key for example in rows)
        if photos := sorted((example for example in missing if not is_embedding(example)), key=place):
            self._encode(photos, filled)
        return filled

    def missing(self, examples: Sequence[Example]) -> list[Example]:
        keys = self._cache.missing([example.key for example in examples])
        return [example for example in examples if example.key in keys]

    def _encode(self, photos: list[Example], filled: Filled) -> None:
        runner = self._encoder.runner
        stage = f"Encoding images with {Path(self._encoder.name).name}"
        done = 0
        self._on_progress(Progress(stage, done, len(photos), "images", runner.device_name))
        with self._cache.writer() as writer:
            for batch in _decoded_batches(photos, runner.preprocessing, runner.batch_size):
                filled.problems.update((key, result) for key, result in batch if isinstance(result, str))
                if good := {key: result for key, result in batch if not isinstance(result, str)}:
                    writer.add(list(good), runner.embed_pixels(np.stack(list(good.values()))))
                    filled.encoded.update(good)
                done += len(batch)
                self._on_progress(Progress(stage, done, len(photos), "images", runner.device_name))


_Decoded = list[tuple[str, Pixels | str]]


def _decoded_batches(photos: list[Example], preprocessing: Preprocessing, size: int) -> Iterator[_Decoded]:
    """Decode on threads (Pillow releases the GIL), a bounded number of images ahead of the model."""
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    ahead = max(2 * threads, 2 * size // _CHUNK)
    chunks = deque(photos[start : start + _CHUNK] for start in range(0, len(photos), _CHUNK))
    running: deque[Future[_Decoded]] = deque()
    batch: _Decoded = []
    pool = ThreadPoolExecutor(threads)
    try:
        while chunks or running:
            while chunks and len(running) < ahead:
                running.append(pool.submit(_decode_chunk, chunks.popleft(), preprocessing))
            batch += running.popleft().result()
            if len(batch) >= size or not (chunks or running):
                yield batch
                batch = []
    finally:
        pool.shutdown(cancel_futures=True)


def _decode_chunk(photos: list[Example], preprocessing: Preprocessing) -> _Decoded:
    decoded: _Decoded = []
    for photo in photos:
        data = unchanged_bytes(photo)
        try:
            decoded.append((photo.key, preprocessing.resize(decode(data))))
        except ImageError as error:
            decoded.append((photo.key, str(error)))
    return decoded
