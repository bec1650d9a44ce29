"""Find what is news among incoming photos. A photo is known by its content, wherever its file lies."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ccbm.cbm.catalogue import Catalogue
from ccbm.data.datasets import still_exists
from ccbm.data.examples import Example
from ccbm.errors import listing
from ccbm.store.records import TaskExamples
from ccbm.store.store import Store
from ccbm.workflow.steps.early_purges import find_early_purged
from ccbm.workflow.steps.scan import current_examples
from ccbm.workflow.steps.task_keys import tasks_with

log = logging.getLogger(__name__)


class Recorded(NamedTuple):
    """An example as a task has it, with its class's present name."""

    task: int
    example: Example
    label: str


@dataclass(frozen=True)
class Intake:
    """The `new` examples, which the project lacks under their labels. Some of them `replace` a recorded example."""

    new: TaskExamples
    replace: dict[Example, Recorded] = field(default_factory=dict)


def drop_purged(store: Store, incoming: TaskExamples) -> TaskExamples:
    """Pass over the purged photos. One that was purged as a file alone is known by its pixels too from now on."""
    fingerprints = store.purged_photos()
    purged = fingerprints.find(incoming.all)
    files = fingerprints.among(list(purged))
    fingerprints.add(example for example in incoming.all if example.key in files)
    purged |= find_early_purged(store, incoming)
    if purged:
        log.warning("Passing over %d purged photos, which are never stored or learned again.", len(purged))
    return incoming.map(lambda part: [example for example in part if example.key not in purged])


def find_news(store: Store, catalogue: Catalogue, incoming: TaskExamples) -> Intake:
    """Compare `incoming`, under present names, with the tasks' examples. Of two labels, the later counts."""
    training, test = _look_up(store, catalogue, set(incoming.keys))
    replace: dict[Example, Recorded] = {}
    new_training = _select_new(incoming.training, training, replace)
    first: dict[str, Example] = {}
    for example in sorted(new_training, key=lambda example: example.label):
        first.setdefault(example.key or example.location, example)
    doubles = [e for e in new_training if first[e.key or e.location] is not e]
    _warn("These images are also in another class, and count only there", [(e, first[e.key]) for e in doubles])
    # A test image under two labels stays so, as public test sets are measured whole.
    new = TaskExamples(
        [e for e in new_training if first[e.key or e.location] is e], _select_new(incoming.test, test, replace)
    )
    moves = [(example, replace[example].example) for example in new.all if example in replace]
    _warn("These images were in another class, and their labels are corrected", moves)
    _warn_of_leaks(new, training, test)
    return Intake(new, replace)


def _look_up(
    store: Store, catalogue: Catalogue, keys: set[str]
) -> tuple[dict[str, list[Recorded]], dict[str, list[Recorded]]]:
    """Map digests to their training examples and to their test examples, oldest first."""
    found: tuple[dict[str, list[Recorded]], dict[str, list[Recorded]]] = defaultdict(list), defaultdict(list)
    unlearned = [task for task in store.tasks() if not store.is_learned(task)]  # Their files may have changed.
    for task in sorted({*tasks_with(store, keys), *unlearned}):
        examples = current_examples(store, task)
        names = {name: catalogue.current(name) for name in store.record(task).image_classes}
        for by_key, part in zip(found, (examples.training, examples.test), strict=True):
            for example in (example for example in part if example.key in keys):
                by_key[example.key].append(Recorded(task, example, names[example.label]))
    return found


def _select_new(
    examples: list[Example], recorded: dict[str, list[Recorded]], replace: dict[Example, Recorded]
) -> list[Example]:
    """Keep one example of each photo and label that is news, and note in `replace` what it corrects."""
    distinct: dict[tuple[str, str], Example] = {}
    for example in examples:
        distinct.setdefault((example.key or example.location, example.label), example)
    new, copies = [], []
    for example in examples:
        earlier, first = recorded.get(example.key), distinct[example.key or example.location, example.label]
        if not earlier:
            new.append(example) if example is first else copies.append((example, first))
        elif example is first and _corrects(example, earlier, distinct):
            new.append(example)
            replace[example] = earlier[-1]
    _warn("These images are copies, and count once", copies)
    return new


def _corrects(example: Example, earlier: list[Recorded], incoming: dict[tuple[str, str], Example]) -> bool:
    """Say whether an incoming example gives a known photo another label."""
    latest = earlier[-1]
    if latest.example.problem or any((example.key, r.label) in incoming for r in earlier if r.task == latest.task):
        return False
    # A folder that is given again must not undo a correction that was made with a copy elsewhere.
    is_repeat = any((r.label, r.example.location) == (example.label, example.location) for r in earlier)
    return not (is_repeat and latest.example.location != example.location and still_exists(latest.example))


def _warn_of_leaks(new: TaskExamples, training: dict[str, list[Recorded]], test: dict[str, list[Recorded]]) -> None:
    new_keys = {example.key for example in new.training if example.key}
    leaks = [example.location for example in new.test if example.key in new_keys or training.get(example.key)]
    leaks += [earlier[-1].example.location for key, earlier in test.items() if key in new_keys]
    if leaks:
        log.warning("These test images are also training images, which flatters accuracy: %s.", listing(leaks, limit=3))


def _warn(message: str, pairs: list[tuple[Example, Example]]) -> None:
    if pairs:
        places = (f"{one.location} ({one.label}; as {other.location}, {other.label})" for one, other in pairs)
        log.warning("%s: %s.", message, listing(places, limit=3))
