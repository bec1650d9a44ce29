"""Read data of any form: find its layout, choose the splits, settle the classes' names, and say what was understood."""

import logging
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from ccbm.core.names import tidy
from ccbm.data.class_names import find_class_names, guess_class_names
from ccbm.data.columns import COLUMN_OPTIONS
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import (
    SPLIT_NAMES,
    Dataset,
    Example,
    Split,
    check_class_limits,
    match_split_name,
    settle_spellings,
)
from ccbm.data.folder_layout import FolderTree, read_folder_layout
from ccbm.data.folders import find_images, has_images, rehash_files, walk_images
from ccbm.data.layout import Layout, describe_examples
from ccbm.data.list_paths import ImageFinder
from ccbm.data.lists import check_listed_path, is_list_file, read_list_layout
from ccbm.data.options import FILE_NAMES, FOLDERS, ReadOptions, check_options, flag
from ccbm.data.parquet import check_row_count, is_parquet_file, read_schema, row_examples
from ccbm.data.parquet_layout import find_shards, read_parquet_layout, shards_by_split
from ccbm.errors import CcbmError, listing

log = logging.getLogger(__name__)

# A "file" is one that is none of the others: a single image, or no data at all.
DataForm = Literal["folder", "parquet", "list", "embeddings", "file"]


@dataclass(frozen=True)
class GivenFiles:
    """Labelled image files that a program gave as the argument `name`.

    `aliases` says what messages call those files that are the project's copies, such as `data#3`.
    """

    name: str
    paths: list[Path]
    labels: list[str]
    aliases: dict[Path, str]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class GivenEmbeddings:
    """The project's `.npz` copy of the labelled embeddings that a program gave as the argument `name`."""

    name: str
    path: Path

    def __str__(self) -> str:
        return self.name


# Labelled data. Its `str` is what messages call it.
DataSource = Path | GivenFiles | GivenEmbeddings


def data_form(path: Path) -> DataForm:
    """Decide which reader takes the data at `path`. A folder with shards is Parquet, unless it has more photos."""
    if path.is_dir():
        if not (shards := find_shards(path)):
            return "folder"
        if not has_images(path):
            return "parquet"
        rows = sum(map(_count_images, shards))
        return "folder" if any(islice(walk_images(path), rows, None)) else "parquet"
    if is_parquet_file(path):
        return "parquet"
    if is_list_file(path):
        return "list"
    return "embeddings" if is_embeddings_file(path) else "file"


def holds_image_shards(folder: Path) -> bool:
    return any(map(_count_images, find_shards(folder)))


def _count_images(shard: Path) -> int:
    try:
        return read_schema(shard).row_count
    except (CcbmError, ImportError):  # A table of something else, or an install that only serves.
        return 0


_FORM_NAMES = "a folder of images, a CSV, TSV, JSON Lines or text list, Parquet files or an .npz file"


def read_dataset(path: Path, models: list[str], split: Split = "train", options: ReadOptions | None = None) -> Dataset:
    """Read labelled data, or its `split` if it has several. An `.npz` file must hold the vectors of all `models`."""
    options = options or {}
    layout = find_layout(path, models, options)
    examples = _select(layout, layout.choose(split, options.get("test_split")))
    names, _ = find_class_names(_labels(examples), layout.folders, options.get("class_names"))
    return _load(layout, examples, names, options)


def read_training_and_test(
    data: DataSource, test: DataSource | None, models: list[str], options: ReadOptions, known: Container[str] = ()
) -> tuple[Dataset, Dataset | None]:
    """Read the training images, and the test images of `test` or else of `data`. `known` are the project's classes."""
    check_options(options)
    layout, test_split = find_layout(data, models, options), options.get("test_split")
    for option in (*COLUMN_OPTIONS, "config"):
        if options.get(option) not in (None, "none") and option not in layout.options:
            raise CcbmError(f"{flag(option)} does not apply to {data}, which is read by {layout.origin}. Leave it out.")
    parts = {"Training": (layout, layout.choose("train", test_split))}
    if test:
        is_same = isinstance(data, Path) and isinstance(test, Path) and test.resolve() == data.resolve()
        other = layout if is_same else find_layout(test, models, _for_test_data(options))
        parts["Test"] = other, other.choose("test", test_split)
    elif (own := layout.find_test_split(test_split)) and own != parts["Training"][1]:
        parts["Test"] = layout, own
    examples = {role: _select(*part) for role, part in parts.items()}
    names, names_file = find_class_names(
        _labels(examples["Training"]), layout.folders, options.get("class_names"), known
    )
    datasets = {role: _load(parts[role][0], examples[role], names, options) for role in parts}
    for source in {id(source): source for source, _ in parts.values()}.values():
        used = {role: splits for role, (own_layout, splits) in parts.items() if own_layout is source}
        _report(source, used, datasets, names_file)
    return datasets["Training"], datasets.get("Test")


