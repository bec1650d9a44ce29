"""What answers tell a strategy, beside the images and the words."""

from dataclasses import dataclass, field

from ccbm.core.arrays import Floats, Integers


@dataclass(frozen=True)
class PhotoTargets:
    """The photos that have an answer about one concept: N x D `features`, the model's `labels`, and 1 or 0 for `yes`.

    `is_new` says that some of them came with this task, so that a row from earlier answers is outdated.
    """

    features: Floats
    labels: Integers
    yes: Floats
    is_new: bool


@dataclass(frozen=True)
class Teaching:
    """The concepts `owned` by the classes that answers bear on, and what the concepts' scores should follow.

    `class_targets` has each concept's chance of a yes for every class, by the model's labels. `covered` has, by class,
    the phrases that were answered about it or about its photos.
    """

    owned: dict[str, list[str]] = field(default_factory=dict)
    class_targets: dict[str, Floats] = field(default_factory=dict)
    photo_targets: dict[str, PhotoTargets] = field(default_factory=dict)
    covered: dict[str, set[str]] = field(default_factory=dict)
