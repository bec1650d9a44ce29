"""One self-contained HTML page: each photo, its label, and its reasons as bars."""

from collections.abc import Iterable
from pathlib import Path

from ccbm.contract import Metadata
from ccbm.data.images import decode
from ccbm.errors import CcbmError, ImageError
from ccbm.pictures.pages import check_page_path, thumbnail, write_page
from ccbm.serve.batch import Case
from ccbm.serve.predictor import Failure
from ccbm.serve.reasoning import Prediction

_THUMBNAIL = 240


def write_report(cases: Iterable[Case], metadata: Metadata, path: Path, subject: str) -> dict[str, int]:
    """Write the page, mistakes first. `subject` says which images these are. Returns the counts on it."""
    check_page_path(path)
    cases = list(cases)
    explained = [(case, case.result) for case in cases if isinstance(case.result, Prediction)]
    failures = [case.result for case in cases if isinstance(case.result, Failure)]
    if not explained:
        first = f" {failures[0].path}: {failures[0].error}." if failures else ""
        raise CcbmError(f"No image could be used, so there is no report.{first}")
    known = set(metadata.classes)
    labelled = [result.label == case.truth for case, result in explained if case.truth in known]
    counts = {
        "images": len(explained),
        "labelled": len(labelled),
        "correct": sum(labelled),
        "unknown": sum(result.unknown for _, result in explained),
        "skipped": len(failures),
    }
    explained.sort(key=lambda pair: pair[0].truth in (None, pair[1].label))
    # One scale for all bars, so that lengths compare between photos too.
    contributions = [reason.contribution for _, result in explained for reason in result.concepts]
    low, high = min([0.0, *contributions]), max([1e-9, *contributions])
    write_page(
        "ccbm.serve",
        "report.html",
        path,
        cases=((case, result, _thumbnail(case.photo)) for case, result in explained),
        failures=failures,
        counts=counts,
        known=known,
        metadata=metadata,
        subject=subject,
        low=low,
        span=high - low,
        short=lambda location: "/".join(Path(location or "").parts[-2:]),
    )
    return counts


def _thumbnail(photo: Path | bytes | None) -> str | None:
    """None when there is no photo any more."""
    if photo is None:
        return None
    try:
        return thumbnail(decode(photo), _THUMBNAIL)
    except ImageError:
        return None
