"""Open a dataset in whichever form it has."""

from pathlib import Path

from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import Dataset
from ccbm.data.folders import read_class_folders
from ccbm.errors import CcbmError


def read_dataset(path: Path, models: list[str]) -> Dataset:
    """Read class folders, or an `.npz` file, which must hold the embeddings of all of `models`."""
    if not path.exists():
        raise CcbmError(f"{path} does not exist. Name a folder of class folders, or an .npz file.")
    path = path.resolve()
    if path.is_dir():
        return read_class_folders(path)
    if not is_embeddings_file(path):
        raise CcbmError(f"{path} is neither a folder of class folders nor an .npz file.")
    file = read_embeddings(path)
    for model in models:
        file.made_by(model)
    return file.dataset()
