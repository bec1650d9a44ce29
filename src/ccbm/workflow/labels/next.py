"""Rank unlabelled photos by how much a label would help, and group those that may be new classes."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.labelling import find_new_groups, rank_by_benefit
from ccbm.cbm.model import ConceptModel
from ccbm.core.arrays import Floats, Integers, row_blocks
from ccbm.data.datasets import read_any_images
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import Example, usable
from ccbm.errors import CcbmError
from ccbm.store.records import TaskExamples
from ccbm.workflow.steps.embed import fill_caches, warn_of_skipped
from ccbm.workflow.steps.recognition import recognise
from ccbm.workflow.steps.status import require_model
from ccbm.workflow.steps.task_keys import tasks_with
from ccbm.workflow.steps.workspace import Workspace

log = logging.getLogger(__name__)

_GUESSES = 5


@dataclass(frozen=True)
class Candidate:
    """An unlabelled photo, with the model's likeliest classes and their probabilities."""

    example: Example
    guesses: list[tuple[str, float]]
    unknown: bool


@dataclass(frozen=True)
class Ranking:
    """All `photos`, the most helpful first, and the `groups` among them that may be new classes."""

    photos: list[Candidate]
    groups: list[list[Example]]


def read_unlabelled(workspace: Workspace, data: Path) -> list[Example]:
    """Read and embed the photos at `data` that are new to the project. Any labels that they have are ignored."""
    store = workspace.store
    if not data.exists():
        raise CcbmError(f"{data} does not exist. Name a folder of images, Parquet files or an .npz file.")
    found = read_embeddings(data.resolve()).dataset().examples if is_embeddings_file(data) else read_any_images(data)
    warn_of_skipped(found)
    found = recognise(store, TaskExamples(usable(found), [])).training
    by_key = {example.key: replace(example, label="") for example in reversed(found)}
    taken = store.purged_photos().find(found)
    taken.update(key for task in tasks_with(store, by_key) for key in store.examples(task).keys if key in by_key)
    if taken:
        log.warning("Passing over %d photos that the project has, or has purged.", len(taken))
    examples = [example for key, example in reversed(by_key.items()) if key not in taken]
    problems = fill_caches(workspace.embedders, examples, [], None).problems
    warn_of_skipped([replace(e, problem=problems[e.key]) for e in examples if e.key in problems])
    return [example for example in examples if example.key not in problems]


def rank_unlabelled(workspace: Workspace, examples: list[Example]) -> Ranking:
    """Rank cached photos under the latest model."""
    store = workspace.store
    model = store.checkpoint(*require_model(store, None)).model.marking(store.settings.unknown.share)
    if not examples:
        return Ranking([], [])
    features, classes = workspace.embedders.features(examples), model.head.classes
    labels, log_chances = _best_guesses(model, features)
    unknown = (model.novelty.familiarity(features) < model.novelty.threshold).tolist()
    photos = [
        Candidate(example, [(classes[label], chance) for label, chance in zip(best, chances, strict=True)], is_unknown)
        for example, best, chances, is_unknown in zip(
            examples, labels.tolist(), np.exp(log_chances).tolist(), unknown, strict=True
        )
    ]
    margins = log_chances[:, 0] - log_chances[:, :2][:, -1]
    return Ranking(
        [photos[row] for row in rank_by_benefit(model.novelty, features, labels[:, 0], margins)],
        [[examples[row] for row in group] for group in find_new_groups(model.novelty, features)],
    )


def _best_guesses(model: ConceptModel, features: Floats) -> tuple[Integers, Floats]:
    """Return each image's likeliest labels, and the logarithms of their probabilities."""
    labels, log_chances = [], []
    for block in row_blocks(len(features), len(model.head.classes)):
        scores = log_softmax(model.logits(features[block]) / model.temperature)
        labels.append(np.argsort(-scores, axis=1, kind="stable")[:, :_GUESSES].copy())
        log_chances.append(np.take_along_axis(scores, labels[-1], axis=1))
    return np.concatenate(labels), np.concatenate(log_chances)
