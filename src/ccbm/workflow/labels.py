"""Find the labels that need a person: training labels that look wrong, and photos that have none."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ccbm.cbm.calibration import log_softmax
from ccbm.cbm.labelling import doubt_labels, find_new_groups, rank_by_benefit
from ccbm.cbm.model import ConceptModel
from ccbm.core.arrays import Floats, Integers, row_blocks
from ccbm.data.embeddings import is_embeddings_file, read_embeddings
from ccbm.data.examples import Example, usable
from ccbm.data.reading import read_any_images
from ccbm.errors import CcbmError, listing
from ccbm.history.history import History
from ccbm.store.records import TaskExamples
from ccbm.workflow.recognition import recognise
from ccbm.workflow.scan import warn_of_skipped
from ccbm.workflow.workspace import Workspace

log = logging.getLogger(__name__)

_GUESSES = 5


@dataclass(frozen=True)
class SuspectLabel:
    """A training image whose label looks wrong.

    Attributes:
        path: Its file. A row of a Parquet or `.npz` file is `FILE#ROW`.
        label: The class that it has.
        suggested: The class that it looks like.
    """

    path: str
    label: str
    suggested: str


@dataclass(frozen=True)
class UnlabelledPhoto:
    """A photo without a label, and what the model makes of it.

    Attributes:
        path: Its file.
        guess: The model's label.
        probability: The probability of that label.
        runner_up: The next likeliest class, if there is a second.
        unknown: Whether it looks like none of the classes.
    """

    path: str
    guess: str
    probability: float
    runner_up: str | None
    unknown: bool


@dataclass(frozen=True)
class NextLabels:
    """The photos to label next.

    Attributes:
        photos: All photos, those whose labels would help most first.
        groups: The paths of each group of photos that may be a new class.
    """

    photos: list[UnlabelledPhoto]
    groups: list[list[str]]


def check_labels(workspace: Workspace) -> list[SuspectLabel]:
    return [SuspectLabel(s.example.location, s.example.label, s.suggested) for s in find_suspects(workspace)]


def choose_next_labels(workspace: Workspace, data: Path) -> NextLabels:
    if not workspace.history.learned:
        workspace.history.of_model()  # Raises, before any photo is encoded.
    ranking = rank_unlabelled(workspace, read_unlabelled(workspace, data))
    photos = []
    for photo in ranking.photos:
        (guess, probability), *others = photo.guesses
        runner_up = others[0][0] if others else None
        photos.append(UnlabelledPhoto(photo.example.location, guess, probability, runner_up, photo.unknown))
    return NextLabels(photos, [[example.location for example in group] for group in ranking.groups])


@dataclass(frozen=True)
class Suspect:
    """A training image under its class's present name. `doubt` is the lead of the `suggested` class, in log-odds."""

    example: Example
    suggested: str
    doubt: float


def find_suspects(workspace: Workspace) -> list[Suspect]:
    """List the images that a discriminant which has not seen them gives another label, the surest first."""
    examples = _training_examples(workspace)
    classes = list(dict.fromkeys(example.label for example in examples))
    if not classes:
        raise CcbmError("No training photo is left to check: all are purged, or gone from the disk and the cache.")
    images = workspace.embedders.load(examples, classes)
    others = _remembered_means(workspace.history.learned, set(classes))
    remembered = np.array(list(others.values()), np.float32).reshape(-1, images.features.shape[1])
    rivals, leads = doubt_labels(images, len(classes), remembered)
    names = [*classes, *others]
    lone = [name for name, count in zip(classes, np.bincount(images.labels), strict=True) if count == 1]
    if lone:
        log.warning("A class's only photo cannot be checked against others: %s.", listing(lone))
    worst_first = np.argsort(-leads, kind="stable")[: int((leads > 0).sum())]
    return [Suspect(examples[row], names[rivals[row]], float(leads[row])) for row in worst_first]


