"""Ways to learn a task on top of the last."""

from typing import Protocol

from ccbm.cbm.checkpoint import Checkpoint
from ccbm.cbm.lesson import Lesson, Rules, Trial
from ccbm.cbm.strategies.anchored import Anchored
from ccbm.cbm.strategies.controlled import Controlled
from ccbm.cbm.strategies.label_free import LabelFree
from ccbm.cbm.strategies.language_guided import LanguageGuided
from ccbm.errors import CcbmError, suggestion
from ccbm.progress import OnProgress
from ccbm.settings import Settings

ANCHORED = "anchored"


class Strategy(Protocol):
    def learn(
        self, earlier: Checkpoint | None, lesson: Lesson, on_progress: OnProgress
    ) -> tuple[Checkpoint, Trial]: ...

    def revise(self, checkpoint: Checkpoint, rules: Rules) -> Checkpoint: ...


def strategies(settings: Settings) -> dict[str, Strategy]:
    return {
        ANCHORED: Anchored(),
        "cc-cbm": Controlled(settings),
        "cc-cbm-sparse": Controlled(settings, sparse=True),
        "cc-cbm-no-freeze": Controlled(settings, freeze=False),
        "cc-cbm-no-reg": Controlled(settings, pull=False),
        "cc-cbm-gem": Controlled(settings, replay="gem"),
        "cc-cbm-mir": Controlled(settings, replay="mir"),
        "cc-cbm-der": Controlled(settings, replay="der"),
        "finetune-cbm": Controlled(settings, freeze=False, pull=False),
        "lf-cbm": LabelFree(settings),
        "lg-cbm": LanguageGuided(settings.lg_cbm),
        "lg-cbm-base": LanguageGuided(settings.lg_cbm, old_classes="forgotten"),
        "lg-cbm-proto": LanguageGuided(settings.lg_cbm, old_classes="means"),
        "lg-cbm-no-alignment": LanguageGuided(settings.lg_cbm.model_copy(update={"alignment": 0.0})),
    }


def strategy_named(name: str, settings: Settings) -> Strategy:
    known = strategies(settings)
    if name not in known:
        raise CcbmError(f"There is no strategy {name!r}.{suggestion(name, known)} Choose from: {', '.join(known)}.")
    return known[name]
