"""Labels with their reasons, from an exported file alone."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from ccbm.arrays import Pixels
from ccbm.contract import EMBEDDING_INPUT, IMAGE_INPUT, NETWORK_KIND, ONNX_FORMAT_VERSION, Metadata
from ccbm.data.images import ImageSource, Preprocessing, decode
from ccbm.errors import CcbmError, ImageError
from ccbm.files import PathLike
from ccbm.serve.reasoning import Overrides, Prediction, Reasoner

_IMAGE_BATCH = 8
_EMBEDDING_BATCH = 1024


@dataclass(frozen=True)
class Failure:
    """An image that could not be used, and why."""

    path: str | None
    error: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Predictor:
    """Runs a file from `cc cbm export`.

    `top` is the number of reasons to give with each label. `overrides` sets concepts' scores, by name, to
    a number, "present" or "absent". `versus` adds why not the runner-up (True), or why not a named class.
    """

    def __init__(self, model: PathLike) -> None:
        self._path = Path(model)
        self._session = _open(self._path)
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.metadata = _metadata(self._session, self._path)
        image = self.metadata.preprocessing
        self._preprocessing = Preprocessing(**image.model_dump()) if image else None

    @property
    def classes(self) -> list[str]:
        return self.metadata.classes

    @property
    def concepts(self) -> list[str]:
        return self.metadata.concepts

    def predict(
        self, image: ImageSource, *, top: int = 5, overrides: Overrides | None = None, versus: bool | str = False
    ) -> Prediction:
        """Explain a path, a file's bytes, a Pillow image or an H x W x 3 uint8 array."""
        (result,) = self.predict_many([image], top=top, overrides=overrides, versus=versus)
        if isinstance(result, Failure):
            raise ImageError(f"{result.path or 'The image'}: {result.error}.")
        return result

    def predict_many(
        self,
        images: Iterable[ImageSource],
        *,
        top: int = 5,
        overrides: Overrides | None = None,
        versus: bool | str = False,
    ) -> Iterator[Prediction | Failure]:
        """One result an image, in order and as they come. A bad image fails only itself."""
        reasoner = Reasoner(self.metadata, top, overrides, versus)
        if self._preprocessing is None:
            raise CcbmError(
                f"{self._path} is head-only: it takes embeddings, not images. Export again without --head-only."
            )
        return self._batches(iter(images), self._preprocessing, reasoner)

    def predict_embeddings(
        self, embeddings: ArrayLike, *, top: int = 5, overrides: Overrides | None = None, versus: bool | str = False
    ) -> list[Prediction]:
        """Explain N x D outputs of the backbone with a head-only file."""
        reasoner = Reasoner(self.metadata, top, overrides, versus)
        if self._preprocessing is not None:
            raise CcbmError(f"{self._path} takes images. For embeddings, run: cc cbm export --head-only -o FILE")
        rows = np.asarray(embeddings, dtype=np.float32)
        width = self._session.get_inputs()[0].shape[1]
        if rows.ndim != 2 or rows.shape[1] != width:
            raise CcbmError(f"{self._path} takes N x {width} embeddings, not the shape {rows.shape}.")
        if not np.isfinite(rows).all():
            raise CcbmError("The embeddings hold NaN or infinity.")
        predictions = []
        for start in range(0, len(rows), _EMBEDDING_BATCH):
            outputs = self._run(EMBEDDING_INPUT, rows[start : start + _EMBEDDING_BATCH])
            predictions += [reasoner.explain(row, None) for row in outputs]
        return predictions

    def _batches(
        self, images: Iterator[ImageSource], preprocessing: Preprocessing, reasoner: Reasoner
    ) -> Iterator[Prediction | Failure]:
        while batch := list(islice(images, _IMAGE_BATCH)):
            # Resizing here lets images of any sizes share a batch; the graph then has nothing to resize.
            decoded = [_pixels(image, preprocessing) for image in batch]
            good = [pixels for pixels in decoded if not isinstance(pixels, str)]
            outputs = iter(self._run(IMAGE_INPUT, np.stack(good)) if good else [])
            for image, pixels in zip(batch, decoded, strict=True):
                path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
                yield (Failure(path, pixels) if isinstance(pixels, str) else reasoner.explain(next(outputs), path))

    def _run(self, name: str, batch: NDArray[Any]) -> list[dict[str, Any]]:
        columns = self._session.run(None, {name: batch})
        return [dict(zip(self._outputs, row, strict=True)) for row in zip(*columns, strict=True)]


def _pixels(image: ImageSource, preprocessing: Preprocessing) -> Pixels | str:
    try:
        return preprocessing.resize(decode(image))
    except ImageError as error:
        return str(error)


def _open(path: Path) -> Any:
    if not path.is_file():
        raise CcbmError(f"There is no model file {path}. Make one with: cc cbm export -o {path.name or 'model.onnx'}")
    # Named one by one, because the list of all providers includes one that calls a cloud service.
    wanted = ("CUDAExecutionProvider", "CPUExecutionProvider")
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(path, providers=providers)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise CcbmError(f"{path} is damaged or is no ONNX model. Export it again: cc cbm export") from error


def _metadata(session: Any, path: Path) -> Metadata:
    entries = session.get_modelmeta().custom_metadata_map
    if entries.get("kind") == json.dumps(NETWORK_KIND):
        raise CcbmError(
            f"{path} is a whole network, whose labels have no concepts as reasons. "
            "Run it with onnxruntime, or export a concept model: cc cbm export"
        )
    try:
        values = {name: json.loads(entries[name]) for name in Metadata.model_fields if name in entries}
        if values.get("format_version", 0) > ONNX_FORMAT_VERSION:
            raise CcbmError(
                f"{path} has format {values['format_version']}; "
                f"this ccbm reads up to {ONNX_FORMAT_VERSION}. Upgrade ccbm."
            )
        return Metadata.model_validate(values)
    except (ValueError, TypeError) as error:
        raise CcbmError(f"{path} is an ONNX model without ccbm's metadata. Make one with: cc cbm export") from error
