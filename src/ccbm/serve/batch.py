"""Predictions for paths of any kind: images, folders and embeddings files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.folders import find_images
from ccbm.errors import CcbmError
from ccbm.names import name_key, tidy
from ccbm.progress import OnProgress, Progress, silent
from ccbm.serve.predictor import Failure, Predictor
from ccbm.serve.reasoning import Prediction


@dataclass(frozen=True)
class Case:
    """One result, with the true class where it is known and the photo where there is one."""

    result: Prediction | Failure
    truth: str | None = None
    photo: Path | None = None


def predict_paths(
    predictor: Predictor, paths: Sequence[Path], options: dict[str, Any], on_progress: OnProgress = silent
) -> Iterator[Case]:
    """Folders are searched at any depth. A photo's class is its folder's name, where that is a class.

    `options` go to the predictor.
    """
    for embedded, group in groupby(paths, key=is_embeddings_file):
        if embedded:
            for path in group:
                yield from _embedding_cases(predictor, path, options)
        else:
            yield from _image_cases(
                predictor, [pair for path in group for pair in _labelled(predictor, path)], options, on_progress
            )


def _labelled(predictor: Predictor, path: Path) -> list[tuple[Path, str | None]]:
    if not path.is_dir():
        return [(path, None)]
    photos = find_images(path)
    if not photos:
        raise CcbmError(f"{path} holds no images.")
    known = {name_key(name): name for name in predictor.classes}
    folders = [photo.relative_to(path).parts[0] if photo.parent != path else None for photo in photos]
    if not any(folder and name_key(folder) in known for folder in folders):
        return [(photo, known.get(name_key(path.resolve().name))) for photo in photos]
    # These are class folders, so the ones that the model lacks are classes that it has not learned.
    return [
        (photo, known.get(name_key(folder), tidy(folder)) if folder else None)
        for photo, folder in zip(photos, folders, strict=True)
    ]


def _image_cases(
    predictor: Predictor, photos: list[tuple[Path, str | None]], options: dict[str, Any], on_progress: OnProgress
) -> Iterator[Case]:
    results = predictor.predict_many((photo for photo, _ in photos), **options)
    on_progress(Progress("Predicting", 0, len(photos), "images"))
    for done, ((photo, truth), result) in enumerate(zip(photos, results, strict=True), start=1):
        on_progress(Progress("Predicting", done, len(photos), "images"))
        yield Case(result, truth, photo)


def _embedding_cases(predictor: Predictor, path: Path, options: dict[str, Any]) -> Iterator[Case]:
    file = read_embeddings(path)
    known = {name_key(name): name for name in predictor.classes}
    truths = [known.get(name_key(name), name) for name in file.classes]
    predictions = predictor.predict_embeddings(file.made_by(predictor.metadata.provenance.backbone), **options)
    for row, prediction in enumerate(predictions):
        yield Case(replace(prediction, path=f"{path}#{row}"), truths[file.labels[row]])