def _training_examples(workspace: Workspace) -> list[Example]:
    """Embed and list the training images that still count, under the present names of classes that are in use."""
    history = workspace.history
    catalogue = history.catalogue
    examples = []
    incomplete = []
    for task in (task for task in history.require_tasks() if task.record.has_images):
        if workspace.can_retrain(task.number):
            examples += history.standing(task, workspace.split(task.number)).training
        else:
            recorded = history.standing(task).training
            gone = set(workspace.embedders.missing(recorded))
            examples += [example for example in recorded if example not in gone]
            incomplete.append(task.number)
    if incomplete and examples:
        log.warning("Photos of task %s are purged or gone, and their labels are not checked.", listing(incomplete))
    labels = {example.label for example in examples}
    names = {label: catalogue.current(label) for label in labels if not catalogue.is_retired(label)}
    return [replace(example, label=names[example.label]) for example in examples if example.label in names]


def _remembered_means(learned: History, at_hand: set[str]) -> dict[str, Floats]:
    """Return the means of the classes that were learned from photos, of which none is `at_hand`."""
    if at_hand.issuperset(learned.catalogue.classes):
        return {}
    checkpoint = learned.last.load_checkpoint()
    classes = zip(checkpoint.model.head.classes, checkpoint.memory.means, checkpoint.memory.counts, strict=True)
    return {name: mean for name, mean, count in classes if count and name not in at_hand}


@dataclass(frozen=True)
class Guessed:
    """An unlabelled photo, with the model's likeliest classes and their probabilities."""

    example: Example
    guesses: list[tuple[str, float]]
    unknown: bool


@dataclass(frozen=True)
class Ranking:
    """All `photos`, the most helpful first, and the `groups` among them that may be new classes."""

    photos: list[Guessed]
    groups: list[list[Example]]


def read_unlabelled(workspace: Workspace, data: Path) -> list[Example]:
    """Read and embed the photos at `data` that are new to the project. Any labels that they have are ignored."""
    history = workspace.history
    if not data.exists():
        raise CcbmError(f"{data} does not exist. Name a folder of images, Parquet files or an .npz file.")
    found = read_embeddings(data.resolve()).dataset().examples if is_embeddings_file(data) else read_any_images(data)
    warn_of_skipped(found)
    found = recognise(history, TaskExamples(usable(found), [])).training
    by_key = {example.key: replace(example, label="") for example in reversed(found)}
    taken = workspace.store.purged_photos().find(found)
    taken.update(key for task in history.tasks_with(by_key) for key in task.examples.keys if key in by_key)
    if taken:
        log.warning("Passing over %d photos that the project has, or has purged.", len(taken))
    examples = [example for key, example in reversed(by_key.items()) if key not in taken]
    problems = workspace.embedders.fill(examples).problems
    warn_of_skipped([replace(e, problem=problems[e.key]) for e in examples if e.key in problems])
    return [example for example in examples if example.key not in problems]


def rank_unlabelled(workspace: Workspace, examples: list[Example]) -> Ranking:
    """Rank cached photos under the latest model."""
    model = workspace.history.of_model().last.load_checkpoint().model.marking(workspace.store.settings.unknown.share)
    if not examples:
        return Ranking([], [])
    features = workspace.embedders.features(examples)
    classes = model.head.classes
    labels, log_chances = _best_guesses(model, features)
    unknown = (model.novelty.familiarity(features) < model.novelty.threshold).tolist()
    photos = [
        Guessed(example, [(classes[label], chance) for label, chance in zip(best, chances, strict=True)], is_unknown)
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
    labels = []
    log_chances = []
    for block in row_blocks(len(features), len(model.head.classes)):
        scores = log_softmax(model.logits(features[block]) / model.temperature)
        labels.append(np.argsort(-scores, axis=1, kind="stable")[:, :_GUESSES].copy())
        log_chances.append(np.take_along_axis(scores, labels[-1], axis=1))
    return np.concatenate(labels), np.concatenate(log_chances)
