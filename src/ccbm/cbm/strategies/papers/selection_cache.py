"""Cache LG-CBM's selection, which takes longer than its learning and is the same for every variant."""

import time
from pathlib import Path

from pydantic import BaseModel

from ccbm.cbm.training_task import TrainingTask
from ccbm.core.arrays import Floats
from ccbm.core.files import digest, digest_bytes, write_json
from ccbm.core.progress import OnProgress


class Selection(BaseModel):
    """The positions of the `chosen` candidates, and the time that choosing them took."""

    chosen: list[int]
    seconds: float


def cached_selection(
    task: TrainingTask, candidates: Floats, epochs: int, folder: Path, on_progress: OnProgress
) -> Selection:
    """Select among K x E text embeddings, unless `folder` has the selection for the same inputs."""
    images, seed = task.fitting, task.options.seed
    count = task.options.concepts_per_class * len(task.owned)
    arrays = [digest_bytes(array.tobytes()) for array in (images.encoded, images.labels, candidates)]
    path = folder / f"{digest([arrays, count, epochs, seed])}.json"
    try:
        return Selection.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValueError):
        from ccbm.cbm.strategies.papers.selection import select
    start = time.perf_counter()
    chosen = select(images, candidates, count, epochs, seed, on_progress)
    selection = Selection(chosen=chosen, seconds=time.perf_counter() - start)
    write_json(path, selection.model_dump(), indent=None)
    return selection
