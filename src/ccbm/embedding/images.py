"""Image embeddings, cached by content."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.core.cluster import Cluster
from ccbm.core.progress import OnProgress, Progress, silent
from ccbm.core.threads import map_in_threads
from ccbm.data.datasets import is_embedding, read_order, read_verified_bytes, still_exists
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example
from ccbm.embedding.encoders import Encoder
from ccbm.embedding.runners.choice import ImageRunner, fastest_runner
from ccbm.embedding.vector_cache import VectorCache
from ccbm.errors import CcbmError

_CLUSTER_BATCH = 64


@dataclass
class FillResult:
    """What filling the cache came to. `problems` gives the reason for each key that cannot be decoded."""

    encoded: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    problems: dict[str, str] = field(default_factory=dict)


class ImageEmbedder:
    """One model's embeddings of a project's images. The model is loaded only for a miss.

    `width` gives the size of its embeddings, where that can be known before the cache has any.
    """

    def __init__(
        self,
        encoder: Encoder,
        folder: Path,
        on_progress: OnProgress = silent,
        width: Callable[[], int | None] = lambda: None,
    ) -> None:
        self._encoder, self._width = encoder, width
        self._cache = VectorCache(folder / encoder.key)
        self._on_progress = on_progress
        self._runner: ImageRunner | None = None

    def __call__(self, examples: Sequence[Example]) -> Floats:
        """Return N x D embeddings, as the model gives them. The cache must have been filled."""
        if not examples:
            return np.empty((0, self._cache.width() or 0), np.float32)
        return self._cache.get([example.key for example in examples])

    def gone(self, examples: Sequence[Example]) -> list[Example]:
        """List the examples that are neither cached nor still where they were found."""
        return [example for example in self.missing(examples) if not still_exists(example)]

    def fill(self, examples: Sequence[Example], cluster: Cluster | None = None) -> FillResult:
        """Cache every example. None may be gone."""
        result = FillResult()
        missing = {example.key: example for example in self.missing(examples)}.values()
        by_file = defaultdict(list)
        for example in missing:
            if is_embedding(example):
                by_file[example.path].append(example)
        for path, rows in by_file.items():
            vectors = read_embeddings(path).require_vectors(self._encoder.name)
            self._check_width(vectors.shape[1], self._cache.width() or self._width(), path)
            self._cache.add([example.key for example in rows], vectors[[example.row or 0 for example in rows]])
            result.imported.update(example.key for example in rows)
        if photos := sorted((example for example in missing if not is_embedding(example)), key=read_order):
            self._encode(photos, result, cluster)
        return result

    def missing(self, examples: Sequence[Example]) -> list[Example]:
        keys = self._cache.missing([example.key for example in examples])
        return [example for example in examples if example.key in keys]

    def _check_width(self, width: int, known: int | None, source: object) -> None:
        if known not in (None, width):
            raise CcbmError(
                f"The embeddings of {source} have {width} numbers each, but the project's others from "
                f"{self._encoder.name} have {known}. Embed all images with that model."
            )

    def _encode(self, photos: list[Example], filled: FillResult, cluster: Cluster | None) -> None:
        if cluster:
            size, device = _CLUSTER_BATCH, "the cluster"
        else:
            runner = self._runner = self._runner or fastest_runner(self._encoder, len(photos))
            size, device = runner.batch_size, runner.device_name
        batches = [photos[start : start + size] for start in range(0, len(photos), size)]
        files = ([read_verified_bytes(photo) for photo in batch] for batch in batches)
        if cluster:
            results = cluster.map(_embed_on_worker, fastest_runner, self._encoder, ((contents,) for contents in files))
        else:
            results = map_in_threads(runner.embed_files, files, runner.lanes)
        stage, done = f"Encoding images with {Path(self._encoder.name).name}", 0
        self._on_progress(Progress(stage, done, len(photos), "images", device))
        with self._cache.writer() as writer, closing(results):
            for batch, embedded in zip(batches, results, strict=True):
                keyed = [(photo.key, result) for photo, result in zip(batch, embedded, strict=True)]
                filled.problems.update((key, result) for key, result in keyed if isinstance(result, str))
                if vectors_by_key := {key: result for key, result in keyed if not isinstance(result, str)}:
                    vectors = np.stack(list(vectors_by_key.values()))
                    if not np.isfinite(vectors).all():
                        raise CcbmError(f"{self._encoder.name} gives NaN or infinity. Its weights may be damaged.")
                    if not filled.encoded:
                        self._check_width(vectors.shape[1], self._cache.width(), "the photos")
                    writer.add(list(vectors_by_key), vectors)
                    filled.encoded.update(vectors_by_key)
                done += len(batch)
                self._on_progress(Progress(stage, done, len(photos), "images", device))


def _embed_on_worker(runner: ImageRunner, files: list[bytes]) -> list[Floats | str]:
    return runner.embed_files(files)
