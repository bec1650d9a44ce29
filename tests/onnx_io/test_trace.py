from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from ccbm.onnx_io.trace import trace


@pytest.mark.parametrize(("approximate", "step"), [("tanh", "FastGelu"), ("none", "Gelu")])
def test_onnxruntime_runs_a_traced_gelu_as_one_step(approximate, step, tmp_path, capsys):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.GELU(approximate), torch.nn.Flatten())
    tower, pixels = trace(module, 4), torch.randn(3, 3, 4, 4)
    assert not capsys.readouterr().out  # That is for a command's result.
    onnx.checker.check_model(tower, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    session = onnxruntime.InferenceSession(tower.SerializeToString(), options, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"pixels": pixels.numpy()})[0], module(pixels).detach(), atol=1e-5)
    assert Counter(node.op_type for node in onnx.load(tmp_path / "as-run.onnx").graph.node)[step] == 1