def find_layout(data: DataSource, models: list[str], options: ReadOptions) -> Layout:
    """Find the labels and splits of some data. No image is read yet."""
    if isinstance(data, Path):
        return _read_path(data, models, options)
    if options.get("labels"):
        raise CcbmError(f"--labels is for a folder of images, and {data} is no folder. Leave it out.")
    if isinstance(data, GivenEmbeddings):
        return _read_embeddings_layout(data.path.resolve(), models, data.name)
    return _read_given_files(data)


def _read_given_files(given: GivenFiles) -> Layout:
    """Take a program's paths and labels as those of a list are taken."""
    if not given.paths:
        raise CcbmError(f"No image of {given} can be used.")
    check_class_limits(set(given.labels), given)
    names = {label: tidy(label) for label in set(given.labels)}
    finder = ImageFinder(Path.cwd())
    examples = []
    for row, (path, label) in enumerate(zip(given.paths, given.labels, strict=True)):
        place = f"{given}, row {row}"
        listed_path = str(path).strip()
        check_listed_path(listed_path, place)
        file = finder.follow(listed_path, finder.root, place) or finder.root / listed_path
        examples.append(Example(names[label], "", file, alias=given.aliases.get(path, "")))
    return Layout(given.name, {"": examples}, "its rows", options=COLUMN_OPTIONS)


def _read_path(path: Path, models: list[str], options: ReadOptions) -> Layout:
    if not path.exists():
        raise CcbmError(f"{path} does not exist. Name {_FORM_NAMES}.")
    if options.get("labels") and not path.is_dir():
        raise CcbmError(f"--labels is for a folder of images, and {path} is a file. Leave it out.")
    path = path.resolve()
    match "folder" if options.get("labels") else data_form(path):
        case "folder":
            _check_not_arrow(path)
            layout = read_folder_layout(path, options)
            if not options.get("labels") and holds_image_shards(path):
                raise _two_forms_error(path)
            return layout
        case "parquet":
            if path.is_dir() and FolderTree(path).has_clear_classes:
                raise _two_forms_error(path)
            return read_parquet_layout(path, options)
        case "list":
            return read_list_layout(path, options)
        case "embeddings":
            return _read_embeddings_layout(path, models)
    _check_not_arrow(path)
    raise CcbmError(f"{path} is not data that ccbm reads. Name {_FORM_NAMES}.")


def _two_forms_error(path: Path) -> CcbmError:
    return CcbmError(
        f"{path} holds images both as files and in Parquet files. "
        "Name the Parquet files' folder, or for the others pass --labels folders or --labels FILE."
    )


def _check_not_arrow(path: Path) -> None:
    folder = path.parent if path.suffix == ".arrow" else path
    load = f"datasets.load_from_disk({str(folder)!r})"
    if (folder / "dataset_dict.json").is_file():
        convert = f"for name, split in {load}.items(): split.to_parquet(f'parquet/{{name}}.parquet')"
    elif (folder / "state.json").is_file() and any(folder.glob("*.arrow")):
        convert = f"{load}.to_parquet('parquet/train.parquet')"
    else:
        return
    raise CcbmError(
        f"{folder} was written by Hugging Face's save_to_disk, whose Arrow files ccbm does not read. "
        f"Convert them in Python, then name the folder parquet: {convert}"
    )


def _read_embeddings_layout(path: Path, models: list[str], alias: str = "") -> Layout:
    file = read_embeddings(path, alias)
    for model in models:
        file.require_vectors(model)
    dataset = file.dataset()
    return Layout(
        alias or path, {"": dataset.examples}, "its arrays", classes=dataset.classes, load=lambda examples: examples
    )


