"""The ONNX graph around the backbone: resizing before it, concepts and their contributions after it."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ccbm.arrays import TINY
from ccbm.cbm.model import ConceptModel
from ccbm.contract import EMBEDDING_INPUT, IMAGE_INPUT
from ccbm.data.images import Preprocessing

OPSET = 18
TOWER_INPUT = "pixels"
TOWER_OUTPUT = "tower_features"
_IR_VERSION = 9
_BATCH = "batch"


class _Nodes:
    """Collects nodes. An argument that is no string becomes a constant; floats become float32."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self._prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def many(self, operator: str, inputs: tuple[Any, ...], outputs: list[str], **attributes: Any) -> None:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{self._prefix}/{operator}_{len(self.nodes)}"
        self.many(operator, inputs, [name], **attributes)
        return name

    def unit_length(self, rows: str) -> str:
        return self("Div", rows, self("Max", self("ReduceL2", rows, [1]), TINY))


def _image_nodes(preprocessing: Preprocessing) -> _Nodes:
    """From uint8 N x H x W x 3 to the tower's input, giving the pixels that `Preprocessing.resize` gives."""
    node, size = _Nodes("image"), preprocessing.size
    pixels = node("Cast", node("Transpose", IMAGE_INPUT, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    sides = node("Shape", pixels, start=2)
    if preprocessing.mode == "crop":
        target = node("Div", node("Mul", sides, [size]), node("ReduceMin", sides))
    else:
        target = node.constant([size, size])
    cubic = {"mode": "cubic", "cubic_coeff_a": -0.5}
    kernel: dict[str, Any] = cubic if preprocessing.interpolation == "bicubic" else {"mode": "linear"}
    # Pillow resizes the width, rounds to 8 bits, then does the height.
    across = node("Concat", node("Gather", sides, [0]), node("Gather", target, [1]), axis=0)
    for step in (across, target):
        shape = node("Concat", node("Shape", pixels, end=2), step, axis=0)
        resized = node("Resize", pixels, "", "", shape, antialias=1, exclude_outside=1, **kernel)
        pixels = node("Clip", node("Floor", node("Add", resized, 0.5)), 0.0, 255.0)
    if preprocessing.mode == "crop":
        corner = node("Div", node("Sub", target, [size]), [2])
        pixels = node("Slice", pixels, corner, node("Add", corner, [size]), [2, 3])
    mean, std = (255.0 * np.reshape(values, (3, 1, 1)) for values in (preprocessing.mean, preprocessing.std))
    node("Div", node("Sub", pixels, mean), std, name=TOWER_INPUT)
    return node


def _head_nodes(model: ConceptModel, top: int, features: str) -> _Nodes:
    node, head, novelty = _Nodes("head"), model.head, model.novelty
    unit = node.unit_length(features)
    scores = node("Gemm", unit, model.bottleneck.rows, model.bottleneck.offsets, transB=1, name="concept_scores")
    centred = node("Sub", scores, head.concept_means)
    weights, biases = node.constant(head.weights), node.constant(head.biases)
    logits = node("Gemm", centred, weights, biases, transB=1, name="logits")
    node("Softmax", node("Div", logits, model.temperature), axis=1, name="probabilities")
    label = node("ArgMax", logits, axis=1, keepdims=0, name="label")
    node("Gather", biases, label, name="bias")

    own = node("Gather", weights, label)
    contributions = node("Mul", own, centred)
    # Concepts that the class does not use sort last, as does the padding, and come out as -1 and 0.
    last = float(np.finfo(np.float32).min)
    ranked = node("Where", node("Equal", own, 0.0), last, contributions)
    padded = node("Pad", ranked, [0, 0, 0, max(top - head.weights.shape[1], 0)], last)
    node.many("TopK", (padded, [top]), ["head/values", "head/ids"], axis=1)
    unused = node("Equal", "head/values", last)
    node("Where", unused, -1, "head/ids", name="top_concepts")
    shown = node("Where", unused, 0.0, "head/values", name="top_contributions")
    totals = [node("ReduceSum", part, [1], keepdims=0) for part in (contributions, shown)]
    node("Sub", *totals, name="remainder")

    whitened = node.unit_length(node("MatMul", node("Sub", unit, novelty.centre), novelty.whitening))
    familiarity = node("ReduceMax", node("MatMul", whitened, novelty.prototypes.T), [1], keepdims=0, name="familiarity")
    node("Less", familiarity, novelty.threshold, name="unknown")
    return node


def _outputs(model: ConceptModel, top: int) -> list[onnx.ValueInfoProto]:
    classes, concepts = model.head.weights.shape
    real, whole = TensorProto.FLOAT, TensorProto.INT64
    shapes: dict[str, tuple[int, list[int]]] = {
        "logits": (real, [classes]),
        "probabilities": (real, [classes]),
        "label": (whole, []),
        "unknown": (TensorProto.BOOL, []),
        "concept_scores": (real, [concepts]),
        "top_concepts": (whole, [top]),
        "top_contributions": (real, [top]),
        "bias": (real, []),
        "remainder": (real, []),
        "familiarity": (real, []),
    }
    return [helper.make_tensor_value_info(name, kind, [_BATCH, *shape]) for name, (kind, shape) in shapes.items()]


def head_graph(model: ConceptModel, top: int) -> onnx.ModelProto:
    """The model that takes embeddings."""
    head = _head_nodes(model, top, EMBEDDING_INPUT)
    source = helper.make_tensor_value_info(EMBEDDING_INPUT, TensorProto.FLOAT, [_BATCH, model.bottleneck.rows.shape[1]])
    graph = helper.make_graph(head.nodes, "ccbm", [source], _outputs(model, top), head.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)


def image_graph(model: ConceptModel, top: int, tower: onnx.ModelProto, preprocessing: Preprocessing) -> onnx.ModelProto:
    """The model that takes images. It is `tower`, extended in place, since its weights are large."""
    before, after, graph = _image_nodes(preprocessing), _head_nodes(model, top, TOWER_OUTPUT), tower.graph
    ends = {TOWER_INPUT, TOWER_OUTPUT, ""}
    for node in graph.node:  # The exporter's own names could clash with our outputs'.
        for names in (node.input, node.output):
            names[:] = [name if name in ends else f"tower/{name}" for name in names]
    for tensor in graph.initializer:
        tensor.name = f"tower/{tensor.name}"
    nodes = [*before.nodes, *graph.node, *after.nodes]
    for part in (graph.node, graph.input, graph.output, graph.value_info):
        del part[:]
    graph.node.extend(nodes)
    graph.initializer.extend([*before.constants, *after.constants])
    graph.input.append(helper.make_tensor_value_info(IMAGE_INPUT, TensorProto.UINT8, [_BATCH, "height", "width", 3]))
    graph.output.extend(_outputs(model, top))
    graph.name = "ccbm"
    return tower
