"""All that one task's network hands to the next, as plain arrays. Nothing here needs torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from ccbm.core.arrays import Floats, Integers, Pixels
from ccbm.data.preprocessing import Preprocessing
from ccbm.replay.exemplars import Exemplars

TORCHVISION = "torchvision:"

Mask = NDArray[np.bool_]
# `MODULE.out` marks units that a convolution or batch norm gives, and `MODULE.in` those that a convolution reads.
Subnetwork = dict[str, Mask]


class Blueprint(BaseModel):
    """What it takes to build a network again without its source. `name` is what the user called it."""

    name: str
    library: Literal["timm", "torchvision"]
    architecture: str
    arguments: dict[str, Any] = {}
    pretrained: bool
    preprocessing: Preprocessing


@dataclass(frozen=True)
class NetworkImages:
    """N training images: N x S x S x 3 `pixels`, `labels` among all classes, and the encoder's N x E `embeddings`."""

    pixels: Pixels
    labels: Integers
    embeddings: Floats


@dataclass(frozen=True)
class NetworkState:
    """A network's weights after a task, and what its strategy carries to the next.

    `frozen` is the union of all tasks' subnetworks. `importance` weights each parameter for EWC or SI.
    """

    weights: dict[str, NDArray[Any]]
    frozen: Subnetwork = field(default_factory=dict)
    importance: dict[str, Floats] = field(default_factory=dict)
    exemplars: Exemplars | None = None

    def flat(self) -> dict[str, NDArray[Any]]:
        groups = vars(self) | {"exemplars": vars(self.exemplars) if self.exemplars else {}}
        return {
            f"{group}/{name}": array.copy("C") for group, arrays in groups.items() for name, array in arrays.items()
        }

    @classmethod
    def from_flat(cls, tensors: dict[str, NDArray[Any]]) -> "NetworkState":
        groups: dict[str, Any] = {}
        for key, array in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = array
        exemplars = groups.pop("exemplars", None)
        return cls(**groups, exemplars=Exemplars(**exemplars) if exemplars else None)


def union(first: Subnetwork, second: Subnetwork) -> Subnetwork:
    return {name: units | first.get(name, False) for name, units in second.items()}
