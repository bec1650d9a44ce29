"""CLIP-Dissect (Oikarinen and Weng 2023): name each unit by soft-WPMI, and follow the names from task to task."""

import math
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
    """One dissected unit.

    Attributes:
        unit: Its position in the layer.
        concept: Its best concept, or None if `score` is not above the threshold.
        best_guess: Its best concept whatever the score, or None if the unit is the same on every image.
        score: The soft-WPMI of its best concept.
        images: The positions of its five strongest images in the probe set.
    """

    unit: int
    concept: str | None
    best_guess: str | None
    score: float
    images: list[int]


@dataclass(frozen=True)
class Dissection:
    """The names of one layer's units.

    Attributes:
        units: Every unit of the layer, in order.
        threshold: The score that a unit must exceed to be named.
        sharpness: The factor that turned the encoder's cosines into logits over the concepts.
        probe_images: How many images the probe set has.
        concepts: How many concepts the names were chosen from.
    """

    units: list[Unit]
    threshold: float
    sharpness: float
    probe_images: int
    concepts: int

    @property
    def names(self) -> list[str | None]:
        """Each unit's concept, or None where it has none."""
        return [unit.concept for unit in self.units]


def check_probe_size(images: int, concepts: int) -> None:
    """Raise if there are too few images or concepts to name units by."""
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
    generator = np.random.default_rng(0)
    top_count = min(_MAX_TOP_IMAGES, max(image_count // 10, 3))
    # Shuffled first: a unit that is zero on most images must not be named after the class that happens to come first.
    order = generator.permutation(image_count)
    strongest = order[np.argsort(-activations[order], axis=0, kind="stable")[:top_count].T]
    scores = soft_wpmi(strongest, probabilities)
    threshold = settings.threshold
    if threshold is None:
        chance_scores = []
        for _ in range(math.ceil(_CHANCE_UNITS / unit_count)):
            draw = np.stack([generator.choice(image_count, top_count, replace=False) for _ in range(unit_count)])
            chance_scores.append(soft_wpmi(draw, probabilities).max(axis=1))
        threshold = float(np.quantile(chance_scores, 1 - _FALSE_NAME_RATE))
    units = []
    for unit, (unit_scores, varies) in enumerate(zip(scores, np.ptp(activations, axis=0) > 0, strict=True)):
        guess = concepts[unit_scores.argmax()] if varies else None
        score = float(unit_scores.max())
        top_images = strongest[unit, :5].tolist() if varies else []
        units.append(Unit(unit, guess if score > threshold else None, guess, score, top_images))
    return Dissection(units, threshold, sharpness, image_count, len(concepts))


def retention(before: list[str | None], after: list[str | None]) -> float | None:
    """Return the share of named units that keep their name (table 3 of the Concept Controller paper)."""
    unchanged = [old == new for old, new in zip(before, after, strict=True) if old]
    return sum(unchanged) / len(unchanged) if unchanged else None


@dataclass(frozen=True)
class Frozen:
    """What is frozen after one task.

    Attributes:
        units: The concept units that the task found.
        layers: Each convolution's number of frozen units and of all units. Earlier tasks' count too.
        share: The frozen share of the convolutional part's weights, from 0 to 1. Earlier tasks' count too.
    """

    units: list[int]
    layers: dict[str, tuple[int, int]]
    share: float


@dataclass(frozen=True)
class UnitHistory:
    """One unit's concepts from task to task.

    Attributes:
        unit: Its position in the layer.
        concepts: Its concept after each task, or None where it had none.
        frozen_after: The task that first found it to be a concept unit, or None.
    """

    unit: int
    concepts: list[str | None]
    frozen_after: int | None


@dataclass(frozen=True)
class Evolution:
    """The units' concepts from task to task. Every network is dissected on the same images and concepts.

    Attributes:
        strategy: The strategy that trained the networks.
        probe_images: How many images the probe set has.
        named: How many units have a name after each task.
        retention: After each task, the share of the previous task's named units that keep their name, from 0 to 1.
            It is None where there are none.
        frozen_retention: That share among only the units that were frozen. Training chose those on other images.
        frozen: What is frozen after each task, or None where the strategy freezes nothing.
        units: The units that ever have a name, those that have one most often first.
    """

    strategy: str
    probe_images: int
    named: list[int]
    retention: list[float | None]
    frozen_retention: list[float | None]
    frozen: list[Frozen | None]
    units: list[UnitHistory]


def track_units(strategy: str, dissections: list[Dissection], frozen: list[Frozen | None]) -> Evolution:
    """Follow the units' names through each task's dissection."""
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
