"""Open a dataset in whichever form it has, and come back for its examples later."""

from pathlib import Path
from typing import Literal

from ccbm.core.files import digest_bytes, digest_file
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, Split, match_split_name
from ccbm.data.folders import find_images, read_class_folders, rehash_files, split_folders
from ccbm.data.images import read_image_bytes
from ccbm.data.lists import is_list_file, list_splits, read_list
from ccbm.data.parquet import (
    check_row_count,
    is_parquet_file,
    parquet_files,
    parquet_splits,
    read_parquet,
    row_bytes,
    row_examples,
    row_key,
)
from ccbm.errors import CcbmError, ImageError

_FORM_NAMES = "a folder of class folders, a CSV, TSV or JSON Lines list, Parquet files or an .npz file"
# A "file" is one that is none of the others: a single image, or no data at all.
DataForm = Literal["folder", "parquet", "list", "embeddings", "file"]


def data_form(path: Path) -> DataForm:
    """Decide which reader takes the data at `path`. A folder is Parquet if it holds shards and no image."""
    if path.is_dir():
        return "parquet" if not find_images(path) and parquet_splits(path) else "folder"
    if is_parquet_file(path):
        return "parquet"
    if is_list_file(path):
        return "list"
    return "embeddings" if is_embeddings_file(path) else "file"


def locate_split(path: Path, split: Split) -> tuple[DataForm, list[Path]]:
    """Return the form of the data at `path`, and the Parquet files or the one folder or file that hold `split`."""
    form = data_form(path)
    if form == "parquet":
        return form, parquet_files(path, split)
    folders = split_folders(path) if form == "folder" else {}
    if len(folders) > 1:
        return form, [folders[match_split_name(folders, split, path)]]
    return form, list(folders.values()) or [path]


def has_test_split(path: Path) -> bool:
    """Whether the data holds test images beside its training images."""
    splits: set[str] = set()
    match data_form(path):
        case "list":
            splits = list_splits(path)
        case "folder":
            splits = set(split_folders(path))
        case "parquet" if path.is_dir():
            splits = set(parquet_splits(path))
    return all(splits.intersection(names) for names in SPLIT_NAMES.values())


def read_dataset(path: Path, models: list[str], split: Split = "train") -> Dataset:
    """Read labelled data, or its `split` if it has several. An `.npz` file must hold the vectors of all `models`."""
    if not path.exists():
        raise CcbmError(f"{path} does not exist. Name {_FORM_NAMES}.")
    form, paths = locate_split(path.resolve(), split)
    if form == "parquet":
        return read_parquet(paths)
    (path,) = paths
    if form == "folder":
        return read_class_folders(path)
    if form == "list":
        return read_list(path, split)
    if form == "file":
        raise CcbmError(f"{path} is not data that ccbm reads. Name {_FORM_NAMES}.")
    file = read_embeddings(path)
    for model in models:
        file.require_vectors(model)
    return file.dataset()


def read_any_images(path: Path) -> list[Example]:
    """Read the images of a folder at any depth, or of Parquet files, without their labels."""
    path = path.resolve()
    if data_form(path) == "parquet":
        check_row_count(files := parquet_files(path, "train"))
        return [example for file in files for example in row_examples(file)]
    if not (photos := find_images(path)):
        raise CcbmError(f"{path} holds no images. Name a folder of images, or Parquet files.")
    return rehash_files([Example("", "", photo) for photo in photos])


def is_embedding(example: Example) -> bool:
    return example.row is not None and example.path.suffix.lower() == ".npz"


def still_exists(example: Example) -> bool:
    """Whether the example is still where it was found. Another month's file may have taken the name."""
    if not example.path.is_file():
        return False
    if example.row is None:
        return True
    if is_parquet_file(example.path):
        return row_key(example.path, example.row) == example.key
    file = read_embeddings(example.path)
    return example.row < len(file.labels) and file.key(example.row) == example.key


def image_bytes(example: Example) -> bytes:
    """Read the example's file or row as it is now. Rows are quickest to read in `read_order`."""
    return read_image_bytes(example.path) if example.row is None else row_bytes(example.path, example.row)


def read_verified_bytes(example: Example) -> bytes:
    try:
        data = image_bytes(example)
    except ImageError as error:
        raise CcbmError(f"{example.location} {error}. Mend or delete it, then run the command again.") from error
    if digest_bytes(data) != example.key:
        raise CcbmError(f"{example.location} changed while it was being read. Run the command again.")
    return data


def find_photo(example: Example) -> Path | bytes | None:
    """The example's picture, unless it has none, is gone, or another has taken its place."""
    if is_embedding(example) or not still_exists(example):
        return None
    if example.row is not None:
        return image_bytes(example)
    return example.path if digest_file(example.path) == example.key else None


def read_order(example: Example) -> tuple[str, int]:
    return str(example.path), example.row or 0
