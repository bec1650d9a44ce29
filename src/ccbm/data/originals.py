"""Come back for an example that was read earlier: its bytes, and whether it is still there."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ccbm.core.parallel import decoder_count, map_in_threads
from ccbm.core.progress import stage
from ccbm.data.embeddings import read_embeddings
from ccbm.data.examples import Example
from ccbm.data.images import inspect_photo, is_photo_of, read_image_bytes
from ccbm.data.parquet import find_image_column, is_parquet_file, row_bytes, row_key
from ccbm.errors import CcbmError, ImageError, stop_if_strict


def is_embedding(example: Example) -> bool:
    return example.row is not None and example.path.suffix.lower() == ".npz"


def still_exists(example: Example) -> bool:
    """Whether the example is still where it was found. Another month's file may have taken the name."""
    if not example.path.is_file():
        return False
    if example.row is None:
        return True
    if is_parquet_file(example.path):
        key = row_key(example.path, example.row, find_image_column(example))
        return key == example.key or (bool(example.pixels) and is_photo_of(example, image_bytes(example)))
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
        raise CcbmError(f"{example.place} {error}. Mend or delete it, then run the command again.") from error
    if not is_photo_of(example, data):
        raise CcbmError(f"{example.place} changed while it was being read. Run the command again.")
    return data


def find_photo(example: Example) -> Path | bytes | None:
    """Return the example's picture, unless it has none, is gone, or another has taken its place."""
    if is_embedding(example) or not still_exists(example):
        return None
    if example.row is not None:
        return image_bytes(example)
    with suppress(ImageError):
        return example.path if is_photo_of(example, image_bytes(example)) else None
    return None


@stage("Looking at the photos")
def inspect_photos(examples: Sequence[Example], strict: bool = False) -> list[Example]:
    """Decode the photos that have not been inspected, and return all examples in `read_order`.

    One that cannot be decoded stays as it is, or with `strict` is an error.
    """
    inspect = partial(inspect_example, strict=strict)
    return list(map_in_threads(inspect, sorted(examples, key=read_order), decoder_count()))


def inspect_existing(examples: Sequence[Example]) -> list[Example]:
    """As `inspect_photos`, for examples that were read long ago. One whose file is gone or another's stays as it is."""
    present = {example for example in examples if example.key and not example.pixels and _has_photo(example)}
    return [example for example in examples if example not in present] + inspect_photos(list(present))


def is_unchanged(example: Example) -> bool:
    """Whether the example can still be read as it was."""
    with suppress(CcbmError, OSError):
        return still_exists(example) if is_embedding(example) else _has_photo(example)
    return False


def _has_photo(example: Example) -> bool:
    with suppress(CcbmError, OSError):  # Its Parquet file may be damaged by now.
        return find_photo(example) is not None
    return False


def inspect_example(example: Example, strict: bool = False) -> Example:
    """As `inspect_photos`, for one example."""
    if example.pixels or is_embedding(example):
        return example
    try:
        return inspect_photo(example, image_bytes(example))
    except ImageError as error:
        stop_if_strict(strict, example.place, example.problem or str(error))
        return example


def read_order(example: Example) -> tuple[str, int]:
    return str(example.path), example.row or 0
