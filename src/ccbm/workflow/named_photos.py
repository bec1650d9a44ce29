"""Find the photos that a user names for forgetting: by their content, by a recorded path, in a list or by class."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ccbm.core.files import digest_file
from ccbm.core.fingerprints import fingerprint
from ccbm.core.names import name_key
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example, digests_of
from ccbm.data.folders import has_images, rehash_files
from ccbm.data.in_memory import Data, as_image, as_image_file, is_one_image, is_path, is_vector, read_inputs
from ccbm.data.lists import is_list_file, read_photo_list
from ccbm.data.originals import inspect_photos
from ccbm.data.parquet import row_examples
from ccbm.data.reading import data_form, read_any_images
from ccbm.embedding.vector_cache import VectorCache
from ccbm.errors import ArgumentError, CcbmError, ImageError, listing
from ccbm.history.history import History
from ccbm.history.places import purged_places
from ccbm.store.copies import save_embeddings, save_image
from ccbm.store.decisions import DecisionStore
from ccbm.store.inboxes import inbox_folders, open_inbox
from ccbm.store.layout import Item
from ccbm.store.store import Store
from ccbm.workflow.photo_paths import PathIndex

log = logging.getLogger(__name__)


@dataclass
class NamedPhotos:
    """The examples that some task has `recorded`, and the `given` files that the project knows in any way.

    `classes` are the ids of those whose purged photos are named too, without their files. A folder that is named
    `may_lack_purged` photos that came from it.
    """

    recorded: set[Example] = field(default_factory=set)
    given: set[Example] = field(default_factory=set)
    classes: set[int] = field(default_factory=set)
    may_lack_purged: bool = False

    @property
    def fingerprints(self) -> set[int]:
        return set(fingerprint(list(digests_of([*self.recorded, *self.given]))).tolist())


class PhotoFinder:
    """Gathers `named` photos. What a program gives from memory is saved by `scratch`."""

    def __init__(self, history: History, scratch: Store) -> None:
        self._history = history
        self._scratch = scratch
        self._tasks = [*history, *history.undone]
        decisions = DecisionStore(history.store)
        self._decided = [example for decision in decisions.log().decisions for example in decisions.examples(decision)]
        self._examples = [example for task in self._tasks for example in task.examples.all if example.key]
        self._examples += self._decided
        self._purged = history.store.purged_photos()
        self._has_purged_tasks = any(task.record.lost_images for task in self._tasks)
        self._unknown: list[str] = []
        self.named = NamedPhotos()

    def find(self, photos: Data, classes: Iterable[str]) -> NamedPhotos:
        """Find all that is named, or raise."""
        for name in classes:
            self._add_class(name)
        if photos is not None:
            self._add_data([photos] if is_path(photos) or is_one_image(photos) or is_vector(photos) else photos)
        if self._unknown:
            raise CcbmError(
                f"The project has no photo {listing(self._unknown, limit=5)}, so nothing was forgotten. "
                "Leave out any that were forgotten before. If a photo was purged, its file is needed, since a purge "
                "keeps no path, and a copy that was cropped, resized or compressed again counts as another photo. "
                "Without the file, forget its whole class: cc forget --class NAME"
            )
        self.named.recorded.update(self._twins(self.named.recorded))
        return self.named

    def _add_class(self, name: str) -> None:
        catalogue = self._history.catalogue
        labels = {label for task in self._tasks for label in task.record.image_classes}
        if name in catalogue or name not in labels:  # Otherwise only a rolled-back task has it.
            class_id = catalogue.id_of(name)
            if name_key(name) != name_key(catalogue.names[class_id]):
                raise CcbmError(
                    f"{name} is now {catalogue.names[class_id]}, which may have other classes' photos too. "
                    "To forget all of those, give that name. Otherwise name the photos or their folder."
                )
            own = {label for label in labels if label in catalogue and catalogue.id_of(label) == class_id}
            if any(task.record.lost_images and own.intersection(task.record.image_classes) for task in self._tasks):
                self._require_unmoved(name, own)
                self.named.classes.add(class_id)
        else:
            own = {name}
        if not own:
            raise CcbmError(f"{name} has no photos. To take it out of the model, run: cc classes retire {name!r}")
        standing = [self._history.standing(task) for task in self._history]
        present = [example for split in standing for example in split.training + split.test]
        keys = {example.key for example in present}
        undone = (example for task in self._history.undone for example in task.examples.all)
        others = (example for example in (*undone, *self._decided) if example.key and example.key not in keys)
        self.named.recorded.update(example for example in (*present, *others) if example.label in own)

    def _require_unmoved(self, name: str, labels: set[str]) -> None:
        """Raise if photos were corrected into a class or out of it, which leaves a share of them in other classes."""
        for task in self._tasks:
            if task.record.relabelled and labels.intersection([*task.record.relabelled, *task.record.image_classes]):
                raise CcbmError(
                    f"Photos of {name} are purged, and task {task.number} moved some between classes. "
                    "So their files are needed: name those in place of the class."
                )

    def _add_data(self, data: Data) -> None:
        rows = read_inputs(data, "photos")
        if rows.embeddings is not None:
            path = save_embeddings(self._scratch, rows.embeddings, ["photos"] * len(rows))
            self._add_all(read_embeddings(path, "photos").dataset().examples)
            return
        files = []
        for row, item in enumerate(rows.images):
            try:
                image = as_image(item)
                if isinstance(image, str | os.PathLike):
                    self._add_name(os.fspath(image), Path(), may_be_list=True)
                else:
                    path = save_image(self._scratch, as_image_file(image))
                    files.append(Example("", digest_file(path), path, alias=f"photos#{row}"))
            except ImageError as error:
                raise ArgumentError(f"Row {row} of photos: {error}.") from error
        self._add_all(files)

    def _add_name(self, name: str, folder: Path, may_be_list: bool) -> None:
        """Add what a path stands for. `folder` is where it counts from."""
        if not name.strip():
            raise CcbmError("A photo's path is empty.")
        path = Path(os.path.realpath(folder / name))
        is_file = os.path.isfile(path)  # noqa: PTH113 - `is_file` raises on a name too long
        if is_file and may_be_list and is_list_file(path):
            for entry in read_photo_list(path, self._is_folder_or_digest):
                is_beside = self._is_folder(path.parent / Path(entry.replace("\\", "/")).parent)
                self._add_name(entry, path.parent if is_beside else Path(), may_be_list=False)
        elif os.path.isdir(path) or (not is_file and self._recorded_within(path)):  # noqa: PTH112
            self._add_folder(path)
        elif is_file and data_form(path) in ("parquet", "embeddings"):
            self._add_all(_read_rows(path))
        else:
            self._add_one(name, path, folder)

    def _is_folder_or_digest(self, name: str, folder: Path) -> bool:
        return name in self._by_digest or self._is_folder(folder / name)

    def _is_folder(self, path: Path) -> bool:
        """Say whether a folder is there, or was when photos were read from it."""
        return os.path.isdir(path) or Path(os.path.realpath(path)) in self._containers  # noqa: PTH112

    def _add_folder(self, path: Path) -> None:
        """Add what was learned from a folder, and the known photos that it has now."""
        self.named.may_lack_purged |= self._has_purged_tasks
        is_readable = path.is_dir() and (data_form(path) == "parquet" or has_images(path))
        files = inspect_photos(read_any_images(path)) if is_readable else []
        known = list(filter(self._is_known, files))
        recorded = self._recorded_within(path)
        if not (known or recorded):
            self._unknown.append(f"in {path}")
        elif len(known) < len(files):
            log.warning("Passing over %d photos in %s that the project does not have.", len(files) - len(known), path)
        self.named.recorded.update(recorded)
        self._add_all(known)

    def _add_one(self, name: str, path: Path, folder: Path) -> None:
        """Add the photo that is at a path, or that was recorded there. The two must not be different ones."""
        files = inspect_photos(_read_one(path))
        known = list(filter(self._is_known, files))
        recorded = self._by_location.get(str(path), [])
        if not (recorded or files):
            recorded = self._by_digest.get(name) or self._match_path(name, folder)
        candidates = [*known, *self._twins(known), *recorded]
        first = digests_of([*candidates[:1], *self._twins(candidates[:1])])
        if any(first.isdisjoint(example.digests) for example in candidates):
            options = {e.key: f"{e.key} ({e.label or 'the file as it is now'}, {e.location})" for e in candidates}
            raise CcbmError(
                f"{name} could be any of {listing(options.values(), limit=5)}. "
                "Give more of its path, or the digest of the one that you mean."
            )
        if not candidates:
            self._unknown.append(name)
        self.named.recorded.update(recorded)
        self._add_all(known)

    def _match_path(self, name: str, folder: Path) -> list[Example]:
        """List the examples at a path that is spelled otherwise, or only in part."""
        found = self._paths.match(name, folder)
        has_lost_paths = len(self._purged.values) or self._has_purged_tasks
        if found and has_lost_paths and not self._paths.at(name, folder):
            raise CcbmError(
                f"{name} could be {listing((example.location for example in found), limit=3)}, or a photo that was "
                "purged or forgotten. Give its whole path. If it was purged, its file is needed."
            )
        return found

    def _add_all(self, files: list[Example]) -> None:
        for file in inspect_photos(files):
            if self._is_known(file):
                self.named.given.add(file)
                self.named.recorded.update(self._twins([file]))
            else:
                self._unknown.append(file.place)

    def _is_known(self, file: Example) -> bool:
        digests = list(file.digests)
        if (
            self._twins([file])
            or self._purged.among(digests)
            or not self._waiting.isdisjoint([*digests, file.path.stem])
        ):
            return True
        return any(not cache.missing([file.cache_key]) for cache in self._caches)

    def _twins(self, photos: Iterable[Example]) -> list[Example]:
        """List the recorded examples that have one of these photos' files or pixels."""
        return [example for known in digests_of(photos) for example in self._by_digest.get(known, ())]

    def _recorded_within(self, path: Path) -> list[Example]:
        """List the examples that were read from a folder, or from a file of many."""
        files = {file for file in self._files if file.is_relative_to(path)} if path in self._containers else ()
        return [example for example in self._examples if example.path in files] if files else []

    @cached_property
    def _files(self) -> set[Path]:
        return {example.path for example in self._examples}

    @cached_property
    def _containers(self) -> set[Path]:
        folders = {parent for folder in {file.parent for file in self._files} for parent in (folder, *folder.parents)}
        return folders | {example.path for example in self._examples if example.row is not None}

    @cached_property
    def _by_digest(self) -> dict[str, list[Example]]:
        found = defaultdict(list)
        for example in self._examples:
            for known in {example.key, *example.pixels}:
                found[known].append(example)
        return dict(found)

    @cached_property
    def _by_location(self) -> dict[str, list[Example]]:
        found = defaultdict(list)
        for example in self._examples:
            found[example.location].append(example)
        return dict(found)

    @cached_property
    def _paths(self) -> PathIndex[Example]:
        return PathIndex((example, example) for example in self._examples)

    @cached_property
    def _waiting(self) -> set[str]:
        """The digests of the photos in inboxes."""
        inboxes = filter(None, map(open_inbox, inbox_folders(self._history.store.root)))
        return {photo.key for inbox in inboxes for photo in inbox.photos()}

    @cached_property
    def _caches(self) -> list[VectorCache]:
        """They also have the photos of removed tasks, and those that were only looked through for labelling."""
        paths = self._history.store.layout.find(Item.IMAGE_CACHE)
        return [VectorCache(folder) for path in paths for folder in path.iterdir()]


