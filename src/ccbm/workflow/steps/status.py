"""Where each task stands."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile
from typing import Literal

from ccbm.cbm.evaluation.metrics import Evaluation, summarise
from ccbm.conceptbank.bank import Bank, candidate_owners, concepts_by_class
from ccbm.controller.strategies import network_strategy
from ccbm.core.files import digest
from ccbm.errors import CcbmError
from ccbm.store.records import LearnedRecord, ModelRecord, TaskRecord
from ccbm.store.store import Store

log = logging.getLogger(__name__)

State = Literal["missing", "ready", "stale"]


@dataclass(frozen=True)
class TaskStatus:
    """Where one task stands. `classes` are the new ones, and `extended` the known ones that get more photos.
    `corrected` counts the photos that it takes from other classes. It is `purged` once nothing of its photos is left.

    A `bank`, `model` or `network` is stale when something that it was made from has changed since.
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


def task_statuses(store: Store) -> list[TaskStatus]:
    statuses: list[TaskStatus] = []
    earlier: list[str] = []
    chain = ""
    for task in store.tasks():
        record, bank, model = store.task(task), store.bank(task), store.model(task)
        owned = concepts_by_class(bank.concepts, record.classes) if bank else {}
        answers = [record.answers.digest] if record.answers else []
        lineage = digest(
            [chain, record.data, owned, candidate_owners(bank) if bank else {}, *answers, *_renewals(record)]
        )
        statuses.append(
            TaskStatus(
                task=task,
                classes=record.classes,
                extended=record.extended,
                change=record.describe_change(),
                purged=record.purged is not None and not store.is_purging(task),
                images=record.images,
                test_images=record.test_images,
                concepts=len({text for texts in owned.values() for text in texts}),
                source=bank.origin or None if bank else None,
                bank=_bank_state(bank, record, earlier),
                model=_state(model.lineage if model else None, lineage),
                network=_network_state(store, task, statuses),
                lineage=lineage,
                answers=record.answers.count if record.answers else 0,
                corrected=sum(record.relabelled.values()),
            )
        )
        earlier += [concept.text for concept in bank.kept] if bank else []
        chain = digest([lineage, model.weights if model else None])
    return statuses


def _bank_state(bank: Bank | None, record: TaskRecord, earlier: list[str]) -> State:
    if bank and is_misread(bank, record):
        return "stale"
    return _state(bank.earlier if bank else None, digest(earlier) if record.classes else "")


def is_misread(bank: Bank, record: TaskRecord) -> bool:
    """Say whether a task's concepts were chosen by embeddings that have since been renewed."""
    return bool(record.classes) and bank.renewals != record.renewals


def _renewals(record: TaskRecord) -> list[int]:
    return [record.renewals] if record.renewals else []


def network_lineage(store: Store, task: int, strategy: str) -> str:
    """Digest what a task's network is made from. Concepts count only where they decide what is frozen."""
    record, earlier = store.task(task), store.network(task - 1)
    bank = store.bank(task) if network_strategy(strategy).freeze else None
    return digest(
        [
            earlier.weights if earlier else None,
            record.data,
            concepts_by_class(bank.concepts, record.classes) if bank else {},
            *_renewals(record),
        ]
    )


def _network_state(store: Store, task: int, earlier: list[TaskStatus]) -> State:
    if not (record := store.network(task)):
        return "missing"
    if earlier and earlier[-1].network != "ready":
        return "stale"
    return _state(record.lineage, network_lineage(store, task, record.strategy))


def _state(made_from: str | None, now: str) -> State:
    return "missing" if made_from is None else "ready" if made_from == now else "stale"


def require_model(store: Store, task: int | None) -> tuple[int, ModelRecord]:
    """Return a learned task, by default the latest, with its record. A stale model only draws a warning."""
    statuses = task_statuses(store)
    if task is None and not (task := store.latest_task()):
        raise CcbmError(f"Nothing is learned yet. Run: {'cc cbm train' if statuses else 'cc tasks add DATA'}")
    store.task(task)
    record = store.model(task)
    if record is None:
        raise CcbmError(f"Task {task} is not learned yet. Run: cc cbm train-task {task}")
    if statuses[task - 1].model == "stale":
        log.warning(
            "The model of task %d is stale: what it was made from has changed. To renew it, run: cc cbm train", task
        )
    return task, record


def pending_tasks(states: list[State], can_retrain: Callable[[int], bool], noun: str) -> list[int]:
    """List the tasks to train, from each task's state: the first that is not ready, and all after it.

    If a stale one cannot be trained again, the stale ones stay and only the missing ones are listed. `noun` says what
    is trained, for the warning.
    """
    pending = list(dropwhile(lambda task: states[task - 1] == "ready", range(1, len(states) + 1)))
    stale = [task for task in pending if states[task - 1] != "missing"]
    if all(map(can_retrain, stale)):
        return pending
    log.warning("Task %d is stale, but images that would renew it are gone. Its %s stays.", stale[0], noun)
    return [task for task in pending if task not in stale]


def evaluation_of(store: Store, record: LearnedRecord) -> Evaluation:
    """Work out the accuracy and forgetting of a concept model or a whole network."""
    if not any(map(any, record.totals)):
        raise CcbmError(
            "There are no held-out images to measure on: no test data, and hold_out off or under three photos a class. "
            "Run: cc tasks add DATA --test TEST_DATA"
        )
    purged = [task for task in range(1, len(record.totals) + 1) if store.task(task).purged]
    return summarise(record.correct, record.totals, list(record.measured_on), record.estimated, purged)
