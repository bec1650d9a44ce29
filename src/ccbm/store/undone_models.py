"""The models that rollbacks took out of service, so that no server answers with them. The slim install reads this."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from ccbm.core.files import file_version, read_json, write_json
from ccbm.store.layout import TASKS_FOLDER, Item, Layout

# A task, and the digest of its model.
ModelId = tuple[int, str]


def listed_models(root: Path) -> set[ModelId]:
    path = root / Item.UNDONE_MODELS.pattern
    return {(task, digest) for task, digest in read_json(path)} if path.is_file() else set()


def list_models(root: Path, models: Iterable[ModelId]) -> None:
    write_json(root / Item.UNDONE_MODELS.pattern, sorted(models), indent=None)


def undone_models(root: Path) -> set[ModelId]:
    """Return the listed models of the project in `root`, but for those that it has since learned again just so."""
    layout = Layout(root, root, root / TASKS_FOLDER)
    records = {model: layout.path(Item.MODEL_RECORD, model[0]) for model in listed_models(root)}
    return {
        model
        for model, path in records.items()
        if not path.exists() or _read_digest(path, file_version(path)) != model[1]
    }


@lru_cache(maxsize=256)  # A server asks twice a second.
def _read_digest(path: Path, version: tuple[int, ...]) -> str:
    return str(read_json(path)["weights"])
