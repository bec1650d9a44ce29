"""All that one task hands to the next, and its form as plain tensors and JSON."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.layers import Layers
from ccbm.cbm.memory import ClassMemory
from ccbm.cbm.model import Bottleneck, ConceptModel, Head
from ccbm.cbm.novelty import Novelty
from ccbm.replay.exemplars import Exemplars


@dataclass(frozen=True)
class Checkpoint:
    """`calibration` is the validation loss so far at each of `calibration.TEMPERATURES`.

    The papers' strategies go on from their `layers`, and those with replay from `exemplars` too.
    """

    model: ConceptModel
    memory: ClassMemory
    calibration: NDArray[np.float64]
    layers: Layers | None = None
    exemplars: Exemplars | None = None


def flatten(checkpoint: Checkpoint) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The arrays and the other values, each under a name like `head.weights`."""
    model = checkpoint.model
    named: dict[str, Any] = {"temperature": model.temperature, "calibration": checkpoint.calibration}
    parts = {"bottleneck": model.bottleneck, "head": model.head, "novelty": model.novelty, "memory": checkpoint.memory}
    for prefix, part in (parts | {"layers": checkpoint.layers, "exemplars": checkpoint.exemplars}).items():
        named |= {f"{prefix}.{name}": getattr(part, name) for name in (_field_names(part) if part else [])}
    tensors = {name: np.ascontiguousarray(value) for name, value in named.items() if isinstance(value, np.ndarray)}
    return tensors, {name: value for name, value in named.items() if name not in tensors}


def restore(tensors: dict[str, NDArray[Any]], values: dict[str, Any]) -> Checkpoint:
    named: dict[str, Any] = tensors | values

    def part(prefix: str, kind: type) -> Any:
        return kind(**{name: named[f"{prefix}.{name}"] for name in _field_names(kind)})

    model = ConceptModel(
        part("bottleneck", Bottleneck), part("head", Head), named["temperature"], part("novelty", Novelty)
    )
    layers = part("layers", Layers) if "layers.rows" in named else None
    exemplars = part("exemplars", Exemplars) if "exemplars.inputs" in named else None
    return Checkpoint(model, part("memory", ClassMemory), named["calibration"], layers, exemplars)


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]
