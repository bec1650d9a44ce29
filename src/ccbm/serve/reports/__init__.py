"""Reports on a stream of results. Memory does not grow with their number."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ccbm.core.files import atomic_write
from ccbm.errors import CcbmError, listing
from ccbm.serve.batch import ImageResult
from ccbm.serve.inference import Failure
from ccbm.serve.model import ExportedModel
from ccbm.serve.reports.gallery import SecondPass
from ccbm.serve.reports.page import write_html
from ccbm.serve.reports.tables import TABLE_WRITERS

PAGES = (".html", ".htm")


@dataclass
class Counts:
    """A report's totals. Of the `images` that could be used, `labelled` are of a class that the model knows.

    `unlearned` are of a class that it lacks, and count as neither right nor wrong. `explained` have the label that
    the concepts alone would give.
    """

    images: int = 0
    labelled: int = 0
    correct: int = 0
    unknown: int = 0
    skipped: int = 0
    unlearned: int = 0
    explained: int = 0


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in (*PAGES, *TABLE_WRITERS):
        raise CcbmError(f"A report's name ends in one of {listing([PAGES[0], *TABLE_WRITERS])}, unlike {path.name}.")


def write_report(
    cases: Iterable[ImageResult],
    model: ExportedModel,
    path: Path,
    subject: str,
    top: int,
    second_pass: SecondPass | None = None,
) -> dict[str, int]:
    """Write a report in the form that the suffix names, and return its counts.

    `subject` says which images these are, and each has `top` reasons at most. A page's maps come from the results'
    outputs, or else from `second_pass`. With no results at all, `subject` says why.
    """
    check_report_path(path)
    counts = Counts()
    counted = _count_results(cases, set(model.metadata.active().values()), counts)
    if path.suffix.lower() in PAGES:
        write_html(counted, model, path, subject, top, counts, second_pass)
    else:
        with atomic_write(path) as draft:
            TABLE_WRITERS[path.suffix.lower()](counted, model, draft, top)
    return asdict(counts)


def _count_results(cases: Iterable[ImageResult], classes: set[str], counts: Counts) -> Iterator[ImageResult]:
    """Pass the results on, adding each to `counts`.

    Raises at the end if every image failed, which is before the file appears.
    """
    first_failure = ""
    for case in cases:
        if isinstance(case.result, Failure):
            counts.skipped += 1
            first_failure = first_failure or f" {case.result.path}: {case.result.error}."
        else:
            counts.images += 1
            counts.labelled += case.truth in classes
            counts.unlearned += bool(case.truth) and case.truth not in classes
            counts.correct += case.truth == case.result.label
            counts.unknown += case.result.unknown
            counts.explained += case.result.explained
        yield case
    if counts.skipped and not counts.images:
        raise CcbmError(f"No image could be used, so there is no report.{first_failure}")
