"""Predictions for paths of any kind: images, folders, Parquet files and embeddings files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, tee
from pathlib import Path
from typing import Any

from ccbm.data.datasets import tables_in
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.folders import find_images
from ccbm.data.parquet import is_parquet_file, row_bytes, row_labels
from ccbm.errors import CcbmError
from ccbm.names import name_key, tidy
from ccbm.progress import OnProgress, counting, silent
from ccbm.serve.predictor import Failure, Predictor
from ccbm.serve.reasoning import Prediction


@dataclass(frozen=True)
class Case:
    """One result, with the true class where it is known and the photo where there is one."""

    result: Prediction | Failure
    truth: str | None = None
    photo: Path | bytes | None = None


def predict_paths(
    predictor: Predictor, paths: Sequence[Path], options: dict[str, Any], on_progress: OnProgress = silent
) -> Iterator[Case]:
    """Folders are searched at any depth. A photo's class is its folder's name, where that is a class.

    `options` go to the predictor.
    """
    paths = [file for path in paths for file in tables_in(path, "test") or [path]]
    for has_rows, group in groupby(paths, key=lambda path: is_embeddings_file(path) or is_parquet_file(path)):
        if not has_rows:
            photos = [pair for path in group for pair in _labelled(predictor, path)]
            yield from _image_cases(predictor, photos, len(photos), options, on_progress)
            continue
        for path in group:
            if is_parquet_file(path):
                yield from _parquet_cases(predictor, path, options, on_progress)
            else:
                yield from _embedding_cases(predictor, path, options)


def _spelled(predictor: Predictor, names: Iterable[str]) -> dict[str, str]:
    """Each name as the model spells it, where it has that class."""
    known = {name_key(name): name for name in predictor.classes}
    return {name: known.get(name_key(name), name) for name in names}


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
    predictor: Predictor,
    photos: Iterable[tuple[Path | bytes, str | None]],
    count: int,
    options: dict[str, Any],
    on_progress: OnProgress,
) -> Iterator[Case]:
    ahead, behind = tee(photos)
    results = predictor.predict_many((photo for photo, _ in ahead), **options)
    with counting(on_progress, "Predicting", count, "images", "") as advance:
        for (photo, truth), result in zip(behind, results, strict=True):
            advance()
            yield Case(result, truth, photo)


def _parquet_cases(
    predictor: Predictor, path: Path, options: dict[str, Any], on_progress: OnProgress
) -> Iterator[Case]:
    labels = row_labels(path)
    truths = _spelled(predictor, set(filter(None, labels)))
    photos = ((row_bytes(path, row), truths.get(label or "")) for row, label in enumerate(labels))
    for row, case in enumerate(_image_cases(predictor, photos, len(labels), options, on_progress)):
        yield replace(case, result=replace(case.result, path=f"{path}#{row}"))


def _embedding_cases(predictor: Predictor, path: Path, options: dict[str, Any]) -> Iterator[Case]:
    file = read_embeddings(path)
    truths = _spelled(predictor, file.classes)
    predictions = predictor.predict_embeddings(file.made_by(predictor.metadata.provenance.backbone), **options)
    for row, prediction in enumerate(predictions):
        yield Case(replace(prediction, path=f"{path}#{row}"), truths[file.classes[file.labels[row]]])
