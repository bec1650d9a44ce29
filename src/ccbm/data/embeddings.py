"""Precomputed embeddings in an `.npz` file."""

import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ccbm.core.arrays import Floats, Integers
from ccbm.core.files import digest_bytes, file_version
from ccbm.core.names import tidy
from ccbm.data.examples import Dataset, Example, check_class_names
from ccbm.errors import CcbmError


@dataclass(frozen=True)
class EmbeddingsFile:
    """The content of an `.npz` file of embeddings.

    `vectors` maps a model's name to its N x D output: the encoder's, then the backbone's if any.
    """

    path: Path
    classes: list[str]
    labels: Integers
    vectors: dict[str, Floats]
    paths: list[str]

    def require_vectors(self, model: str) -> Floats:
        if model not in self.vectors:
            raise CcbmError(
                f"{self.path} holds embeddings from {' and '.join(self.vectors)}, not from {model}. "
                "Embed the images with that model, or start a project with the file's: cc init --help"
            )
        return self.vectors[model]

    def key(self, row: int) -> str:
        return digest_bytes(b"".join(vectors[row].tobytes() for vectors in self.vectors.values()))

    def dataset(self) -> Dataset:
        examples = [
            Example(self.classes[label], self.key(row), self.path, row)
            for row, label in enumerate(self.labels.tolist())
        ]
        return Dataset([self.classes[label] for label in np.unique(self.labels)], examples)


def is_embeddings_file(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and not path.is_dir()


def read_embeddings(path: Path) -> EmbeddingsFile:
    return _read_cached(path, file_version(path))


@lru_cache(maxsize=2)  # A training file and a test file, each of which many tasks may share.
def _read_cached(path: Path, version: tuple[int, ...]) -> EmbeddingsFile:
    if not zipfile.is_zipfile(path):
        raise CcbmError(f"{path} is not an .npz file, or is cut short. Write it with numpy.savez.")
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CcbmError(f"Cannot read {path}: {error}. It must hold only numbers and strings.") from error
    required = ["embeddings", "labels", "classes", "encoder", *(["backbone"] if "features" in arrays else [])]
    if missing := [name for name in required if name not in arrays]:
        raise CcbmError(f"{path} lacks {', '.join(missing)}. It has: {', '.join(arrays) or 'nothing'}.")
    classes = _read_strings(arrays["classes"])
    check_class_names(classes, path)
    labels = arrays["labels"]
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
        raise CcbmError(f"{path}: labels must be one whole number an image, not {labels.shape} {labels.dtype}.")
    if labels.min() < 0 or labels.max() >= len(classes):
        raise CcbmError(f"{path}: labels run from {labels.min()} to {labels.max()} for {len(classes)} classes.")
    vectors = {
        "".join(_read_strings(arrays[model])): _check_vectors(arrays[name], name, len(labels), path)
        for name, model in (("embeddings", "encoder"), ("features", "backbone"))
        if name in arrays
    }
    paths = arrays.get("paths", np.empty(0))  # Only answers need them, so an array of another meaning does no harm.
    names = _read_strings(paths) if paths.shape == labels.shape else []
    return EmbeddingsFile(path, classes, labels, vectors, names)


def _read_strings(array: Any) -> list[str]:
    values = np.ravel(array).tolist()
    return [tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value)) for value in values]


def _check_vectors(vectors: Floats, name: str, row_count: int, path: Path) -> Floats:
    if vectors.ndim != 2 or len(vectors) != row_count or vectors.dtype.kind != "f":
        raise CcbmError(f"{path}: {name} must be {row_count} rows of floats, not {vectors.shape} {vectors.dtype}.")
    bad_rows = ~np.isfinite(vectors).all(axis=1) | ~vectors.any(axis=1)
    if bad_rows.any():
        raise CcbmError(f"{path}: row {bad_rows.argmax()} of {name} is all zeros or holds NaN or infinity.")
    return vectors
