"""Files past the limits, and a process that has 3 GB in which to refuse them."""

import io
import json
import math
import multiprocessing
import os
import resource
import zipfile
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pyarrow
from numpy.lib import format as npy
from pyarrow import parquet

from tests.support.commands import cc

GOOD_ARRAYS = {"embeddings": np.eye(2, 4), "labels": [0, 1], "classes": ["Lemon", "Lime"], "encoder": "model"}


@contextmanager
def capped_command_line():
    """Yield a function like `cc`, which runs in one other process with 3 GB of address space."""
    with mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1", MALLOC_ARENA_MAX="2"):  # Each core reserves a share.
        pool = multiprocessing.get_context("spawn").Pool(1, resource.setrlimit, (resource.RLIMIT_AS, (3 * 10**9,) * 2))
    with pool:
        yield lambda *arguments: pool.apply_async(cc, arguments).get(timeout=120)


def sparse(size, start=b"", end=b""):
    """Return a writer of a file that has this size, and takes no room on disk."""

    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.seek(size - len(end))
            file.write(end)
            file.truncate(size)

    return write


def text(make):
    return lambda path: path.write_text(make(), encoding="utf-8")


def lines(first, pattern, count):
    """Return a writer of the line `first`, and of `count` more that have their number in place of `#`."""
    return text(lambda: first + "".join(pattern.replace("#", str(number)) for number in range(count)))


def nested(depth, opening="[", closing="]"):
    return opening * depth + closing * depth


def alias_tree(levels, leaf="x"):
    rows = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]" for level in range(1, levels)]
    return "\n".join([f"a0: &a0 [{leaf}]", *rows])


def npz(filled=False, **claims):
    """Return a writer of an .npz whose named arrays claim a (type, shape). If `filled`, zeros make that true."""

    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, value in (GOOD_ARRAYS | claims).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    if name not in claims:
                        npy.write_array(member, np.asarray(value))
                        continue
                    dtype, shape = value
                    npy.write_array_header_1_0(member, {"descr": dtype, "fortran_order": False, "shape": shape})
                    size = math.prod(shape) * np.dtype(dtype).itemsize if filled else 0
                    for start in range(0, size, 2**24):
                        member.write(bytes(min(2**24, size - start)))

    return write


def repeated(value, count):
    """A column that takes a byte a row here, and in the file next to nothing."""
    return pyarrow.DictionaryArray.from_arrays(np.zeros(count, np.int8), [value])


def table(make_columns, groups=1, features=None, **options):
    """Return a writer of a Parquet file that has these columns in each of its row groups."""

    def write(path):
        content = pyarrow.table(make_columns())
        path.parent.mkdir(exist_ok=True)
        with parquet.ParquetWriter(path, content.schema, store_schema=False, **options) as writer:
            for _ in range(groups):
                writer.write_table(content, row_group_size=len(content))
            if features:
                writer.add_key_value_metadata({"huggingface": f'{{"info": {{"features": {features()}}}}}'})

    return write


def rows(count, image=b"x", label="Lemon"):
    return lambda: {"image": repeated(image, count), "label": repeated(label, count)}


def class_labels(make_names):
    return table(
        lambda: {"image": [b"x"], "label": [0]}, features=lambda: json.dumps({"label": {"names": make_names()}})
    )


def saved(save):
    """Return the bytes that `save` writes to a file."""
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()
