"""The nodes that turn a tower's patches into the maps of the top concepts."""

from math import isqrt

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from ccbm.core.arrays import TINY, Floats
from ccbm.onnx_io.contract import MAPS_OUTPUT, PATCHES_OUTPUT
from ccbm.onnx_io.image_graph import PATCH_OUTPUT
from ccbm.onnx_io.nodes import Nodes, batch_outputs

_BLUR = 0.8  # The Gaussian's sigma, in patches.


def pack_rows(rows: Floats) -> NDArray[np.int8]:
    """Store K x D directions in 8 bits. Their lengths do not matter, since every map is scaled to run from 0 to 1."""
    packed: NDArray[np.int8] = np.rint(127 * rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), TINY)).astype(
        np.int8
    )
    return packed


def _blur_matrix(side: int) -> Floats:
    """Return the matrix that blurs along one side of the grid. Its rows sum to 1, so the edges do not fade."""
    steps = np.arange(side)
    weights: Floats = np.exp(-0.5 * ((steps[:, None] - steps) / _BLUR) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def add_map_nodes(node: Nodes, tower: onnx.ModelProto, rows: NDArray[np.int8], top: int) -> list[onnx.ValueInfoProto]:
    """Add the nodes from the tower's N x P x D patches and `top_concepts` to the maps, and return their outputs."""
    (declared,) = (output for output in tower.graph.output if output.name == PATCH_OUTPUT)
    side, width = isqrt(declared.type.tensor_type.shape.dim[1].dim_value), rows.shape[1]
    blur = node.constant(_blur_matrix(side))
    unit = node("Div", PATCH_OUTPUT, node("Max", node("ReduceL2", PATCH_OUTPUT, [2]), TINY))
    down = node("MatMul", blur, node("Reshape", unit, [-1, side, side * width]))
    patches = node("MatMul", blur, node("Reshape", down, [-1, side, side, width]), name=PATCHES_OUTPUT)

    # The padding of `top_concepts`, -1, takes a last row of zeros.
    table = node.constant(np.pad(rows, ((0, 1), (0, 0))))
    top_rows = node("Cast", node("Gather", table, "top_concepts"), to=TensorProto.FLOAT)
    values = node(
        "MatMul", node("Reshape", patches, [-1, side * side, width]), node("Transpose", top_rows, perm=[0, 2, 1])
    )
    values = node("Transpose", values, perm=[0, 2, 1])
    raised = node("Sub", values, node("ReduceMin", values, [2]))
    scaled = node("Div", raised, node("Max", node("ReduceMax", raised, [2]), TINY))
    node("Reshape", scaled, [-1, top, side, side], name=MAPS_OUTPUT)
    real = TensorProto.FLOAT
    return batch_outputs({MAPS_OUTPUT: (real, [top, side, side]), PATCHES_OUTPUT: (real, [side, side, width])})
