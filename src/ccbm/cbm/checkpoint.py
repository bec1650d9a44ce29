"""All that one task hands to the next, and its form as plain tensors and JSON.

The field names of the dataclasses that are packed here are part of the stored format.
"""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ccbm.cbm.model import Bottleneck, ConceptModel, Head, Linear
from ccbm.cbm.novelty import Novelty
from ccbm.cbm.statistics import ClassMemory

_Packed = TypeVar("_Packed")
_COMMON = ("temperature", "calibration", "bottleneck", "head", "unnamed", "novelty", "memory")


@dataclass(frozen=True)
class Checkpoint:
    """A model, with what the next task needs to go on from it.

    `calibration` is the validation loss so far at each of `calibration.TEMPERATURES`. `strategy_state` is whatever
    else the strategy keeps, as `pack` gives it.
    """

    model: ConceptModel
    memory: ClassMemory
    calibration: NDArray[np.float64]
    strategy_state: dict[str, Any] = field(default_factory=dict)

    @property
    def classes_without_photos(self) -> list[str]:
        return [self.model.head.classes[label] for label in np.flatnonzero(self.memory.counts == 0)]


def pack(**groups: Any) -> dict[str, Any]:
    """List the fields of dataclasses under names like `head.weights`. One that is None is left out."""
    return {
        f"{prefix}.{member.name}": getattr(group, member.name)
        for prefix, group in groups.items()
        if group is not None
        for member in fields(group)
    }


def unpack(group_type: type[_Packed], prefix: str, packed: dict[str, Any]) -> _Packed:
    """Rebuild the dataclass that `pack` listed under `prefix`."""
    start = f"{prefix}."
    return group_type(**{name.removeprefix(start): value for name, value in packed.items() if name.startswith(start)})


def flatten(checkpoint: Checkpoint) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """Split a checkpoint into its arrays and its other values, by name."""
    model = checkpoint.model
    packed: dict[str, Any] = {"temperature": model.temperature, "calibration": checkpoint.calibration}
    packed |= pack(bottleneck=model.bottleneck, head=model.head, unnamed=model.unnamed, memory=checkpoint.memory)
    packed |= {"novelty.threshold": model.novelty.threshold, "novelty.held_out": model.novelty.held_out}
    packed |= checkpoint.strategy_state
    tensors = {name: np.ascontiguousarray(value) for name, value in packed.items() if isinstance(value, np.ndarray)}
    return tensors, {name: value for name, value in packed.items() if name not in tensors}


def restore(tensors: dict[str, NDArray[Any]], values: dict[str, Any]) -> Checkpoint:
    """Rebuild the checkpoint that `flatten` split."""
    packed: dict[str, Any] = tensors | values
    memory = unpack(ClassMemory, "memory", packed)
    novelty = Novelty(memory, packed["novelty.threshold"], packed["novelty.held_out"])
    bottleneck = unpack(Bottleneck, "bottleneck", packed)
    head = unpack(Head, "head", packed)
    unnamed = unpack(Linear, "unnamed", packed) if "unnamed.weights" in packed else None
    model = ConceptModel(bottleneck, head, packed["temperature"], novelty, unnamed=unnamed)
    strategy_state = {name: value for name, value in packed.items() if name.partition(".")[0] not in _COMMON}
    return Checkpoint(model, memory, packed["calibration"], strategy_state)
