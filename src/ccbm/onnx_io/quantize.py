"""Smaller files: weights in 16 or 8 bits."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ccbm.core.arrays import TINY
from ccbm.onnx_io.contract import Precision
from ccbm.onnx_io.nodes import Nodes

_MIN_WEIGHTS = 1024


def quantize_weights(model: onnx.ModelProto, precision: Precision, should_quantize: Callable[[str], bool]) -> None:
    """Store those weights of products and convolutions whose names are `should_quantize` in fewer bits.

    onnxruntime turns them back into float32 when it opens the file, so this makes nothing faster.
    """
    graph, node = model.graph, Nodes(precision)
    axes = {layer.input[1]: _output_axis(layer) for layer in graph.node if layer.op_type in ("MatMul", "Gemm", "Conv")}
    for tensor in graph.initializer:
        name = tensor.name
        if name not in axes or tensor.data_type != TensorProto.FLOAT or not should_quantize(name):
            continue
        if (weights := numpy_helper.to_array(tensor)).size < _MIN_WEIGHTS or weights.ndim < 2:
            continue
        quantized_name = f"{name}/{precision}"
        if precision == "fp16":
            tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), quantized_name))
            node("Cast", quantized_name, to=TensorProto.FLOAT, name=name)
            continue
        other_axes = tuple(axis for axis in range(weights.ndim) if axis != axes[name] % weights.ndim)
        scales = np.maximum(np.abs(weights).max(axis=other_axes, keepdims=True), TINY) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.rint(weights / scales).astype(np.int8), quantized_name))
        node("Mul", node("Cast", quantized_name, to=TensorProto.FLOAT), scales, name=name)
    nodes = [*node.nodes, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)
    graph.initializer.extend(node.constants)


def _output_axis(node: onnx.NodeProto) -> int:
    """Return the axis of a node's weights that runs over its output channels, each of which gets its own scale."""
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    return 0 if node.op_type == "Conv" or transposed else -1
