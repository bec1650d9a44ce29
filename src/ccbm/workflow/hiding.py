"""Hide photos in the statistics that outlast them.

The statistics of two tasks differ by the second's share. Its scatter is mixed already. But its means are exact, and
show the photos by which it changes a class if those are few, or if the others are still there to be subtracted.
"""

import logging
from collections import Counter
from collections.abc import Container
from pathlib import Path

import numpy as np

from ccbm.cbm.hiding import FEWEST_PHOTOS
from ccbm.cbm.share_changes import add_to_means, blur_of_sums, empty_rows, mix_exact, with_scatter_of
from ccbm.cbm.shares import Share
from ccbm.core.arrays import Floats
from ccbm.data.examples import Example
from ccbm.data.originals import is_unchanged
from ccbm.errors import listing
from ccbm.history.history import History
from ccbm.history.places import list_roles
from ccbm.history.task import Task
from ccbm.store.places import Role
from ccbm.store.rollbacks import remove_stranded_models
from ccbm.workflow.rewriting import Change, Step, rewriting
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)

_ROUNDING = 1e-4  # In a sum of unit vectors.


class Purging(Change):
    """Hides the photos with some `keys`, which are all those of any task in the folder `whole`.

    That task's classes of too few photos lose them, and are `emptied`, where the model can do without them.
    It also hides what formats 1 to 4 purged. Nobody was asked then, so those classes keep their means, blurred.
    """

    def __init__(self, project: History, keys: Container[str], whole: Path | None) -> None:
        self._project = project
        self._keys = keys
        self._whole = whole
        self.emptied: dict[str, int] = {}

    def touches(self, step: Step) -> bool:
        if not step.task.model:
            return False
        if _is_exact(step.task):  # Its scatter may show any photo that came before.
            return any(task.record.lost_images or self._loses_photos(task) for task in step.old)
        return bool(self._exposed_rows(step))

    def _loses_photos(self, task: Task) -> bool:
        return any(example.key in self._keys for example in task.examples.training)

    def _exposed_rows(self, step: Step) -> list[int]:
        """List the rows of a task's share whose means would show purged photos."""
        record = step.task.record
        was_purged = _is_exact(step.task) and record.lost_images
        if not record.has_images or not (was_purged or self._loses_photos(step.task)):
            return []
        changed = np.abs(step.share.sums).max(axis=1) > _ROUNDING
        if step.folder == self._whole or record.purged:
            return np.flatnonzero(changed & (np.abs(step.share.counts) < FEWEST_PHOTOS)).tolist()
        names = {e.label for e, role in list_roles(step.task) if role is Role.LEARNED and e.key in self._keys}
        if any(correction.key in self._keys for correction in step.task.examples.corrections):
            names.update(record.relabelled)
        rows = range(len(changed)) if was_purged else step.rows(sorted(names)).tolist()
        return sorted({row for row in rows if row >= 0 and changed[row]})

    def _small_rows(self, step: Step) -> list[int]:
        """List the exposed rows whose classes have no other photos."""
        counts = step.checkpoint.memory.counts
        is_whole = step.folder == self._whole or step.task.record.purged
        rows = self._exposed_rows(step) if is_whole and step.strategy.learns_from_few else []
        return [row for row in rows if counts[step.labels[row]] == step.share.counts[row]]

    def _emptied_rows(self, step: Step) -> list[int]:
        """List the small rows that can go. A later correction of one of their photos would take it out twice."""
        rows = self._small_rows(step) if step.folder == self._whole else []
        memory = step.checkpoint.memory
        if memory.cross_scatter is not None and len(rows) == np.count_nonzero(memory.counts):
            return []  # A separate backbone learns what words mean from photos.
        catalogue = self._project.catalogue
        later = (task for task in (*self._project, *self._project.undone) if task.number >= step.number)
        former = {name for task in later for name in task.record.relabelled}
        if not all(name in catalogue for name in former):
            return []
        ids = set(map(catalogue.id_of, former))
        return [row for row in rows if catalogue.id_of(step.old.catalogue.classes[step.labels[row]]) not in ids]

    def needs_fit(self, step: Step) -> bool:
        """Formats 1 to 4 fitted weights to means without a blur."""
        return bool(self._small_rows(step) if _is_exact(step.task) else self._emptied_rows(step))

    def change_share(self, step: Step) -> Share:
        share = step.share
        if not step.task.record.has_images:
            return share
        if _is_exact(step.task):
            share = rebuild_scatter(step, share, ()) or mix_exact(share)
        if step.folder != self._whole and self._loses_photos(step.task):
            share = rebuild_scatter(step, share, self._keys) or share
        emptied = self._emptied_rows(step)
        self.emptied |= {step.old.catalogue.classes[step.labels[row]]: int(share.counts[row]) for row in emptied}
        exposed = self._exposed_rows(step)
        share = add_to_means(share, exposed, _blurs_of(step)[exposed])
        return empty_rows(share, emptied) if emptied else share


