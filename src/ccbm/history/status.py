"""Where each task stands: whether its concepts, model and network are still what its inputs would give."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ccbm.conceptbank.bank import candidate_owners
from ccbm.controller.strategies import network_strategy
from ccbm.core.files import digest
from ccbm.history.task import Task
from ccbm.store.records import TaskRecord

log = logging.getLogger(__name__)

State = Literal["missing", "ready", "stale"]


@dataclass(frozen=True)
class TaskStatus:
    """Where one task stands.

    Its `bank`, `model` and `network` are each "missing", "ready" or "stale". One is stale when something that it was
    made from has changed since.

    Attributes:
        task: Its number, from 1.
        classes: The new classes that it brings.
        extended: The known classes that it brings more photos of.
        change: What it does, if it has no photos.
        purged: Whether nothing of its photos is left.
        images: The number of its training images.
        test_images: The number of its test images.
        concepts: The number of concepts that its bank gives its classes.
        source: The file or the model that those came from.
        bank: The state of its concepts.
        model: The state of its concept model.
        network: The state of its whole network.
        lineage: The digest of all that its concept model is made from.
        answers: The number of answers that came with it.
        corrected: The number of photos that it takes from other classes.
    """

    task: int
    classes: list[str]
    extended: list[str]
    change: str | None
    purged: bool
    images: int
    test_images: int
    concepts: int
    source: str | None
    bank: State
    model: State
    network: State
    lineage: str
    answers: int = 0
    corrected: int = 0


def list_statuses(tasks: Sequence[Task]) -> list[TaskStatus]:
    """Return the status of each of a project's first tasks."""
    statuses: list[TaskStatus] = []
    earlier_concepts: list[str] = []
    previous = None
    chain = ""
    for task in tasks:
        record = task.record
        lineage = _model_lineage(task, chain)
        network = _network_state(task, previous)
        if network == "ready" and statuses and statuses[-1].network != "ready":
            network = "stale"
        status = TaskStatus(
            task=task.number,
            classes=record.classes,
            extended=record.extended,
            change=record.describe_change(),
            purged=record.purged is not None and not task.store.is_purging(task.number),
            images=record.images,
            test_images=record.test_images,
            concepts=len({text for texts in task.owned.values() for text in texts}),
            source=task.bank.origin if task.bank and task.bank.origin else None,
            bank=_bank_state(task, earlier_concepts),
            model=_state(task.model.lineage, lineage) if task.model else "missing",
            network=network,
            lineage=lineage,
            answers=record.answers.count if record.answers else 0,
            corrected=sum(record.relabelled.values()),
        )
        statuses.append(status)
        if task.bank:
            earlier_concepts += [concept.text for concept in task.bank.kept]
        chain = digest([lineage, task.model.weights if task.model else None])
        previous = task
    return statuses


def _model_lineage(task: Task, chain: str) -> str:
    """Digest what a task's concept model is made from. `chain` stands for the tasks before it and their models."""
    record = task.record
    candidates = candidate_owners(task.bank) if task.bank else {}
    answers = [record.answers.digest] if record.answers else []
    return digest([chain, record.data, task.owned, candidates, *answers, *_renewals(record)])


def network_lineage(task: Task, previous: Task | None, strategy: str) -> str:
    """Digest what a task's network is made from. Concepts count only where they decide what is frozen."""
    earlier = previous.network.weights if previous and previous.network else None
    owned = task.owned if network_strategy(strategy).freeze else {}
    return digest([earlier, task.record.data, owned, *_renewals(task.record)])


def _renewals(record: TaskRecord) -> list[int]:
    return [record.renewals] if record.renewals else []


def is_misread(task: Task) -> bool:
    """Say whether a task's concepts were chosen by embeddings that have since been computed again."""
    return bool(task.record.classes and task.bank and task.bank.renewals != task.record.renewals)


def _bank_state(task: Task, earlier_concepts: list[str]) -> State:
    if task.bank is None:
        return "missing"
    if not task.record.classes:
        return "ready"
    return "stale" if is_misread(task) else _state(task.bank.earlier, digest(earlier_concepts))


def _network_state(task: Task, previous: Task | None) -> State:
    if task.network is None:
        return "missing"
    return _state(task.network.lineage, network_lineage(task, previous, task.network.strategy))


def _state(made_from: str, now: str) -> State:
    return "ready" if made_from == now else "stale"


def pending_tasks(states: list[State], can_retrain: Callable[[int], bool], noun: str) -> list[int]:
    """List the tasks to train, from each task's state: the first that is not ready, and all after it.

    If a stale one cannot be trained again, the stale ones stay and only the missing ones are listed. `noun` says what
    is trained, for the warning.
    """
    first = next((task for task, state in enumerate(states, start=1) if state != "ready"), len(states) + 1)
    pending = list(range(first, len(states) + 1))
    stale = [task for task in pending if states[task - 1] != "missing"]
    if all(map(can_retrain, stale)):
        return pending
    log.warning("Task %d is stale, but images that would renew it are gone. Its %s stays.", stale[0], noun)
    return [task for task in pending if task not in stale]
