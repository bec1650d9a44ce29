"""The nodes that turn a tower's tokens into the maps of the top concepts."""

from math import isqrt

import numpy as np
import onnx
from onnx import TensorProto

from ccbm.core.arrays import TINY, Floats
from ccbm.onnx_io.contract import MAPS_OUTPUT, PATCHES_OUTPUT, MapRows
from ccbm.onnx_io.image_graph import TOKEN_OUTPUT
from ccbm.onnx_io.nodes import Nodes, batch_outputs

_BLUR = 0.9 / 14  # The Gaussian's sigma, as a share of the grid's side.


def pack_rows(rows: Floats) -> MapRows:
    """Store K x H directions in 8 bits. Their lengths do not matter, since every map is scaled to run from 0 to 1."""
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), TINY) / 127
    packed: MapRows = np.rint(rows / scales).astype(np.int8)
    return packed


def blur_matrix(side: int) -> Floats:
    """Return the matrix that blurs along one side of the grid. Its rows sum to 1, so the edges do not fade."""
    steps = np.arange(side)
    weights = np.exp(-0.5 * (np.subtract.outer(steps, steps) / (_BLUR * side)) ** 2)
    matrix: Floats = weights / weights.sum(axis=1, keepdims=True)
    return matrix


def add_map_nodes(node: Nodes, tower: onnx.ModelProto, rows: MapRows, top: int) -> list[onnx.ValueInfoProto]:
    """Add the nodes from the tower's N x P x H tokens and `top_concepts` to the maps, and return their outputs.

    onnxruntime runs every node, whichever outputs are asked for, so these must cost next to nothing.
    """
    (tokens,) = (output for output in tower.graph.output if output.name == TOKEN_OUTPUT)
    side, width = isqrt(tokens.type.tensor_type.shape.dim[1].dim_value), rows.shape[1]
    blur = node.constant(blur_matrix(side))
    blurred_down = node("MatMul", blur, node("Reshape", TOKEN_OUTPUT, [-1, side, side * width]))
    patches = node("MatMul", blur, node("Reshape", blurred_down, [-1, side, side, width]), name=PATCHES_OUTPUT)

    padded_rows = np.pad(rows, ((0, 1), (0, 0)))  # The padding of `top_concepts`, -1, takes this row of zeros.
    top_rows = node("Cast", node("Gather", padded_rows, "top_concepts"), to=TensorProto.FLOAT)
    columns = node("Transpose", node("Reshape", patches, [-1, side * side, width]), perm=[0, 2, 1])
    values = node("MatMul", top_rows, columns)
    raised = node("Sub", values, node("ReduceMin", values, [2]))
    scaled = node("Div", raised, node("Max", node("ReduceMax", raised, [2]), TINY))
    node("Reshape", scaled, [-1, top, side, side], name=MAPS_OUTPUT)
    real = TensorProto.FLOAT
    return batch_outputs({MAPS_OUTPUT: (real, [top, side, side]), PATCHES_OUTPUT: (real, [side, side, width])})
