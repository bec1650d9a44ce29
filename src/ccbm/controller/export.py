"""A trained network as an ONNX file, with its units' names."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from torch import nn

from ccbm.controller.network import Network
from ccbm.data.images import decode
from ccbm.data.preprocessing import Preprocessing
from ccbm.onnx_io.image_graph import TOWER_OUTPUT, Nodes, batch_outputs, wrap_tower
from ccbm.onnx_io.trace import trace
from ccbm.onnx_io.verify import check_close, open_graph, trial_images, write_model


def write_network(network: Network, preprocessing: Preprocessing, metadata: dict[str, Any], path: Path) -> None:
    """Write `network` to `path`, if onnxruntime answers as it does. Each of `metadata` is stored as JSON."""
    weights = network.head["weight"].detach().numpy()
    biases = network.head["bias"].detach().numpy()
    node = Nodes("head")
    units = node("Identity", TOWER_OUTPUT, name="unit_activations")
    logits = node("Gemm", units, weights, biases, transB=1, name="logits")
    node("Softmax", logits, axis=1, name="probabilities")
    node("ArgMax", logits, axis=1, keepdims=0, name="label")
    classes, width = weights.shape
    shapes = {
        "logits": (TensorProto.FLOAT, [classes]),
        "probabilities": (TensorProto.FLOAT, [classes]),
        "label": (TensorProto.INT64, []),
        "unit_activations": (TensorProto.FLOAT, [width]),
    }
    pooled = nn.Sequential(network.body, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    graph = wrap_tower(trace(pooled, preprocessing.size), preprocessing, node, batch_outputs(shapes))
    run = open_graph(graph)
    for batch in trial_images(preprocessing.size):
        outputs = run(batch)
        pixels = np.stack([preprocessing.resize(decode(image)) for image in batch])
        check_close("logits", outputs["logits"], network.logits(pixels))
        check_close("activations", outputs["unit_activations"], network.activations(pixels))
    write_model(graph, {name: json.dumps(value) for name, value in metadata.items()}, path)
