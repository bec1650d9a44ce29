"""Ways to learn a task on top of the last."""

from typing import Protocol

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.lesson import Lesson, Rules, Trial
from ccbm.cbm.strategies.anchored import Anchored
from ccbm.errors import CcbmError, suggestion
from ccbm.progress import OnProgress


class Strategy(Protocol):
    def learn(
        self, earlier: Checkpoint | None, lesson: Lesson, on_progress: OnProgress
    ) -> tuple[Checkpoint, Trial]: ...

    def revise(self, checkpoint: Checkpoint, rules: Rules) -> Checkpoint: ...


STRATEGIES: dict[str, Strategy] = {"anchored": Anchored()}


def strategy_named(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise CcbmError(
            f"There is no strategy {name!r}.{suggestion(name, STRATEGIES)} Choose from: {', '.join(STRATEGIES)}."
        )
    return STRATEGIES[name]
