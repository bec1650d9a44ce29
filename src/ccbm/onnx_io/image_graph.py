"""Write ONNX nodes, and the graph that takes images of any size: resizing, a traced tower, and what follows it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ccbm.core.arrays import TINY
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io.contract import IMAGE_INPUT

OPSET = 18
BATCH = "batch"
TOWER_INPUT = "pixels"
TOWER_OUTPUT = "tower_features"
PATCH_OUTPUT = "tower_patches"
TOKEN_OUTPUT = "tower_tokens"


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


def wrap_tower(
    tower: onnx.ModelProto, preprocessing: Preprocessing, after: Nodes, outputs: list[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    """Put the resizing before `tower`, and `after`, which reads its outputs, behind it.

    The tower is extended in place, since its weights are large.
    """
    before = _image_nodes(preprocessing)
    graph = tower.graph
    if len(graph.output) > 1:
        drop_unused(graph, {TOWER_OUTPUT, TOKEN_OUTPUT})
    unprefixed = {TOWER_INPUT, TOWER_OUTPUT, TOKEN_OUTPUT, ""}
    for node in graph.node:  # The exporter's own names could clash with our outputs'.
        for names in (node.input, node.output):
            names[:] = [name if name in unprefixed else f"tower/{name}" for name in names]
    for tensor in graph.initializer:
        tensor.name = f"tower/{tensor.name}"
    nodes = [*before.nodes, *graph.node, *after.nodes]
    for repeated_field in (graph.node, graph.input, graph.output, graph.value_info):
        del repeated_field[:]
    graph.node.extend(nodes)
    graph.initializer.extend([*before.constants, *after.constants])
    graph.input.append(helper.make_tensor_value_info(IMAGE_INPUT, TensorProto.UINT8, [BATCH, "height", "width", 3]))
    graph.output.extend(outputs)
    graph.name = "ccbm"
    return tower


def _image_nodes(preprocessing: Preprocessing) -> Nodes:
    """Build the nodes from uint8 N x H x W x 3 to the tower's input. They resize as `Preprocessing.resize` does."""
    node = Nodes("image")
    size = preprocessing.size
    pixels = node("Cast", node("Transpose", IMAGE_INPUT, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    sides = node("Shape", pixels, start=2)
    if preprocessing.mode == "crop":
        target = node("Div", node("Mul", sides, [size]), node("ReduceMin", sides))
    else:
        target = node.constant([size, size])
    cubic = {"mode": "cubic", "cubic_coeff_a": -0.5}
    kernel: dict[str, Any] = cubic if preprocessing.interpolation == "bicubic" else {"mode": "linear"}
    # Pillow resizes the width, rounds to 8 bits, then does the height.
    width_resized = node("Concat", node("Gather", sides, [0]), node("Gather", target, [1]), axis=0)
    for step_sides in (width_resized, target):
        shape = node("Concat", node("Shape", pixels, end=2), step_sides, axis=0)
        resized = node("Resize", pixels, "", "", shape, antialias=1, exclude_outside=1, **kernel)
        pixels = node("Clip", node("Floor", node("Add", resized, 0.5)), 0.0, 255.0)
    if preprocessing.mode == "crop":
        corner = node("Div", node("Sub", target, [size]), [2])
        pixels = node("Slice", pixels, corner, node("Add", corner, [size]), [2, 3])
    mean = 255.0 * np.reshape(preprocessing.mean, (3, 1, 1))
    std = 255.0 * np.reshape(preprocessing.std, (3, 1, 1))
    node("Div", node("Sub", pixels, mean), std, name=TOWER_INPUT)
    return node


def drop_unused(graph: onnx.GraphProto, needed: set[str]) -> None:
    """Remove the nodes and weights that none of the `needed` values depends on, such as those of the patches."""
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed.update(graph.node[position].input)
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name not in needed:
            del graph.initializer[position]
