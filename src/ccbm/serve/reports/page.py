"""A report as an HTML page. Its rows are data, of which a script draws a screenful at a time."""

import base64
import json
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from ccbm.onnx_io.contract import BASIS_MEANINGS
from ccbm.plots.pages import write_page
from ccbm.serve.batch import ImageResult
from ccbm.serve.model import ExportedModel
from ccbm.serve.predictor import Failure
from ccbm.serve.reports.findings import Findings

# With more, the page would be slow to open, so the photos go into a folder beside it.
MAX_EMBEDDED_PHOTOS = 2000
_GENERATOR_TAG = b'<meta name="generator" content="ccbm">'


def write_html(cases: Iterable[ImageResult], model: ExportedModel, path: Path, subject: str, counts: object) -> None:
    """Write a report as an HTML page. `counts` is complete once `cases` is used up."""
    findings, photos = Findings(model.metadata), _Thumbnails(path)
    words: dict[str, int] = {}
    try:
        with tempfile.TemporaryFile("w+", encoding="ascii") as rows, tempfile.TemporaryFile("w+") as failures:
            row_number = 0
            for case in cases:
                result, location = case.result, _shorten_location(case.result.path)
                if isinstance(result, Failure):
                    _append_row(failures, [location, result.error])
                    continue
                assert case.scores is not None
                findings.add(row_number, result.label, case.truth, case.scores)
                names = [result.label, case.truth, *(reason.name for reason in result.concepts)]
                label, truth, *concepts = (-1 if name is None else words.setdefault(name, len(words)) for name in names)
                terms = (result.logit, result.bias, result.remainder, *(r.contribution for r in result.concepts))
                facts = [round(result.probability, 4), int(result.unknown), photos.add(case.thumbnail)]
                bases = [words.setdefault(reason.basis, len(words)) for reason in result.concepts]
                _append_row(rows, [location, label, truth, *facts, concepts, bases, [round(term, 2) for term in terms]])
                row_number += 1
            write_page(
                "ccbm.serve",
                "report.html",
                path,
                scripts=("reasons.js", "report.js"),
                rows=_read_back(rows),
                failures=_read_back(failures),
                tables={
                    "words": list(words),
                    "known": list(model.metadata.active().values()),
                    "strongest": findings.strongest(),
                    **photos.sources(),
                },
                findings=findings,
                basis_meanings=BASIS_MEANINGS,
                counts=counts,
                metadata=model.metadata,
                sha256=model.sha256,
                subject=subject,
            )
    except BaseException:
        shutil.rmtree(photos.folder, ignore_errors=True)
        raise
    for old in set(photo_folders(path)) - {photos.folder}:
        shutil.rmtree(old)


def is_report(path: Path) -> bool:
    """Whether ccbm wrote this page."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _GENERATOR_TAG in file.read(1024)


def photo_folders(page: Path) -> list[Path]:
    """The folders of thumbnails that were written for a page of this name."""
    pattern = re.compile(re.escape(page.name) + r"-photos-[0-9a-f]{8}")
    return [path for path in page.parent.iterdir() if pattern.fullmatch(path.name) and path.is_dir()]


class _Thumbnails:
    """A page's photos, which are embedded in it or, if they are many, stored beside it.

    Each run has a folder of its own, so the old page keeps its photos until the new one replaces it.
    """

    def __init__(self, page: Path) -> None:
        self.folder = page.with_name(f"{page.name}-photos-{secrets.token_hex(4)}")
        self._pending: dict[int, bytes] = {}
        self._count = 0

    def add(self, jpeg: bytes | None) -> int:
        """Store a photo and return its number, or -1 for none."""
        if jpeg is None:
            return -1
        self._pending[self._count] = jpeg
        self._count += 1
        if self._count > MAX_EMBEDDED_PHOTOS:
            for number, data in self._pending.items():
                file = self.folder / str(number // 1000) / f"{number}.jpg"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            self._pending.clear()
        return self._count - 1

    def sources(self) -> dict[str, object]:
        embedded = [f"data:image/jpeg;base64,{base64.b64encode(data).decode()}" for data in self._pending.values()]
        folder_url = quote(self.folder.name, errors="surrogateescape") if self._count > MAX_EMBEDDED_PHOTOS else None
        return {"photos": embedded, "folder": folder_url}


def _shorten_location(location: str | None) -> str:
    return "/".join(Path(location or "").parts[-2:])


def _append_row(file: IO[str], row: list[object]) -> None:
    """Write a row as an item of a JSON list in a script element, which no `<` can then end."""
    file.write(json.dumps(row, separators=(",", ":")).replace("<", "\\u003c") + ",\n")


def _read_back(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    yield from iter(lambda: file.read(2**16), "")
