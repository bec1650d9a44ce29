"""Run an exported model on images or embeddings."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ccbm.core.arrays import Pixels
from ccbm.data.images import MAX_PIXELS, decode
from ccbm.data.in_memory import as_image
from ccbm.data.preprocessing import Box, Preprocessing
from ccbm.errors import ArgumentError, CcbmError, ImageError, describe
from ccbm.onnx_io.contract import FEATURES_OUTPUT
from ccbm.serve.model import BOX, ExportedModel, Outputs
from ccbm.serve.reasoning import Prediction


@dataclass(frozen=True)
class Failure:
    """An image that could not be used. Among many results, it stands in place of the image's `Prediction`.

    Attributes:
        path: The image's file, or None if it was given in memory.
        error: What is wrong with the image.
    """

    path: str | None
    error: str

    def to_dict(self) -> dict[str, Any]:
        """Turn the failure into plain values.

        Returns:
            The entry that `cc predict --json` prints, with `path` and `error`.
        """
        return asdict(self)


def require_prediction(result: Prediction | Failure) -> Prediction:
    if isinstance(result, Failure):
        raise ImageError(f"{result.path or 'The image'}: {result.error}.")
    return result


def check_takes_images(model: ExportedModel) -> None:
    if model.preprocessing is None and model.encoder is None:
        raise CcbmError(
            f"{model.path} is head-only: it takes embeddings, not images. Export again without --head-only."
        )


def prepare_image(
    image: object, preprocessing: Preprocessing, max_pixels: int = MAX_PIXELS
) -> tuple[Pixels, Box] | str:
    """Return the pixels that the model takes and the part of the upright photo that they show, or the problem."""
    try:
        photo = decode(as_image(image), max_pixels)
    except ImageError as error:
        return str(error)
    return preprocessing.resize(photo), preprocessing.seen_box(*photo.size)


def run_images(model: ExportedModel, images: Iterable[object], where: bool = False) -> list[Outputs | str]:
    """Run the model on images, and return each one's outputs or its problem. With `where`, they serve for maps."""
    if model.encoder:
        vectors = list(model.encoder.embed(images))
        embedded = [vector for vector in vectors if not isinstance(vector, str)]
        rows = run_embeddings(model, np.stack(embedded)) if embedded else iter(())
        return [vector if isinstance(vector, str) else next(rows) for vector in vectors]
    assert model.preprocessing is not None
    # Resizing here lets images of any sizes share a batch; the graph then has nothing to resize.
    prepared = [prepare_image(image, model.preprocessing) for image in images]
    usable = [image[0] for image in prepared if not isinstance(image, str)]
    outputs = iter(model.run(np.stack(usable), where) if usable else [])
    return [image if isinstance(image, str) else next(outputs) | {BOX: image[1]} for image in prepared]


def run_embeddings(model: ExportedModel, embeddings: ArrayLike) -> Iterator[Outputs]:
    """Run a head-only model on N x D embeddings, and yield each one's outputs."""
    if model.preprocessing is not None:
        raise CcbmError(f"{model.path} takes images. For embeddings, run: cc cbm export --head-only -o FILE")
    wanted = f"{model.name} takes N x {model.input.shape[1]} embeddings"
    try:
        rows = np.asarray(embeddings)
        if rows.dtype.kind != "f":
            rows = rows.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{wanted}, not {describe(embeddings)}.") from error
    if rows.shape[1:] != (model.input.shape[1],):
        raise ArgumentError(f"{wanted}, not the shape {rows.shape}.")
    for start in range(0, len(rows), model.batch_size):
        batch = rows[start : start + model.batch_size].astype(np.float32)
        if not np.isfinite(batch).all():
            raise CcbmError("The embeddings hold NaN or infinity.")
        for features, outputs in zip(batch, model.run(batch), strict=True):
            yield outputs | {FEATURES_OUTPUT: features}
