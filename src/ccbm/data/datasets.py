"""Come back for an example that was read earlier: its bytes, and whether it is still there."""

from pathlib import Path

from ccbm.core.files import digest_bytes, digest_file
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example
from ccbm.data.forms import DataForm as DataForm
from ccbm.data.forms import data_form as data_form
from ccbm.data.images import read_image_bytes
from ccbm.data.parquet import find_image_column, is_parquet_file, row_bytes, row_key
from ccbm.data.reading import read_dataset as read_dataset
from ccbm.data.unlabelled import locate_split as locate_split
from ccbm.data.unlabelled import read_any_images as read_any_images
from ccbm.errors import CcbmError, ImageError


def is_embedding(example: Example) -> bool:
    return example.row is not None and example.path.suffix.lower() == ".npz"


def still_exists(example: Example) -> bool:
    """Whether the example is still where it was found. Another month's file may have taken the name."""
    if not example.path.is_file():
        return False
    if example.row is None:
        return True
    if is_parquet_file(example.path):
        return row_key(example.path, example.row, find_image_column(example)) == example.key
    file = read_embeddings(example.path)
    return example.row < len(file.labels) and file.key(example.row) == example.key


def image_bytes(example: Example) -> bytes:
    """Read the example's file or row as it is now. Rows are quickest to read in `read_order`."""
    if example.row is None:
        return read_image_bytes(example.path)
    return row_bytes(example.path, example.row, find_image_column(example))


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
