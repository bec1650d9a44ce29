"""Precomputed embeddings in an `.npz` file."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ccbm.core import limits
from ccbm.core.arrays import Floats, Integers
from ccbm.core.files import digest_bytes, file_version
from ccbm.core.names import tidy
from ccbm.data.examples import Dataset, Example, check_class_limits, check_class_names
from ccbm.data.npz import NpzFile, open_npz
from ccbm.errors import CcbmError, listing

_MODELS = {"embeddings": "encoder", "features": "backbone"}
_ROWS_AT_ONCE = 4096
_CENTRED = 1e-3  # An encoder's embeddings share a direction, so their mean is a large part of their length.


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
            held = " and ".join(f"{array} from {name}" for array, name in zip(_MODELS, self.vectors, strict=False))
            raise CcbmError(
                f"{self.path} holds {held}, not from {model}, as its arrays encoder and backbone say. "
                "Embed the images with that model, or start a project with the file's: cc init --help"
            )
        return self.vectors[model]

    def require_uncentred(self) -> None:
        """Raise if the encoder's embeddings were moved, so that no concept's words describe them."""
        vectors = next(iter(self.vectors.values()))
        mean = vectors.mean(axis=0, dtype=np.float64)
        if np.linalg.norm(mean) < _CENTRED * np.linalg.norm(vectors[0].astype(np.float64)):
            raise CcbmError(
                f"The embeddings in {self.path} are centred, as a scaler or PCA leaves them, so the reasons would be "
                "wrong. Give them as the encoder gave them."
            )

    def array_of(self, model: str) -> str:
        """Name the array that holds a model's vectors."""
        return list(_MODELS)[list(self.vectors).index(model)]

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
    with open_npz(path, [*_MODELS, *_MODELS.values(), "labels", "classes", "paths"]) as file:
        _check_headers(file, path)
        names = _read_strings(file.read("classes"))
        check_class_limits(names, f"{path}: classes")
        classes = list(map(tidy, names))
        check_class_names(classes, f"{path}: classes")
        labels = file.read("labels")
        if labels.min() < 0 or labels.max() >= len(classes):
            raise CcbmError(f"{path}: labels run from {labels.min()} to {labels.max()} for {len(classes)} classes.")
        vectors = {
            "".join(_read_paths(file, model)): _check_values(file.read(name), name, path)
            for name, model in _MODELS.items()
            if name in file.headers
        }
        # Only answers need them, so an array of another meaning does no harm.
        paths = file.headers.get("paths")
        has_paths = paths is not None and paths.shape == labels.shape and paths.dtype.kind != "V"
        return EmbeddingsFile(path, classes, labels, vectors, _read_paths(file, "paths") if has_paths else [])


def _check_headers(file: NpzFile, path: Path) -> None:
    """Raise for an array that is missing, or whose shape or type is wrong, before any is unpacked."""
    headers = file.headers
    strings = ["classes", "encoder", *(["backbone"] if "features" in headers else [])]
    if missing := [name for name in ("embeddings", "labels", *strings) if name not in headers]:
        raise CcbmError(f"{path} lacks {', '.join(missing)}. It has: {listing(file.names, limit=10) or 'nothing'}.")
    labels = headers["labels"]
    if len(labels.shape) != 1 or labels.dtype.kind not in "iu" or not labels.size:
        raise CcbmError(f"{path}: labels must be one whole number an image, not {labels}.")
    limits.ROWS.check(labels.size, f"{path}: labels")
    for name in filter(headers.__contains__, [*strings, *_MODELS]):
        if headers[name].dtype.hasobject:
            raise CcbmError(
                f"{path}: {name} holds Python objects, and it must hold only numbers and strings. "
                f"Save it as numpy.array(list({name}))."
            )
    for name in strings:
        if headers[name].dtype.kind == "V" or (name != "classes" and headers[name].size != 1):
            wanted = "names" if name == "classes" else "one name"
            raise CcbmError(f"{path}: {name} must be {wanted}, not {headers[name]}.")
    limits.CLASSES.check(headers["classes"].size, f"{path}: classes")
    for name in filter(headers.__contains__, _MODELS):
        shape, dtype = headers[name]
        if len(shape) != 2 or shape[0] != labels.size or dtype.kind != "f":
            raise CcbmError(f"{path}: {name} must be {labels.size} rows of floats, as labels has, not {headers[name]}.")
        limits.DIMENSIONS.check(shape[1], f"{path}: {name}")


def _read_strings(array: Any) -> list[str]:
    values = np.ravel(array).tolist()
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


def _read_paths(file: NpzFile, name: str) -> list[str]:
    """Read an array of photos' paths, or of a model's path or hub id."""
    paths = _read_strings(file.read(name))
    limits.PATH.check_length(max(paths, key=len), f"{file.path}: {name}")
    return list(map(tidy, paths))


def _check_values(vectors: Floats, name: str, path: Path) -> Floats:
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = vectors[start : start + _ROWS_AT_ONCE]
        bad_rows = ~np.isfinite(rows).all(axis=1) | ~rows.any(axis=1)
        if bad_rows.any():
            raise CcbmError(f"{path}: row {start + bad_rows.argmax()} of {name} is all zeros or holds NaN or infinity.")
    return vectors
