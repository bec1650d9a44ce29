"""Ways to learn a task on top of the last."""

from typing import Protocol

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.lesson import Lesson, Trial
from ccbm.cbm.strategies.anchored import Anchored
from ccbm.errors import CcbmError, suggestion
from ccbm.progress import OnProgress


class Strategy(Protocol):
    def learn(
        self, earlier: Checkpoint | None, lesson: Lesson, on_progress: OnProgress
    ) -> tuple[Checkpoint, Trial]: ...


STRATEGIES: dict[str, Strategy] = {"anchored": Anchored()}


def strategy_named(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise CcbmError(
            f"There is no strategy {name!r}.{suggestion(name, STRATEGIES)} Choose from: {', '.join(STRATEGIES)}."
        )
    return STRATEGIES[name]
