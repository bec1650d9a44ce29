"""The one place that opens an onnxruntime session."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import onnxruntime

from ccbm.core.stages import stage

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@stage("Loading the model into onnxruntime")
def open_session(model: Path | bytes, *, gpu: bool = True, threads: int = 0) -> Any:
    """Open a model, on CUDA where that works. Without `threads`, one run uses every core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Between runs the cores are needed for decoding, so the threads must not spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Named one by one, because the list of all providers includes one that calls a cloud service.
    providers: list[Any] = [CPU]
    with redirect_stdout(sys.stderr):  # It prints its remarks, and standard output is the command's result.
        if gpu and CUDA in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()  # Finds the CUDA libraries that pip installed.
            providers.insert(0, (CUDA, {"use_tf32": 0}))
        return onnxruntime.InferenceSession(model, options, providers=providers)


def cuda_works() -> bool:
    """Return whether a model loads on CUDA. A GPU build lists CUDA even without its libraries."""
    from onnxruntime.datasets import get_example

    return bool(open_session(Path(get_example("mul_1.onnx"))).get_providers()[0] == CUDA)
