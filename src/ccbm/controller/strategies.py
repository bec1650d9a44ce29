"""Ways to train a whole network on a task: Concept Controller, its ablations, and the baselines."""

from dataclasses import dataclass
from typing import Literal

from ccbm.errors import check_strategy_name


@dataclass(frozen=True)
class NetworkStrategy:
    """A way to train a whole network.

    `sparse` adds the L2,1 penalty and `pull` equation 3's pull on the head. `replay` names a replay method.
    """

    freeze: Literal["all", "part"] | None = None
    sparse: bool = False
    pull: bool = False
    replay: str | None = None
    baseline: Literal["ewc", "si", "lwf"] | None = None


NETWORK_STRATEGIES = {
    "freeze-all": NetworkStrategy("all", sparse=True, pull=True),
    "freeze-part": NetworkStrategy("part", sparse=True, pull=True),
    "no-freeze": NetworkStrategy(None, sparse=True, pull=True),
    "freeze-all-no-reg": NetworkStrategy("all", sparse=True),
    "freeze-part-no-reg": NetworkStrategy("part", sparse=True),
    "freeze-all-gem": NetworkStrategy("all", sparse=True, pull=True, replay="gem"),
    "freeze-part-gem": NetworkStrategy("part", sparse=True, pull=True, replay="gem"),
    "freeze-all-mir": NetworkStrategy("all", sparse=True, pull=True, replay="mir"),
    "freeze-part-mir": NetworkStrategy("part", sparse=True, pull=True, replay="mir"),
    "finetune": NetworkStrategy(),
    "ewc": NetworkStrategy(baseline="ewc"),
    "si": NetworkStrategy(baseline="si"),
    "lwf": NetworkStrategy(baseline="lwf"),
    "gem": NetworkStrategy(replay="gem"),
    "mir": NetworkStrategy(replay="mir"),
}


def network_strategy(name: str) -> NetworkStrategy:
    check_strategy_name(name, NETWORK_STRATEGIES, " for a whole network")
    return NETWORK_STRATEGIES[name]
