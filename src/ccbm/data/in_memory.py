"""Data as a Python program holds it: arrays, lists of images, DataFrames and Hugging Face datasets.

Those libraries are known by their objects' methods, so that none is imported here.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ccbm.core import limits
from ccbm.core.arrays import Floats, Pixels
from ccbm.data.frames import as_frame, find_inputs, is_frame, is_plain_matrix, label_text, read_frame
from ccbm.data.images import ImageSource, decode, read_image_bytes
from ccbm.data.options import NONE, ReadOptions
from ccbm.data.private_copies import encode_png
from ccbm.errors import ArgumentError, ImageError, describe, listing

# A path, or any of the forms that `read_rows` takes.
Data = Any
_FORMS = (
    "a path, an N x D array of embeddings, a list of images, a DataFrame or a Hugging Face dataset. "
    "An array or a list comes with its labels as the pair (X, y)"
)
_IMAGE_FORMS = "a path, a file's bytes, a Pillow image or an H x W x 3 uint8 array"


@dataclass(frozen=True)
class Rows:
    """N images or N x D `embeddings`, with a label or None for each if there are `labels`.

    The `images` are as they were given, so any may be unusable. `positions` are the rows' places in what was given.
    """

    positions: Sequence[int]
    images: Sequence[object] = ()
    embeddings: Floats | None = None
    labels: Sequence[str | None] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def select(self, rows: Sequence[int]) -> "Rows":
        return Rows(
            [self.positions[row] for row in rows],
            [self.images[row] for row in rows] if self.embeddings is None else (),
            None if self.embeddings is None else self.embeddings[list(rows)],
            None if self.labels is None else [self.labels[row] for row in rows],
        )


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_one_image(value: object) -> bool:
    """Say whether a value is a single image in memory. A stack of grey images that are three wide would be too."""
    return isinstance(value, bytes | Image.Image) or tuple(getattr(value, "shape", ()))[2:] == (3,)


def as_image(value: Any) -> ImageSource:
    """Return an image in a form that the decoder takes, or raise `ImageError`. Nothing is read or decoded."""
    if isinstance(value, Mapping) and {"bytes", "path"} & value.keys():  # As Hugging Face stores an image.
        value = value.get("bytes") or value.get("path")
    if isinstance(value, Image.Image) and not all(value.size):
        raise ImageError("the image has no pixels")
    if isinstance(value, str | os.PathLike | bytes | Image.Image):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if hasattr(value, "read"):
        return as_image(value.read())
    if len(getattr(value, "shape", ())) < 2:
        raise ImageError(f"an image is {_IMAGE_FORMS}, not {describe(value)}")
    pixels: Pixels = _as_array(value)
    if pixels.dtype == np.uint8 and pixels.size and pixels.shape[2:] in ((), (1,), (4,)):
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return pixels


def as_image_file(value: object) -> bytes:
    """Return the content of an image's file, or raise `ImageError`. Pixels become a PNG, which loses nothing."""
    image = as_image(value)
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return read_image_bytes(Path(image))
    return encode_png(decode(image))


def read_rows(data: Data, name: str = "data") -> Rows:
    """Read every row in its order, whatever its split. `name` is for messages."""
    if isinstance(data, Mapping) and is_frame(data):
        raise ArgumentError(f"{name} has the splits {listing(data)}. Give one, as in {name}[{list(data)[-1]!r}].")
    return read_splits(data, name, {"split_column": NONE})[0]


def read_test_rows(data: Data, name: str, options: ReadOptions) -> Rows:
    """Read the rows to measure on: the test split, if the data has splits."""
    training, test = read_splits(data, name, options)
    return test or training


