"""The project's copies of images and embeddings that came from a program's memory, and so have no file of their own.

An image is a file named by its digest. The embeddings of one call are an `.npz` file, in which a row that is no
longer wanted is overwritten, so that the others keep their numbers.
"""

import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ccbm.core.arrays import Floats
from ccbm.core.files import DIGEST_LENGTH, DRAFTS, atomic_write, digest, digest_bytes, write_bytes
from ccbm.data.images import open_image
from ccbm.data.private_copies import make_private
from ccbm.store.layout import Item
from ccbm.store.store import Store

_OWN_NAME = re.compile(rf"[0-9a-f]{{{DIGEST_LENGTH}}}\.\w+")
_ERASED = 1  # Each number of an overwritten row. A row of zeros would make the file unreadable.


def save_image(store: Store, content: bytes) -> Path:
    """Keep an image's file as it is, so that it is read under its own digest. Raise `ImageError` if it is none."""
    kind = open_image(content).format
    suffix = {"MPO": "jpeg", None: "png"}.get(kind, kind)
    path = store.path(Item.COPIES) / f"{digest_bytes(content)}.{suffix}".lower()
    if not path.exists():
        write_bytes(path, content, private=True)
    return path


def protect_images(paths: Iterable[Path]) -> None:
    """Take the metadata out of those files that are the project's copies of photos."""
    for path in paths:
        if _OWN_NAME.fullmatch(path.name) and path.suffix != ".npz" and path.exists():
            make_private(path)


def save_embeddings(store: Store, embeddings: Floats, labels: Sequence[str]) -> Path:
    """Keep labelled embeddings of the project's encoder."""
    classes = sorted(set(labels), key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
    ids = {name: class_id for class_id, name in enumerate(classes)}
    path = store.path(Item.COPIES) / f"{digest([digest_bytes(embeddings.tobytes()), labels])}.npz"
    arrays = {"labels": [ids[label] for label in labels], "classes": classes, "encoder": store.settings.encoder}
    _write_arrays(path, {"embeddings": embeddings, **arrays})
    return path


def embedding_key(row: Floats) -> str:
    """Return the digest by which a project knows an embedding."""
    return digest_bytes(row.tobytes())


def erase_unused_copies(store: Store, paths: Iterable[Path] | None = None) -> int:
    """Erase the images and rows that no task has, by default in all copies, and count them."""
    folder = store.path(Item.COPIES)
    for draft in list(folder.glob(f"{DRAFTS}*")):
        draft.unlink()
    own = [path for path in (folder.glob("*") if paths is None else set(paths)) if _OWN_NAME.fullmatch(path.name)]
    if not own:
        return 0
    in_use = {(e.path, e.row) for owner, task in store.every_task() for e in owner.examples(task).all if e.key}
    unused_images = [path for path in own if path.suffix != ".npz" and (path, None) not in in_use]
    for path in unused_images:
        path.unlink()
    return len(unused_images) + sum(_erase_rows(path, in_use) for path in own if path.suffix == ".npz")


def _erase_rows(path: Path, in_use: Container[tuple[Path, int | None]]) -> int:
    with np.load(path) as file:
        arrays = dict(file)
    unused = np.array([(path, row) not in in_use for row in range(len(arrays["labels"]))])
    count = int((arrays["embeddings"][unused] != _ERASED).any(axis=1).sum())
    if unused.all():
        path.unlink()
    elif count:
        arrays["embeddings"][unused] = _ERASED
        _write_arrays(path, arrays)
    return count


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_write(path, private=True) as draft:
        np.savez(draft, **arrays)
