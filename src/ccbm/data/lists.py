"""Lists of images with their labels and splits."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from ccbm.core import limits
from ccbm.core.names import name_key, tidy
from ccbm.data.class_names import guess_class_names
from ccbm.data.columns import (
    COLUMN_OPTIONS,
    MissingColumnError,
    SplitColumn,
    choice_error,
    choose_split_column,
    find_named_column,
    is_boolean,
)
from ccbm.data.examples import Split, match_split_name
from ccbm.data.folders import search_images
from ccbm.data.layout import UNLABELED, Entry, Layout, group_by_split, is_aside, name_words, split_in, split_named
from ccbm.data.list_paths import ImageFinder, Listed
from ccbm.data.list_tables import ID_COLUMNS, IMAGE_COLUMNS, LIST_SUFFIXES, NESTED, names_image, read_list_table
from ccbm.data.options import ReadOptions
from ccbm.data.tables import LABEL_COLUMNS, find_column, pick_cells, read_truth
from ccbm.errors import CcbmError, listing

_LIKELY_LABEL_COLUMNS = (
    *("label name", "category name", "target", "species", "breed", "diagnosis", "dx", "y"),
    *("class id", "label id", "category id", "class index"),
)
_NEVER_IN_PATHS = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # The other surrogates stand for undecodable bytes.
_DISTINCT_CELLS = 100  # Enough to know a column of splits, or of ones and zeros.
_SAMPLE_ROWS = 100
_OR_NAME = "Mend it, or if one column has the labels, name it with --label-column NAME."


def is_list_file(path: Path) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES and not path.is_dir()


def dataset_folder(path: Path) -> Path:
    """Return the folder in which to look for a list's images. Lists often have a folder of their own."""
    return path.parent.parent if is_aside(path.parent.name) and not any(search_images(path.parent)) else path.parent


@dataclass(frozen=True)
class _Columns:
    """The columns in use. Several `labels` are one for each class, with a 1 in the image's."""

    image: int
    labels: list[int] = field(default_factory=list)
    split: SplitColumn | None = None


