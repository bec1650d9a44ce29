"""A short way to write ONNX nodes."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ccbm.core.arrays import TINY

OPSET = 18
BATCH = "batch"


class Nodes:
    """A collector of ONNX nodes. An argument that is no string becomes a constant; floats become float32."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any, name: str = "") -> str:
        array = np.asarray(value)
        if array.dtype not in (np.int8, np.uint8):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = name or f"{self._prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def add_node(self, operator: str, inputs: tuple[Any, ...], outputs: list[str], **attributes: Any) -> None:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{self._prefix}/{operator}_{len(self.nodes)}"
        self.add_node(operator, inputs, [name], **attributes)
        return name

    def unit_length(self, rows: str) -> str:
        return self("Div", rows, self("Max", self("ReduceL2", rows, [1]), TINY))


def batch_outputs(shapes: dict[str, tuple[Any, list[int]]]) -> list[onnx.ValueInfoProto]:
    """Declare a graph's outputs, from each one's element type and its shape for one image."""
    return [helper.make_tensor_value_info(name, dtype, [BATCH, *shape]) for name, (dtype, shape) in shapes.items()]