def read_splits(data: Data, name: str, options: ReadOptions) -> tuple[Rows, Rows | None]:
    """Read the training rows, and the test rows if the data tells them apart."""
    if isinstance(data, Rows):
        return data, None
    if is_frame(data):
        table = read_frame(data, name, options)
        rows = replace(_read_inputs(table.inputs, name), labels=table.labels)
        if table.training is None:
            return rows, None
        return rows.select(table.training), rows.select(table.test) if table.test else None
    if not _is_collection(data):
        raise ArgumentError(f"{name} must be {_FORMS}. It is {describe(data)}.")
    if isinstance(data, tuple) and len(data) == 2 and all(map(_is_collection, data)) and not is_vector(data[0]):
        return _attach_labels(read_inputs(data[0], name), data[1], name), None
    items = data if hasattr(data, "shape") else list(data)
    if isinstance(items, list) and items and all(map(_is_labelled_item, items)):  # As torchvision's datasets give.
        inputs, labels = zip(*items, strict=True)
        names = getattr(data, "classes", None)
        named = [names[label] for label in labels] if names is not None else labels
        return _attach_labels(_read_inputs(inputs, name), named, name), None
    return _read_inputs(items, name), None


def read_inputs(inputs: Data, name: str) -> Rows:
    """Read all the images or embeddings of an array, a list or a table, without labels."""
    if is_frame(inputs):
        return _read_inputs(find_inputs(as_frame(inputs), name, {}), name)
    if not _is_collection(inputs):
        raise ArgumentError(f"{name} must be N x D embeddings or a list of images, not {describe(inputs)}.")
    return _read_inputs(inputs, name)


def is_matrix(inputs: Data) -> bool:
    """Say whether `inputs` are meant as a plain matrix of numbers, sound or not, and so hold no image."""
    if is_path(inputs) or is_one_image(inputs):
        return False
    if is_frame(inputs):
        return is_plain_matrix(inputs)
    if isinstance(inputs, list | tuple):
        return not inputs or isinstance(inputs[0], Number | list | tuple) or is_vector(inputs[0])
    dimensions = getattr(inputs, "ndim", 2)
    return dimensions == 2 or (dimensions == 1 and is_vector(inputs))


def _is_collection(value: object) -> bool:
    if is_path(value) or is_one_image(value) or (isinstance(value, Mapping) and not is_frame(value)):
        return False
    return getattr(value, "ndim", 1) > 0 and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))


def is_vector(value: Any) -> bool:
    """Say whether a value is one row of numbers."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Number)
    return len(getattr(value, "shape", ())) == 1 and _as_array(value).dtype.kind in "fiu"


def _is_labelled_item(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and not isinstance(item[0], Number)


def _as_array(value: Any) -> Any:
    if hasattr(value, "detach"):  # A torch tensor, on any device.
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def _read_inputs(inputs: Any, name: str) -> Rows:
    items = _as_array(inputs) if hasattr(inputs, "shape") else list(inputs)
    if not len(items):
        raise ArgumentError(f"{name} is empty.")
    limits.ROWS.check(len(items), name)
    if is_vector(items):
        raise ArgumentError(f"{name} is one row of {len(items)} numbers. Embeddings are N x D: for one, give x[None].")
    if is_vector(items[0]) or getattr(items, "ndim", 1) == 2:
        return Rows(range(len(items)), embeddings=_read_embeddings(items, name))
    return Rows(range(len(items)), items)


def _read_embeddings(items: Any, name: str) -> Floats:
    try:
        vectors = items if getattr(items, "ndim", 1) == 2 else np.stack([_as_array(item) for item in items])
        vectors = vectors if vectors.dtype == np.float16 else vectors.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be N x D numbers, with as many in each row: {error}.") from error
    limits.DIMENSIONS.check(vectors.shape[1], name)
    bad = ~np.isfinite(vectors).all(axis=1) | ~vectors.any(axis=1)
    if bad.any():
        raise ArgumentError(f"Row {bad.argmax()} of {name} is all zeros or holds NaN or infinity.")
    embeddings: Floats = vectors
    return embeddings


def _attach_labels(rows: Rows, labels: Any, name: str) -> Rows:
    labels = as_frame(labels) if is_frame(labels) else labels
    values = _as_array(labels) if hasattr(labels, "shape") else np.array(list(labels), object)
    if values.shape not in ((len(rows),), (len(rows), 1)):
        raise ArgumentError(
            f"In {name} = (X, y), X has {len(rows)} rows and y has the shape {values.shape}. Give one label a row."
        )
    return replace(rows, labels=[label_text(value, name) for value in values.ravel().tolist()])
