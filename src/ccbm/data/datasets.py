"""Open a dataset in whichever form it has, and come back for its examples later."""

from pathlib import Path

from ccbm.core.files import digest_bytes, digest_file
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import SPLIT_NAMES, Dataset, Example, Split, match_split_name
from ccbm.data.folders import find_images, read_class_folders, rehash_files, split_folders
from ccbm.data.images import read_image_bytes
from ccbm.data.lists import is_list_file, list_splits, read_list
from ccbm.data.parquet import (
    is_parquet_file,
    parquet_files,
    parquet_splits,
    read_parquet,
    row_bytes,
    row_examples,
    row_key,
)
from ccbm.errors import CcbmError, ImageError

_FORMS = "a folder of class folders, a CSV, TSV or JSON Lines list, Parquet files or an .npz file"


def tables_in(path: Path, split: Split) -> list[Path]:
    """The Parquet files that `path` stands for. A folder with images in it stands for those instead."""
    return [] if path.is_dir() and find_images(path) else parquet_files(path, split)


def parts_of(path: Path, split: Split) -> list[Path]:
    """The Parquet files, or else the one folder or file, that hold the `split` of the data at `path`."""
    if tables := tables_in(path, split):
        return tables
    splits = split_folders(path) if path.is_dir() else {}
    if len(splits) > 1:
        return [splits[match_split_name(splits, split, path)]]
    return list(splits.values()) or [path]


def has_test_split(path: Path) -> bool:
    """Whether the data holds test images beside its training images."""
    splits = list_splits(path) if is_list_file(path) else set()
    if path.is_dir():
        splits = set(split_folders(path) or ({} if find_images(path) else parquet_splits(path)))
    return all(splits.intersection(names) for names in SPLIT_NAMES.values())


def read_dataset(path: Path, models: list[str], split: Split = "train") -> Dataset:
    """An `.npz` file must hold the embeddings of all of `models`. Of data in splits, `split` is read."""
    if not path.exists():
        raise CcbmError(f"{path} does not exist. Name {_FORMS}.")
    path, *more = parts_of(path.resolve(), split)
    if is_parquet_file(path):
        return read_parquet([path, *more])
    if path.is_dir():
        return read_class_folders(path)
    if is_list_file(path):
        return read_list(path, split)
    if not is_embeddings_file(path):
        raise CcbmError(f"{path} is not data that ccbm reads. Name {_FORMS}.")
    file = read_embeddings(path)
    for model in models:
        file.made_by(model)
    return file.dataset()


def read_any_images(path: Path) -> list[Example]:
    """The images of a folder at any depth, or of Parquet files, without their labels."""
    path = path.resolve()
    if tables := tables_in(path, "train"):
        return [example for table in tables for example in row_examples(table)]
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
    """The file or row as it is now. Rows are quickest to read in the order of `place`."""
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
