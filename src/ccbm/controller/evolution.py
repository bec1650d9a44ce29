"""What became of the units' concepts from task to task, and how much was frozen to keep them."""

from dataclasses import dataclass

from ccbm.controller.dissection import Dissection, retention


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
