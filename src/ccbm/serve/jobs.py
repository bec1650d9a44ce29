"""Whole jobs on an exported model: predict for any data, or report on it."""

import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from ccbm.core.cluster import Cluster
from ccbm.core.progress import OnProgress, silent
from ccbm.errors import CcbmError
from ccbm.serve.batch import BatchPredictor, ImageResult, Photo, list_passed_over
from ccbm.serve.inference import Failure
from ccbm.serve.maps import ConceptMaps
from ccbm.serve.model import ExportedModel
from ccbm.serve.picture import MAX_PHOTOS, check_picture_path, draw_maps
from ccbm.serve.reasoning import Overrides, Prediction, Reasoner

log = logging.getLogger(__name__)


def predict_paths(
    model_file: Path,
    paths: Sequence[Path],
    *,
    top: int,
    overrides: Overrides | None = None,
    versus: bool | str = False,
    where: bool = False,
    picture: Path | None = None,
    strict: bool = False,
    on_progress: OnProgress = silent,
) -> list[Prediction | Failure]:
    """Explain every image in `paths`, in order. One that cannot be used gets a notice and a `Failure`.

    `versus` is the class to contrast each label with, or True for the runner-up. With `where` the reasons have maps,
    and those of the first photos are drawn in any `picture`.
    """
    if picture:
        check_picture_path(picture)
    model = ExportedModel(model_file)
    maps = ConceptMaps(model) if where or picture else None
    if maps and maps.missing:
        if picture:
            raise CcbmError(f"{picture} cannot be drawn. {maps.missing}")
        log.warning("%s", maps.missing)
    reasoner = Reasoner(model.metadata, top, overrides, versus, maps)
    results: list[Prediction | Failure] = []
    drawn: list[tuple[Photo, Prediction]] = []
    for case in BatchPredictor(model, reasoner, strict=strict, on_progress=on_progress).cases(paths):
        results.append(case.result)
        if case.photo and isinstance(case.result, Prediction) and len(drawn) < MAX_PHOTOS:
            drawn.append((case.photo, case.result))
    for result in results:
        if isinstance(result, Failure):
            log.warning("Skipped %s: %s.", result.path, result.error)
    if picture and drawn:
        if any(Path(result.path).resolve() == picture.resolve() for result in results if result.path):
            raise CcbmError(f"{picture} is one of the photos. Give the picture another name or folder.")
        draw_maps(drawn, picture)
        count = sum(isinstance(result, Prediction) for result in results)
        log.info("Wrote %s%s.", picture, f", with the first {len(drawn)} of {count} photos" * (count > len(drawn)))
    return results


def report_on_data(
    model_file: Path,
    data: Path,
    output: Path,
    *,
    top: int,
    photos: bool = True,
    strict: bool = False,
    cluster: str | None = None,
    on_progress: OnProgress = silent,
) -> dict[str, int]:
    """Write a page or a table of the images in `data` with their reasons, and return the report's counts.

    With `photos`, a page has thumbnails and maps. `cluster` is the address of a Dask scheduler.
    """
    # `cc predict` starts faster without.
    from ccbm.serve.reports import PAGES, check_report_path, write_report
    from ccbm.serve.reports.gallery import MAX_FEATURED, SecondPass

    check_report_path(output)
    if output.resolve() == data.resolve():
        raise CcbmError(f"{output} is the data itself. Give the report another name.")
    workers = None if cluster is None else Cluster(cluster)
    model = ExportedModel(model_file)
    thumbnails = photos and output.suffix.lower() in PAGES
    second_pass = SecondPass(lambda: model, MAX_FEATURED, on_progress) if workers else None
    reasoner = Reasoner(model.metadata, top, None, False)
    cases = BatchPredictor(model, reasoner, thumbnails, strict, workers, on_progress).cases([data])
    others = [path for path in list_passed_over(data) if path.resolve() != output.resolve()]
    skipped = (ImageResult(Failure(str(path), "not an image, or a program's leftover")) for path in others)
    return write_report(chain(cases, skipped), model, output, data.resolve().name, top, second_pass)