class ImageList:
    """A list of images. Its labels are in a column with a usual name or one of `label_names`, or in one a class.

    With `guess`, they may also be in the only column that is left, and a choice among several is an error.
    """

    def __init__(self, path: Path, options: ReadOptions, guess: bool = True, label_names: Sequence[str] = ()) -> None:
        self.path, self._options = path, options
        self._table = read_list_table(path, options.get("image_column"))
        self._header = self._table.header or ["path", "label", "split"]
        self._sample = [cells for _, cells in islice(self._table.rows(), _SAMPLE_ROWS)]
        if not self._sample:
            raise MissingColumnError(f"{path} lists no images. It needs the columns path and label.")
        self._columns = self._choose_columns(guess, label_names)

    @property
    def has_only_ids(self) -> bool:
        """Whether neither a header nor an extension shows that this file is about images."""
        return self._table.header is None and not any(names_image(cells[0]) for cells in self._sample)

    @property
    def label_heading(self) -> str:
        return self._header[self._columns.labels[0]] if len(self._columns.labels) == 1 else ""

    def describe(self) -> str:
        """Say which columns are used, and which are not."""
        header, columns = self._table.header, self._columns
        if header is None:
            return "a path and a label in each" if any(cells[1] for cells in self._sample) else "a path in each"
        used = {columns.image: "images"} | ({columns.split.position: "splits"} if columns.split else {})
        parts = [f"{role} in {header[column]!r}" for column, role in used.items()]
        if columns.labels:
            parts.insert(1, f"labels in {self.label_heading!r}" if self.label_heading else "a column for each class")
        unused = [repr(name) for column, name in enumerate(header) if name and column not in [*used, *columns.labels]]
        return ", ".join(parts) + (f"; not used: {listing(unused)}" if unused else "")

    def read_entries(self, finder: ImageFinder) -> list[Entry]:
        """Find each row's file. Without a column of splits, the list's own name may give its split."""
        rows = list(self._read_rows())
        files = finder.locate(rows, self.path)
        if self.has_only_ids:
            if not any(map(_exists, files)):
                raise MissingColumnError(
                    f'{self.path} has no header "path,label", and no row that starts with an image and its label.'
                )
            if not _exists(files[0]):  # An unknown header.
                rows, files = rows[1:], files[1:]
        return [Entry(file, row.label, row.split) for file, row in zip(files, rows, strict=True)]

    @cached_property
    def _values(self) -> list[set[str]]:
        values: list[set[str]] = [set() for _ in self._header]
        for _, cells in self._table.rows():
            for own, cell in zip(values, cells, strict=False):
                if len(own) < _DISTINCT_CELLS:
                    own.add(cell[: limits.CLASS_NAME.most])
        return values

    def _choose_columns(self, guess: bool, label_names: Sequence[str]) -> _Columns:
        header, options = self._header, self._options
        image = self._choose_image_column()
        label = find_named_column(header, options, "label_column", self.path)
        if label is None:
            label = find_column(header, [*LABEL_COLUMNS, *map(name_key, label_names)])
        others = [column for column, name in enumerate(header) if name and column not in (image, label)]
        if self._table.header is None and not self._sample[0][2]:
            others = []
        if label is None and len(likely := self._find_likely_labels(others)) == 1:
            label = others.pop(others.index(likely[0]))
        one_hot = [] if label is not None else self._find_class_columns(others)
        others = [column for column in others if column not in one_hot]
        split = choose_split_column(header, others, lambda column: self._values[column], options, self.path)
        others = [column for column in others if not split or column != split.position]
        if label is None and not one_hot and guess:
            label = self._guess_label_column(others)
        return _Columns(image, one_hot if label is None else [label], split)

    def _choose_image_column(self) -> int:
        header = self._header
        if (named := find_named_column(header, self._options, "image_column", self.path)) is not None:
            return named
        with_files = [c for c in range(len(header)) if any(names_image(*pick_cells(row, [c])) for row in self._sample)]
        usual = find_column(header, IMAGE_COLUMNS)
        if usual is not None and (usual in with_files or not with_files):
            return usual
        if len(with_files) > 1:
            raise choice_error(self.path, "image", [header[column] for column in with_files])
        if (column := with_files[0] if with_files else find_column(header, ID_COLUMNS)) is None:
            raise MissingColumnError(
                f"{self.path} has no column of images, only {listing(header, limit=10)}. "
                "Name it path, or pass --image-column NAME."
            )
        return column

    def _find_likely_labels(self, candidates: list[int]) -> list[int]:
        return [c for c in candidates if find_column([self._header[c]], _LIKELY_LABEL_COLUMNS) is not None]

    def _find_class_columns(self, candidates: list[int]) -> list[int]:
        """Return the columns that are mostly ones and zeros, if most rows have a 1 in just one of them."""
        truths = {c: [read_truth(*pick_cells(cells, [c])) for cells in self._sample] for c in candidates}
        columns = [
            column
            for column, own in truths.items()
            if (2 * own.count(None) < len(own) or is_boolean(self._values[column]))
            and not (name_words(self._header[column])[:1] == ("is",) and split_named(self._header[column]))
        ]
        ones = [row.count(True) for row in zip(*map(truths.__getitem__, columns), strict=True)]
        return columns if len(columns) > 1 and 2 * ones.count(1) > len(ones) - ones.count(0) else []

    def _guess_label_column(self, candidates: list[int]) -> int | None:
        candidates = [c for c in candidates if name_key(self._header[c]) not in ("id", "index", "split", "subset")]
        if len(candidates) > 1:
            likely = self._find_likely_labels(candidates) or candidates
            raise choice_error(self.path, "label", [self._header[column] for column in likely])
        return next(iter(candidates), None)

    def _read_rows(self) -> Iterator[Listed]:
        columns, width, own_split = self._columns, len(self._header), split_in(self.path.stem)
        labels: dict[str, str] = {}
        splits: dict[str, str] = {}
        positions = [columns.image, columns.split.position if columns.split else None, *columns.labels]
        for line, cells in self._table.rows():
            place = f"{self.path}, line {line}"
            if len(cells) > width:
                raise CcbmError(
                    f"{place}: {len(cells)} cells where {width} are expected. "
                    'Use the header "path,label", and quote a cell that has a comma.'
                )
            path, split, *marks = picked = pick_cells(cells, positions)
            if NESTED in picked:
                raise CcbmError(f"{place}: an image has one path and one label, each a string.")
            check_listed_path(path, place)
            label = self._read_marks(marks, place) if len(marks) > 1 else "".join(marks)
            if label not in labels:
                limits.CLASS_NAME.check_length(label, place)
                if label and len(labels) - ("" in labels) >= limits.CLASSES.most:
                    raise limits.CLASSES.error(self.path)
                labels[label] = tidy(label)
            if split not in splits:
                splits[split] = (
                    columns.split.read(split[: limits.CLASS_NAME.most], place) if columns.split else own_split
                )
            yield Listed(line, path, labels[label], splits[split])

    def _read_marks(self, marks: list[str], place: str) -> str:
        """Return the class whose column has a 1."""
        names = []
        for column, mark in zip(self._columns.labels, marks, strict=True):
            if mark and (truth := read_truth(mark)) is not False:
                if truth is None:
                    raise CcbmError(
                        f"{place}: {mark!r:.60} under {self._header[column]!r} is neither 1 nor 0. {_OR_NAME}"
                    )
                names.append(self._header[column])
        if len(names) > 1:
            raise CcbmError(f"{place}: an image has one class, but this has {listing(names)}. {_OR_NAME}")
        return "" if not names or split_named(names[0]) == UNLABELED else names[0]


