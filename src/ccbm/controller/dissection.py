"""CLIP-Dissect (Oikarinen and Weng 2023): name each unit by soft-WPMI, and follow the names from task to task."""

from dataclasses import dataclass

import numpy as np

from ccbm.core.arrays import TINY, Floats, Integers
from ccbm.errors import CcbmError
from ccbm.settings import ControllerSettings

_MAX_TOP_IMAGES = 100
_CERTAINTY = (0.998, 0.97)  # That the first and the last of those images show the unit's concept.
FEWEST_IMAGES = 10
_LOGIT_SPREAD = 0.3  # The authors' factor of 10, for cosines that spread by 0.03.
_CHANCE_UNITS = 500
_FALSE_NAME_RATE = 0.01


@dataclass(frozen=True)
class Unit:
    """One dissected unit. `concept` is its best, but None where its `score` is not above the threshold.

    `images` are the positions of its strongest images in the probe set.
    """

    unit: int
    concept: str | None
    best_guess: str | None
    score: float
    images: list[int]


@dataclass(frozen=True)
class Dissection:
    units: list[Unit]
    threshold: float
    sharpness: float
    probe_images: int
    concepts: int

    @property
    def names(self) -> list[str | None]:
        return [unit.concept for unit in self.units]


def check_probe_size(images: int, concepts: int) -> None:
    if images < FEWEST_IMAGES:
        raise CcbmError(
            f"Naming units takes {FEWEST_IMAGES} images or more, not {images}. Give some with --probe DATA."
        )
    if concepts < 2:
        raise CcbmError(f"Naming units takes several concepts to choose from, not {concepts}.")


def soft_wpmi(strongest: Integers, probabilities: Floats) -> Floats:
    """Compute U x M scores from each unit's strongest images (U x k, in order) and N x M concept probabilities."""
    certainty = np.linspace(*_CERTAINTY, strongest.shape[1], dtype=np.float32)[:, None]
    log_likelihoods = np.stack(
        [np.log(1 - certainty + certainty * probabilities[images]).sum(axis=0, dtype=float) for images in strongest]
    )
    scores: Floats = log_likelihoods - (np.logaddexp.reduce(log_likelihoods, axis=0) - np.log(len(log_likelihoods)))
    return scores


def dissect(activations: Floats, cosines: Floats, concepts: list[str], settings: ControllerSettings) -> Dissection:
    """Name each unit after the concept that its strongest images show.

    `activations` are the units' (N x U), and `cosines` the encoder's, of the same images with the concepts (N x M).

    The authors' sharpness and threshold belong to CLIP. Unless they are set, the first suits the spread of
    these cosines, and the second is the score that 1% of units reach when their images are drawn at random.
    """
    image_count, unit_count = activations.shape
    check_probe_size(image_count, len(concepts))
    sharpness = settings.sharpness or _LOGIT_SPREAD / max(float(cosines.std(axis=1).mean()), TINY)
    probabilities = np.exp(sharpness * (cosines - cosines.max(axis=1, keepdims=True)))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    generator, top_count = np.random.default_rng(0), min(_MAX_TOP_IMAGES, max(image_count // 10, 3))
    # Shuffled first: a unit that is zero on most images must not be named after the class that happens to come first.
    order = generator.permutation(image_count)
    strongest = order[np.argsort(-activations[order], axis=0, kind="stable")[:top_count].T]
    scores = soft_wpmi(strongest, probabilities)
    threshold = settings.threshold
    if threshold is None:
        draws = (
            np.stack([generator.choice(image_count, top_count, replace=False) for _ in range(unit_count)])
            for _ in range(-(-_CHANCE_UNITS // unit_count))
        )
        threshold = float(
            np.quantile([soft_wpmi(draw, probabilities).max(axis=1) for draw in draws], 1 - _FALSE_NAME_RATE)
        )
    units = []
    for unit, (unit_scores, varies) in enumerate(zip(scores, np.ptp(activations, axis=0) > 0, strict=True)):
        guess, score = concepts[unit_scores.argmax()] if varies else None, float(unit_scores.max())
        top_images = strongest[unit, :5].tolist() if varies else []
        units.append(Unit(unit, guess if score > threshold else None, guess, score, top_images))
    return Dissection(units, threshold, sharpness, image_count, len(concepts))


def retention(before: list[str | None], after: list[str | None]) -> float | None:
    """The share of named units that keep their name (table 3 of the Concept Controller paper)."""
    unchanged = [old == new for old, new in zip(before, after, strict=True) if old]
    return sum(unchanged) / len(unchanged) if unchanged else None


@dataclass(frozen=True)
class Frozen:
    """What is frozen after one task.

    `units` are the concept units that the task found, and `layers` has each convolution's frozen and total units.
    `share` is that of the convolutional part's weights. The last two count earlier tasks' too.
    """

    units: list[int]
    layers: dict[str, tuple[int, int]]
    share: float


@dataclass(frozen=True)
class UnitHistory:
    """A unit's concept after each task. `frozen_after` is the task that first found it to be a concept unit."""

    unit: int
    concepts: list[str | None]
    frozen_after: int | None


@dataclass(frozen=True)
class Evolution:
    """The units' concepts from task to task.

    By task: how many units are `named`, the share of the last task's that keep their name, and what is `frozen`.

    Every network is dissected on the same `probe_images` and concepts. Training chose what to freeze on other
    images, so `frozen_retention` is the same share among only the units that were frozen. `units` are those that
    ever have a name.
    """

    strategy: str
    probe_images: int
    named: list[int]
    retention: list[float | None]
    frozen_retention: list[float | None]
    frozen: list[Frozen | None]
    units: list[UnitHistory]


def track_units(strategy: str, dissections: list[Dissection], frozen: list[Frozen | None]) -> Evolution:
    names = [dissection.names for dissection in dissections]
    frozen_after: dict[int, int] = {}
    for task, task_frozen in enumerate(frozen, start=1):
        frozen_after = dict.fromkeys(task_frozen.units if task_frozen else [], task) | frozen_after
    histories = [
        UnitHistory(unit, list(concepts), frozen_after.get(unit))
        for unit, concepts in enumerate(zip(*names, strict=True))
        if any(concepts)
    ]
    frozen_names = [
        [name if frozen_after.get(unit, task + 1) <= task else None for unit, name in enumerate(task_names)]
        for task, task_names in enumerate(names, start=1)
    ]
    return Evolution(
        strategy=strategy,
        probe_images=dissections[0].probe_images,
        named=[sum(map(bool, task_names)) for task_names in names],
        retention=[None, *map(retention, names, names[1:])],
        frozen_retention=[None, *map(retention, frozen_names, names[1:])],
        frozen=frozen,
        units=sorted(histories, key=lambda history: history.concepts.count(None)),
    )
