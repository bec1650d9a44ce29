"""Labels with their reasons, from an exported file alone."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ccbm.core.arrays import Pixels
from ccbm.core.files import PathLike
from ccbm.data.images import MAX_PIXELS, ImageSource, decode
from ccbm.data.preprocessing import Box, Preprocessing
from ccbm.errors import CcbmError, ImageError
from ccbm.serve.maps import BOX, ConceptMaps
from ccbm.serve.model import ExportedModel, Outputs
from ccbm.serve.reasoning import Overrides, Prediction, Reasoner


@dataclass(frozen=True)
class Failure:
    """An image that could not be used, and why."""

    path: str | None
    error: str

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Predictor:
    """A classifier that gives its reasons, from a file that `cc cbm export` wrote. It needs no torch.

    Args:
        model: The path of the ONNX file.

    Raises:
        CcbmError: The file is missing, damaged, or no concept model.

    Example:
        predictor = Predictor("model.onnx")
        prediction = predictor.predict("lemon.jpg", top=3)
        print(prediction.label, prediction.probability)
        for reason in prediction.concepts:
            print(reason.name, reason.contribution, reason.basis)
    """

    def __init__(self, model: PathLike) -> None:
        self._model = ExportedModel(Path(model))
        self.metadata = self._model.metadata

    @property
    def classes(self) -> list[str]:
        """The classes' names by id, retired ones included."""
        return self.metadata.classes

    @property
    def concepts(self) -> list[str]:
        """The concepts' phrases, in the order of their scores. A phrase that was taught again stands again."""
        return self.metadata.concepts

    def predict(
        self,
        image: ImageSource,
        *,
        top: int = 5,
        overrides: Overrides | None = None,
        versus: bool | str = False,
        where: bool = False,
    ) -> Prediction:
        """Label one image, and give the reasons.

        Args:
            image: A path, a file's bytes, a Pillow image or an H x W x 3 uint8 array.
            top: The number of reasons to give.
            overrides: Scores to set, by the concept's name: a number, "present" or "absent".
            versus: Also say why not the runner-up (True), or why not the class of this name.
            where: Give each reason its map and peak as `where`, or as `no_map` the cause of having none.

        Raises:
            CcbmError: The image cannot be used, the model lacks a named concept or class, or it is head-only.
        """
        (result,) = self.predict_many([image], top=top, overrides=overrides, versus=versus, where=where)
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
        where: bool = False,
    ) -> Iterator[Prediction | Failure]:
        """Label images in batches, and yield one result each, in order. A bad image gives a `Failure`, not an error.

        Args:
            images: Any number of images, each in a form that `predict` takes. They are read a batch at a time.
            top: The number of reasons to give with each label.
            overrides: Scores to set for every image, by the concept's name: a number, "present" or "absent".
            versus: Also say why not the runner-up (True), or why not the class of this name.
            where: Give each reason its map and peak as `where`, or as `no_map` the cause of having none.
        """
        reasoner = Reasoner(self.metadata, top, overrides, versus, ConceptMaps(self._model) if where else None)
        check_takes_images(self._model)
        return self._predict_in_batches(iter(images), reasoner)

    def predict_embeddings(
        self,
        embeddings: ArrayLike,
        *,
        top: int = 5,
        overrides: Overrides | None = None,
        versus: bool | str = False,
        where: bool = False,
    ) -> list[Prediction]:
        """Label precomputed embeddings with a head-only file, and give the reasons.

        Args:
            embeddings: N x D outputs of the model's backbone.
            top: The number of reasons to give with each label.
            overrides: Scores to set for every image, by the concept's name: a number, "present" or "absent".
            versus: Also say why not the runner-up (True), or why not the class of this name.
            where: Give each reason its map and peak as `where`, or as `no_map` the cause of having none.
        """
        reasoner = Reasoner(self.metadata, top, overrides, versus, ConceptMaps(self._model) if where else None)
        return [reasoner.explain(row, None) for row in run_embeddings(self._model, embeddings)]

    def _predict_in_batches(self, images: Iterator[ImageSource], reasoner: Reasoner) -> Iterator[Prediction | Failure]:
        while batch := list(islice(images, self._model.batch_size)):
            for image, outputs in zip(batch, run_images(self._model, batch, reasoner.where), strict=True):
                path = os.fspath(image) if isinstance(image, str | os.PathLike) else None
                yield Failure(path, outputs) if isinstance(outputs, str) else reasoner.explain(outputs, path)


def check_takes_images(model: ExportedModel) -> None:
    if model.preprocessing is None:
        raise CcbmError(
            f"{model.path} is head-only: it takes embeddings, not images. Export again without --head-only."
        )


def prepare_image(
    image: ImageSource, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS
) -> tuple[Pixels, Box] | str:
    """Return the pixels that the model takes and the part of the upright photo that they show, or the problem."""
    try:
        photo = decode(image, max_pixels)
    except ImageError as error:
        return str(error)
    return preprocessing.resize(photo), preprocessing.seen_box(*photo.size)


def run_images(model: ExportedModel, images: Iterable[ImageSource], where: bool = False) -> list[Outputs | str]:
    """Run the model on images, and return each one's outputs or its problem. With `where`, they serve for maps."""
    assert model.preprocessing is not None
    # Resizing here lets images of any sizes share a batch; the graph then has nothing to resize.
    prepared = [prepare_image(image, model.preprocessing) for image in images]
    usable = [image[0] for image in prepared if not isinstance(image, str)]
    outputs = iter(model.run(np.stack(usable), where) if usable else [])
    return [image if isinstance(image, str) else next(outputs) | {BOX: image[1]} for image in prepared]


def run_embeddings(model: ExportedModel, embeddings: ArrayLike) -> Iterator[Outputs]:
    if model.preprocessing is not None:
        raise CcbmError(f"{model.path} takes images. For embeddings, run: cc cbm export --head-only -o FILE")
    rows, width = np.asarray(embeddings), model.input.shape[1]
    if rows.ndim != 2 or rows.shape[1] != width:
        raise CcbmError(f"{model.path} takes N x {width} embeddings, not the shape {rows.shape}.")
    for start in range(0, len(rows), model.batch_size):
        batch = rows[start : start + model.batch_size].astype(np.float32)
        if not np.isfinite(batch).all():
            raise CcbmError("The embeddings hold NaN or infinity.")
        yield from model.run(batch)