def _for_test_data(options: ReadOptions) -> ReadOptions:
    """Leave out what is said of the training data alone: its list, and the column that divides it."""
    labels = options.get("labels")
    return options | {"labels": labels if labels in (FOLDERS, FILE_NAMES) else None, "split_column": None}


def _labels(examples: list[Example]) -> list[str]:
    return list(dict.fromkeys(example.label for example in examples))


def _select(layout: Layout, splits: list[str]) -> list[Example]:
    """Return the labelled examples of these splits, and say how many others there are."""
    examples = [example for split in splits for example in layout.splits.get(split, ())]
    if not (labelled := [example for example in examples if example.label]):
        where = f" in {listing(splits)}" if all(splits) else ""
        raise CcbmError(f"{layout.source} has no labels{where}. It needs class folders, or the columns path and label.")
    unlabelled = [example for example in examples if not example.label]
    if unlabelled:
        first = unlabelled[0]
        is_folder = isinstance(layout.source, Path) and layout.source.is_dir()
        unit = "images" if is_folder and first.row is None else "rows"
        log.warning(
            "Passing over %d %s without a label in %s, such as %s.", len(unlabelled), unit, layout.source, first.place
        )
    return labelled


def _load(layout: Layout, examples: list[Example], names: dict[str, str], options: ReadOptions) -> Dataset:
    """Give the examples their classes' final names, and their keys."""
    labels = _labels(examples)
    spelled = settle_spellings([names.get(label, label) for label in labels], layout.source, options.get("spellings"))
    final = {label: spelled[names.get(label, label)] for label in labels}
    if any(label != name for label, name in final.items()):
        examples = [replace(example, label=final[example.label]) for example in examples]
    # Where the data has no order of its own, that of its rows changes nothing.
    order = [final[label] for label in layout.classes if label in final] or sorted(final.values())
    return Dataset(list(dict.fromkeys(order)), layout.load(list(dict.fromkeys(examples))))


def _report(layout: Layout, used: dict[str, list[str]], datasets: dict[str, Dataset], names_file: Path | None) -> None:
    named = f", with the classes' names from {names_file.name}" if names_file else ""
    parts = (f"{role}: {describe_examples(datasets[role].examples, splits)}." for role, splits in used.items())
    log.info("Read %s by %s%s. %s", layout.source, layout.origin, named, " ".join(parts))
    if others := [name for name in layout.splits if not any(name in splits for splits in used.values())]:
        log.warning("Passing over the rest of %s: %s.", layout.source, layout.describe_splits(others))
    for note in layout.notes:
        log.warning("%s", note)


def locate_split(path: Path, split: Split) -> tuple[DataForm, list[Path]]:
    """Return the form of the data at `path`, and the Parquet files or the one folder or file that hold `split`."""
    form = data_form(path)
    if form == "parquet" and path.is_dir():
        shards = shards_by_split(path)
        return form, shards[match_split_name(shards, split, path)]
    folders = FolderTree(path).split_folders if form == "folder" else {}
    found = next((folders[name] for name in SPLIT_NAMES[split] if name in folders), [])
    return form, found if len(found) == 1 and "train" in folders else [path]


def find_labels(folder: Path, known: Container[str]) -> dict[Path, str]:
    """Return the labels that training would give to a folder's images, or none if it would not know them."""
    try:
        layout = read_folder_layout(root := folder.resolve(), {})
    except CcbmError:
        return {}
    examples = [example for split in layout.splits.values() for example in split if example.label]
    names = guess_class_names({example.label for example in examples}, layout.folders, known)
    return {folder / example.path.relative_to(root): names[example.label] for example in examples}


def read_any_images(path: Path) -> list[Example]:
    """Read the images of a folder at any depth, or of Parquet files, without their labels."""
    path = path.resolve()
    if data_form(path) == "parquet":
        check_row_count(files := locate_split(path, "train")[1])
        return [example for file in files for example in row_examples(file)]
    if not (photos := find_images(path)):
        raise CcbmError(f"{path} holds no images. Name a folder of images, or Parquet files.")
    return rehash_files([Example("", "", photo) for photo in photos])