class Sharing(Change):
    """Hides every photo of the tasks after `first`, for a copy of the project that has none of their embeddings.

    A class is blurred until five photos have changed it since it last was not. So blurs do not pile up.
    """

    def __init__(self, first: int) -> None:
        self._first = first
        self._changes: Counter[int] = Counter()
        self._blurs: dict[int, Floats] = {}

    def touches(self, step: Step) -> bool:
        return step.number > self._first and step.task.model is not None

    def change_share(self, step: Step) -> Share:
        share = step.share
        if _is_exact(step.task):
            share = rebuild_scatter(step, share, ()) or mix_exact(share)
        blurs = _blurs_of(step)
        changes = np.zeros_like(blurs)
        for row, label in enumerate(step.labels):
            self._changes[label] += int(share.counts[row])
            if abs(self._changes[label]) >= FEWEST_PHOTOS:
                self._changes[label] = 0
                blurs[row] = 0
            changes[row] = blurs[row] - self._blurs.get(label, 0)
            self._blurs[label] = blurs[row]
        return add_to_means(share, range(len(changes)), changes)


def shows_photos(history: History, first: int) -> bool:
    """Say whether `Sharing` would change the tasks after `first`."""
    tasks = history.learned.tasks[first:]
    counts = (Counter(e.label for e, role in list_roles(task) if role is Role.LEARNED) for task in tasks)
    has_few = any(count < FEWEST_PHOTOS for own in counts for count in own.values())
    return has_few or any(_is_exact(task) or task.record.relabelled for task in tasks)


def _blurs_of(step: Step) -> Floats:
    """Return the noise for each row of a task's share."""
    return blur_of_sums(step.checkpoint.memory, has_moves=bool(step.task.record.relabelled))[step.labels]


def _is_exact(task: Task) -> bool:
    return not task.require_model().is_mixed


def rebuild_scatter(step: Step, share: Share, without: Container[str]) -> Share | None:
    """Give a share the scatter of the task's learned photos but for some keys, if those are at hand."""
    task = step.new.last
    examples = [e for e, role in list_roles(task) if role is Role.LEARNED and e.key not in without]
    if task.record.purged or not examples or not embed_if_there(step.workspace, examples):
        return None
    classes = task.record.image_classes
    images = step.workspace.embedders.load(examples, classes).relabel(step.rows(classes))
    return with_scatter_of(share, step.earlier.memory if step.earlier else None, images[images.labels >= 0])


def embed_if_there(workspace: Workspace, examples: list[Example]) -> bool:
    """Bring some examples into the cache, and say whether all of them could be."""
    missing = workspace.embedders.missing(examples)
    return all(map(is_unchanged, missing)) and not workspace.embedders.fill(missing).problems


def hide_earlier_purges(workspace: Workspace) -> None:
    """Give the photos that formats 1 to 4 purged the protection that a purge gives now."""
    history = workspace.history
    purged = [task.number for task in (*history, *history.undone) if task.record.lost_images]
    if not (purged or len(workspace.store.purged_photos().values)):
        return
    with rewriting(workspace) as rewrite:
        rewrite.run(Purging(history, (), None))
        rewrite.commit()
    remove_stranded_models(workspace.store)
    workspace.store.remove_unused_parts()
    if rewrite.present.refitted:
        log.warning(
            "Purged classes of fewer than %d photos gave those away. They are blurred now, and the models of task %s "
            "were fitted again.",
            FEWEST_PHOTOS,
            listing(rewrite.present.refitted),
        )
