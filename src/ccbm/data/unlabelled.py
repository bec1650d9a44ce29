"""Find the images to predict for. Their labels, where the data has any, only say whether a prediction is right."""

from collections.abc import Container
from pathlib import Path

from ccbm.data.class_folders import FolderTree
from ccbm.data.class_names import guess_class_names
from ccbm.data.examples import SPLIT_NAMES, Example, Split, match_split_name
from ccbm.data.folder_layout import read_folder_layout
from ccbm.data.folders import find_images, rehash_files
from ccbm.data.forms import DataForm, data_form
from ccbm.data.parquet import check_row_count, row_examples
from ccbm.data.parquet_shards import shards_by_split
from ccbm.errors import CcbmError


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
