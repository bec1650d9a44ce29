"""The models being served, by task, kept in step with their files."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.core.files import file_version
from ccbm.errors import CcbmError, listing
from ccbm.onnx_io.contract import EXPORTS_FOLDER, FEATURES_OUTPUT
from ccbm.serve.model import ExportedModel, Outputs
from ccbm.serve.web.limits import Refusal

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Version:
    """`entry` takes the input. It is `head` itself, or another task's file that lends a head-only one its backbone."""

    entry: ExportedModel
    head: ExportedModel

    @property
    def task(self) -> int:
        return self.head.metadata.provenance.task

    def run(self, batch: NDArray[Any]) -> list[Outputs]:
        rows = self.entry.run(batch)
        if self.head is self.entry:
            return rows
        own = self.head.run(np.stack([row[FEATURES_OUTPUT] for row in rows]))
        return [row | replaced for row, replaced in zip(rows, own, strict=True)]


class Versions:
    """`source` is a file, or a folder of them such as a project. `rejected` says why a file is not served.

    `current` is only ever replaced whole, so a request keeps the version that it started with.
    """

    def __init__(self, source: Path) -> None:
        self._source = source
        self._seen: dict[Path, tuple[int, ...]] = {}
        self._models: dict[Path, ExportedModel] = {}
        self.current: dict[int, Version] = {}
        self.rejected: dict[Path, str] = {}
        self.refresh()
        if not self.current:
            output = source / "model.onnx" if source.is_dir() else source
            missing = f"There is no model in {source}. Make one with: cc cbm export -o {output}"
            raise CcbmError(next(iter(self.rejected.values()), missing))

    def get(self, task: int | None) -> Version:
        """By default the latest."""
        current = self.current
        if task is not None and task not in current:
            raise Refusal(404, f"There is no model of task {task}. The tasks served: {listing(current, limit=50)}.")
        return current[max(current) if task is None else task]

    def refresh(self) -> None:
        files = self._files()
        changed = [path for path, version in files.items() if self._seen.get(path) != version]
        if not changed and files.keys() == self._seen.keys():
            return
        models = {path: model for path, model in self._models.items() if path in files}
        rejected = {path: reason for path, reason in self.rejected.items() if path in files and path not in changed}
        for path in changed:
            try:
                models[path] = self._load(path, files[path])
            except (CcbmError, OSError) as error:
                rejected[path] = str(error)
                if self.current or len(files) > 1:
                    log.warning("Not served: %s", error)
        found = _arranged([models[path] for path in files if path in models])
        self._seen, self.rejected = files, rejected
        # While a file is being moved away and another put in its place, the old models go on.
        if found and (not self.current or _takes_images(found) or not _takes_images(self.current)):
            if self.current and found != self.current:
                latest = found[max(found)]
                log.info("Now serving task %s; the latest is %s.", listing(found, limit=50), latest.head.sha256[:12])
            self._models, self.current = models, found
        else:
            self._models |= models

    def _files(self) -> dict[Path, tuple[int, ...]]:
        """Oldest first. A hidden file is one that is still being written."""
        paths = [self._source]
        if self._source.is_dir():
            paths = [*self._source.glob(f"{EXPORTS_FOLDER}/[!.]*.onnx"), *self._source.glob("[!.]*.onnx")]
        found = []
        for path in paths:
            try:
                found.append((path.stat().st_mtime_ns, path, file_version(path)))
            except (OSError, CcbmError):
                continue
        return {path: version for _, path, version in sorted(found)}

    def _load(self, path: Path, version: tuple[int, ...]) -> ExportedModel:
        model, old = ExportedModel(path), self._models.get(path)
        if file_version(path) != version:
            raise CcbmError(f"{path} changed while it was being read.")
        if old and old.preprocessing and not model.preprocessing:
            raise CcbmError(f"{path} is now head-only, and cannot take the images that clients send.")
        size = model.preprocessing.size if model.preprocessing else 0
        probe = np.full((1, size, size, 3), 128, np.uint8) if size else np.ones((1, model.input.shape[1]), np.float32)
        try:
            (outputs,) = model.run(probe)
            sound = np.isfinite(outputs["logits"]).all() and len(outputs["logits"]) == len(model.metadata.classes)
        except Exception:  # onnxruntime's errors share no base class.
            sound = False
        if not sound:
            raise CcbmError(f"{path} is damaged: it opens, but gives no answer. Export it again: cc cbm export")
        return model


def _takes_images(versions: dict[int, Version]) -> bool:
    return any(version.entry.preprocessing for version in versions.values())


def _arranged(models: list[ExportedModel]) -> dict[int, Version]:
    """Of two files for one task, the later in `models`. Head-only files serve the tasks before the last whole one."""
    whole = {model.metadata.provenance.task: model for model in models if model.preprocessing}
    versions = {task: Version(model, model) for task, model in whole.items()}
    for head in (model for model in models if not model.preprocessing):
        made = head.metadata.provenance
        if not whole:
            versions[made.task] = Version(head, head)
        elif made.task < max(whole) and made.task not in whole:
            entry = whole[max(whole)]
            if (entry.metadata.provenance.backbone, entry.metadata.provenance.revisions) == (
                made.backbone,
                made.revisions,
            ):
                versions[made.task] = Version(entry, head)
    return dict(sorted(versions.items()))
