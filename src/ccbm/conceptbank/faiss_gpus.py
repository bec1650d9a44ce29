"""The GPUs on which FAISS can search."""

import subprocess
import sys
from functools import cache

from ccbm.core.cuda_driver import find_driver
from ccbm.core.gpu_trials import GpuTrials

GPU_NEIGHBOURS = 128
_TRIAL_SECONDS = 120
# Where the driver has cards and FAISS counts none, that is how it reports an old driver.
_TRIAL = f"""
import sys, faiss, numpy
if not faiss.get_num_gpus():
    sys.exit("CUDA driver version is insufficient")
vectors = numpy.eye({2 * GPU_NEIGHBOURS}, dtype="float32")
index = faiss.index_cpu_to_gpus_list(faiss.IndexFlatIP(len(vectors)), gpus=[int(sys.argv[1])])
index.add(vectors)
if index.search(vectors, {GPU_NEIGHBOURS})[1][:, 0].tolist() != list(range(len(vectors))):
    sys.exit("it finds wrong neighbours")
"""


@cache
def gpu_trials() -> GpuTrials:
    import faiss

    return GpuTrials("FAISS", find_driver() if hasattr(faiss, "StandardGpuResources") else None, _search_apart)


def _search_apart(index: int) -> None:
    """Search in a process of its own, since FAISS aborts the process in which a kernel fails."""
    command = [sys.executable, "-P", "-c", _TRIAL, str(index)]
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise RuntimeError(f"no answer in {_TRIAL_SECONDS} s") from error
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise RuntimeError(last_line.rpartition("details: ")[2] or f"exit status {process.returncode}")
