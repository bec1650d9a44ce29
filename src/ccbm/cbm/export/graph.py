"""A concept model's ONNX graph: from the backbone's features to concepts and their contributions."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from ccbm.cbm.export.maps import add_map_nodes
from ccbm.cbm.model import ConceptModel
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io.contract import EMBEDDING_INPUT, FEATURES_OUTPUT, UNNAMED_OUTPUT, MapRows
from ccbm.onnx_io.image_graph import TOWER_OUTPUT, wrap_tower
from ccbm.onnx_io.nodes import BATCH, OPSET, Nodes, batch_outputs

_IR_VERSION = 9
# The constants that may be stored in fewer bits. The head's weights stay exact, since the metadata repeats them.
ROWS, WHITENING = "head/rows", "head/whitening"


def _head_nodes(model: ConceptModel, top: int, features: str) -> Nodes:
    node, head, novelty = Nodes("head"), model.head, model.novelty
    unit = node.unit_length(features)
    concepts = len(model.bottleneck.concepts)
    # Runtimes differ on products of empty matrices, so a model without concepts computes one that no class uses.
    spare = (0, int(concepts == 0))
    rows = node.constant(np.pad(model.bottleneck.rows, (spare, (0, 0))), ROWS)
    scores = node("Gemm", unit, rows, np.pad(model.bottleneck.offsets, spare), transB=1)
    node("Slice", scores, [0], [concepts], [1], name="concept_scores")
    centred = node("Sub", scores, np.pad(head.concept_means, spare))
    weights, biases = node.constant(np.pad(head.weights, ((0, 0), spare))), node.constant(head.biases)
    named = node("Gemm", centred, weights, biases, transB=1)
    if model.unnamed is None:
        unnamed = node("Expand", 0.0, node("Shape", named), name=UNNAMED_OUTPUT)
    else:
        unnamed = node("Gemm", unit, model.unnamed.weights, model.unnamed.biases, transB=1, name=UNNAMED_OUTPUT)
    logits = node("Add", named, unnamed, name="logits")
    node("Softmax", node("Div", logits, model.temperature), axis=1, name="probabilities")
    label = node("ArgMax", logits, axis=1, keepdims=0, name="label")
    node("Gather", biases, label, name="bias")

    label_weights = node("Gather", weights, label)
    contributions = node("Mul", label_weights, centred)
    # Concepts that the class does not use sort last, as does the padding, and come out as -1 and 0.
    last = float(np.finfo(np.float32).min)
    ranked = node("Where", node("Equal", label_weights, 0.0), last, contributions)
    padded = node("Pad", ranked, [0, 0, 0, max(top - concepts, 0)], last)
    node.add_node("TopK", (padded, [top]), ["head/values", "head/ids"], axis=1)
    unused = node("Equal", "head/values", last)
    node("Where", unused, -1, "head/ids", name="top_concepts")
    top_contributions = node("Where", unused, 0.0, "head/values", name="top_contributions")
    totals = [node("ReduceSum", part, [1], keepdims=0) for part in (contributions, top_contributions)]
    label_unnamed = node("GatherElements", unnamed, node("Unsqueeze", label, [1]), axis=1)
    node("Add", node("Sub", *totals), node("Squeeze", label_unnamed, [1]), name="remainder")

    whitening = node.constant(novelty.whitening, WHITENING)
    whitened = node.unit_length(node("MatMul", node("Sub", unit, novelty.centre), whitening))
    familiarity = node("ReduceMax", node("MatMul", whitened, novelty.prototypes.T), [1], keepdims=0, name="familiarity")
    node("Less", familiarity, novelty.threshold, name="unknown")
    return node


def _outputs(model: ConceptModel, top: int, of_images: list[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """Declare the outputs. A new one goes last, since a program may read them by position."""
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
    return batch_outputs(shapes) + of_images + batch_outputs({UNNAMED_OUTPUT: (real, [classes])})


def head_graph(model: ConceptModel, top: int) -> onnx.ModelProto:
    """Build the graph that takes embeddings."""
    head = _head_nodes(model, top, EMBEDDING_INPUT)
    source = helper.make_tensor_value_info(EMBEDDING_INPUT, TensorProto.FLOAT, [BATCH, model.bottleneck.rows.shape[1]])
    graph = helper.make_graph(head.nodes, "ccbm", [source], _outputs(model, top, []), head.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)


def image_graph(
    model: ConceptModel,
    top: int,
    tower: onnx.ModelProto,
    preprocessing: Preprocessing,
    map_rows: MapRows | None,
) -> onnx.ModelProto:
    """Build the graph that takes images. It has maps if there are `map_rows`, for which the tower must give tokens."""
    head = _head_nodes(model, top, TOWER_OUTPUT)
    head("Identity", TOWER_OUTPUT, name=FEATURES_OUTPUT)
    features = batch_outputs({FEATURES_OUTPUT: (TensorProto.FLOAT, [model.bottleneck.rows.shape[1]])})
    maps = [] if map_rows is None else add_map_nodes(head, tower, map_rows, top)
    return wrap_tower(tower, preprocessing, head, _outputs(model, top, features + maps))