def _read_rows(path: Path) -> list[Example]:
    return row_examples(path) if data_form(path) == "parquet" else read_embeddings(path).dataset().examples


def _read_one(path: Path) -> list[Example]:
    """Read the file at a path, or the row that `FILE#ROW` stands for. Return nothing if it is gone."""
    if os.path.isfile(path):  # noqa: PTH113
        return rehash_files([Example("", "", path)])
    name, _, row = str(path).rpartition("#")
    if not (row.isdecimal() and os.path.isfile(name) and data_form(Path(name)) in ("parquet", "embeddings")):  # noqa: PTH113
        return []
    if data_form(Path(name)) == "parquet":
        return row_examples(Path(name))[int(row) :][:1]
    file = read_embeddings(Path(name))
    return [Example("", file.key(int(row)), file.path, int(row))] if int(row) < len(file.labels) else []


def require_placed(history: History, named: NamedPhotos) -> None:
    """Raise if a photo was purged without a record of where it was learned."""
    purged = history.store.purged_photos()
    files = [e for e in named.given if purged.among(e.digests) and not purged.forgotten.among(e.digests)]
    tasks = (*history, *history.undone) if files else ()
    placed = [known for task in tasks for place in purged_places(task) for known in place.fingerprints]
    for file in files:
        if not np.isin(fingerprint(file.digests), placed).any():
            raise CcbmError(
                f"An earlier ccbm purged {file.place}, and kept no record of whether or where it was learned. So it "
                "cannot be taken out alone, and nothing was forgotten. To forget its class, run: cc forget --class NAME"
            )