def check_listed_path(path: str, place: str) -> None:
    if not path or _NEVER_IN_PATHS.search(path):
        raise CcbmError(f"{place}: there is no path. The columns are path and label.")
    limits.PATH.check_length(path, place)


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # A name that is too long.
        return False


def read_list_layout(path: Path, options: ReadOptions, root: Path | None = None, guess: bool = True) -> Layout:
    """Read a list as a dataset. Its images may be anywhere below `root`, by default the dataset's folder."""
    image_list, root = ImageList(path, options, guess), root or dataset_folder(path)
    entries = image_list.read_entries(ImageFinder(root))
    origin = image_list.describe() + _describe_folders(entries, root)
    if not any(entry.split for entry in entries) and (by_folder := _split_by_folders(entries, root, options)):
        entries, origin = by_folder, f"{origin}; splits by folder"
    folders = list(dict.fromkeys([path.parent, root]))
    return Layout(path, group_by_split(entries), f"its rows ({origin})", options=COLUMN_OPTIONS, folders=folders)


def read_list_rows(path: Path, split: Split, known: Container[str] = ()) -> list[tuple[Path, str | None]]:
    """Read each image's path, and its label if it has one. Where the list has several splits, read only `split`."""
    layout = read_list_layout(path, {}, guess=False)
    examples = layout.splits[match_split_name(layout.splits, split, path)]
    names = guess_class_names({example.label for example in examples} - {""}, layout.folders, known)
    return [(example.path, names.get(example.label)) for example in examples]


def _describe_folders(entries: Sequence[Entry], root: Path) -> str:
    """Name the folders in `root` where the first listed files were found."""
    parents = {entry.path.parent for entry in entries[:: len(entries) // _SAMPLE_ROWS + 1]}
    names = {parent.parts[len(root.parts)] for parent in parents if root in parent.parents}
    return f"; files in {listing(sorted(names), limit=3)}" if names else ""


def _split_by_folders(entries: list[Entry], root: Path, options: ReadOptions) -> list[Entry]:
    """Give the entries the splits that their folders name, if all lie in such folders, and not all in the same."""

    @cache
    def find_split(folder: Path, label: str) -> str:
        names = folder.parts[len(root.parts) :] if root in folder.parents else ()
        return next((split for name in names if name != label and (split := split_named(name))), "")

    splits = [find_split(entry.path.parent, entry.label) for entry in entries]
    if options.get("split_column") or "" in splits or "train" not in splits or len(set(splits)) < 2:
        return []
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]
