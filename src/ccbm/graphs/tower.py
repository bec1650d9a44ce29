"""A torch module as an ONNX graph."""

import logging
import warnings
from typing import Any

import onnx
import torch

from ccbm.errors import UntraceableError
from ccbm.graphs.image import TOWER_INPUT, TOWER_OUTPUT
from ccbm.graphs.nodes import OPSET

_LARGEST = 2**31 - 2**27  # One ONNX file holds 2 GiB, and the head needs some.


def trace(module: torch.nn.Module, size: int) -> onnx.ModelProto:
    """`module` (N x 3 x size x size to N x D), with a dynamic batch."""
    weight_bytes = sum(tensor.numel() * tensor.element_size() for tensor in module.state_dict().values())
    if weight_bytes > _LARGEST:
        raise UntraceableError(
            f"The backbone has {weight_bytes / 2**30:.1f} GiB of weights, and one ONNX file holds 2. "
            "Export with --head-only."
        )
    levels = {log: log.level for log in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module.eval(),
                (torch.zeros(2, 3, size, size),),
                input_names=[TOWER_INPUT],
                output_names=[TOWER_OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UntraceableError(
            f"torch cannot export this network ({reason}). A concept model exports with --head-only."
        ) from error
    finally:
        for log, level in levels.items():
            log.setLevel(level)
    assert program is not None
    tower: onnx.ModelProto = program.model_proto
    # The exporter notes stack traces, which would put this machine's paths in every exported file.
    parts: list[Any] = [tower, tower.graph, *tower.graph.node, *tower.graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    return tower
