"""Reports on a stream of results. Memory does not grow with their number."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ccbm.core.files import atomic_write
from ccbm.errors import CcbmError, listing
from ccbm.serve.batch import ImageResult
from ccbm.serve.model import ExportedModel
from ccbm.serve.predictor import Failure
from ccbm.serve.reports.page import write_html
from ccbm.serve.reports.tables import TABLES

PAGES = (".html", ".htm")


@dataclass
class Counts:
    """Of the `images` that could be used, `labelled` are of a class that the model knows."""

    images: int = 0
    labelled: int = 0
    correct: int = 0
    unknown: int = 0
    skipped: int = 0


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (*PAGES, *TABLES):
        raise CcbmError(f"A report's name ends in one of {listing([PAGES[0], *TABLES])}, unlike {path.name}.")


def write_report(
    cases: Iterable[ImageResult], model: ExportedModel, path: Path, subject: str, top: int
) -> dict[str, int]:
    """The suffix chooses the form. `subject` says which images these are, and each has `top` reasons at most."""
    check_report_path(path)
    counts = Counts()
    counted = _counted(cases, set(model.metadata.spellings().values()), counts)
    if path.suffix.lower() in PAGES:
        write_html(counted, model, path, subject, counts)
    else:
        with atomic_write(path) as draft:
            TABLES[path.suffix.lower()](counted, model, draft, top)
    return asdict(counts)


def _counted(cases: Iterable[ImageResult], known: set[str], counts: Counts) -> Iterator[ImageResult]:
    """Raises at the end if no image was usable, which is before the file appears."""
    first = ""
    for case in cases:
        if isinstance(case.result, Failure):
            counts.skipped += 1
            first = first or f" {case.result.path}: {case.result.error}."
        else:
            counts.images += 1
            counts.labelled += case.truth in known
            counts.correct += case.truth == case.result.label
            counts.unknown += case.result.unknown
        yield case
    if not counts.images:
        raise CcbmError(f"No image could be used, so there is no report.{first}")
