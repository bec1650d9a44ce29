"""The table of strategies: ways to learn a task on top of the last."""

from collections.abc import Callable

from ccbm.cbm.anchored.learner import Anchored
from ccbm.cbm.papers.cc_cbm import CcCbm
from ccbm.cbm.papers.lf_cbm import LfCbm
from ccbm.cbm.papers.lg_cbm import LgCbm
from ccbm.cbm.strategy import Strategy
from ccbm.errors import check_strategy_name
from ccbm.settings import Settings


def strategies(settings: Settings) -> dict[str, Strategy]:
    """Return every strategy by its name."""
    return {
        "anchored": Anchored(),
        "cc-cbm": CcCbm(settings),
        "cc-cbm-sparse": CcCbm(settings, sparse=True),
        "cc-cbm-no-freeze": CcCbm(settings, freeze=False),
        "cc-cbm-no-reg": CcCbm(settings, pull=False),
        "cc-cbm-gem": CcCbm(settings, replay="gem"),
        "cc-cbm-mir": CcCbm(settings, replay="mir"),
        "cc-cbm-der": CcCbm(settings, replay="der"),
        "finetune-cbm": CcCbm(settings, freeze=False, pull=False),
        "lf-cbm": LfCbm(settings),
        "lg-cbm": LgCbm(settings.lg_cbm),
        "lg-cbm-base": LgCbm(settings.lg_cbm, old_classes="forgotten"),
        "lg-cbm-proto": LgCbm(settings.lg_cbm, old_classes="means"),
        "lg-cbm-no-alignment": LgCbm(settings.lg_cbm.model_copy(update={"alignment": 0.0})),
    }


def strategy_named(name: str, settings: Settings) -> Strategy:
    known = strategies(settings)
    check_strategy_name(name, known)
    return known[name]


def strategies_that(can: Callable[[Strategy], bool]) -> list[str]:
    """List the names of the strategies that declare some ability."""
    return [name for name, strategy in strategies(Settings()).items() if can(strategy)]
