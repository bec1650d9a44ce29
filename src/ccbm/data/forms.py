"""Tell which form some data has."""

from itertools import islice
from pathlib import Path
from typing import Literal

from ccbm.data.embeddings import is_embeddings_file
from ccbm.data.folders import has_images, walk_images
from ccbm.data.lists import is_list_file
from ccbm.data.parquet import is_parquet_file, read_schema
from ccbm.data.parquet_shards import find_shards
from ccbm.errors import CcbmError

# A "file" is one that is none of the others: a single image, or no data at all.
DataForm = Literal["folder", "parquet", "list", "embeddings", "file"]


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
