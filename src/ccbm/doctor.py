"""What will run where on this machine, and what is wrong with the install."""

import subprocess
import sys
from dataclasses import dataclass, field
from importlib import metadata

from ccbm.core.threads import core_count

GPU_SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu faiss-cpu faiss-gpu && pip install onnxruntime-gpu faiss-gpu"
_BUILDS = {
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino"),
    "faiss": ("faiss-cpu", "faiss-gpu", "faiss-gpu-cu11", "faiss-gpu-cu12", "faiss-gpu-cuvs"),
    "torch": ("torch",),
}
# Each prints where the library really runs, or nothing for the CPU. They run apart, as a broken build may crash.
_PROBES = {
    "torch": "import torch; print(', '.join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))",
    "faiss": "import faiss; print('GPU' * bool(faiss.get_num_gpus()))",
    "onnxruntime": "from ccbm.onnx_io.session import cuda_works; print('GPU' * cuda_works())",
}


@dataclass(frozen=True)
class Placement:
    work: str
    device: str
    library: str


@dataclass
class Diagnosis:
    places: list[Placement] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)


def installed_builds(library: str) -> dict[str, str]:
    """Return the version of each build of `library` that pip knows of."""
    distributions = {name: next(iter(metadata.distributions(name=name)), None) for name in _BUILDS[library]}
    return {name: distribution.version for name, distribution in distributions.items() if distribution}


def _probe_library(library: str) -> tuple[str, str | None]:
    """Return the GPU that `library` uses, if any, and the error if it cannot be imported."""
    process = subprocess.run([sys.executable, "-c", _PROBES[library]], capture_output=True, text=True, check=False)
    if process.returncode:
        return "", (process.stderr.strip().splitlines() or [f"exit status {process.returncode}"])[-1]
    return process.stdout.rstrip("\n").rpartition("\n")[2], None


def diagnose() -> Diagnosis:
    diagnosis, cpu = Diagnosis(), f"CPU, {core_count()} cores"
    builds = {library: installed_builds(library) for library in _BUILDS}
    gpus, devices = dict.fromkeys(_BUILDS, ""), dict.fromkeys(_BUILDS, "not installed")
    for library, versions in builds.items():
        reinstall = f"Run: pip uninstall -y {' '.join(versions)} && pip install"
        if len(versions) > 1:
            diagnosis.problems.append(f"{' and '.join(versions)} overwrite each other's files. {reinstall} ONE_OF_THEM")
        if versions:
            gpus[library], import_error = _probe_library(library)
            devices[library] = "nothing" if import_error else gpus[library] or cpu
            if import_error:
                diagnosis.problems.append(
                    f"{library} cannot be imported ({import_error}). {reinstall} {next(iter(versions))}"
                )
            elif any("gpu" in name for name in versions) and not gpus[library]:
                diagnosis.hints.append(
                    f"The GPU build of {library} finds no GPU or no CUDA libraries, and uses the CPU."
                )
    descriptions = {
        library: ", ".join(f"{name} {version}" for name, version in versions.items()) or "-"
        for library, versions in builds.items()
    }
    image_library = "torch" if gpus["torch"] or not builds["torch"] else "onnxruntime"
    diagnosis.places = [
        Placement(
            "Encoding images",
            cpu if image_library == "onnxruntime" else devices[image_library],
            descriptions[image_library],
        ),
        Placement("Encoding phrases, activations, whole networks", devices["torch"], descriptions["torch"]),
        Placement("Learning concept models", cpu if builds["torch"] else devices["torch"], descriptions["torch"]),
        Placement("Finding duplicate phrases", devices["faiss"], descriptions["faiss"]),
        Placement("Predicting, reports, the server", devices["onnxruntime"], descriptions["onnxruntime"]),
    ]
    if not builds["onnxruntime"]:
        diagnosis.problems.append("onnxruntime is not installed. Run: pip install onnxruntime")
    if gpus["torch"] and not any("gpu" in name for versions in builds.values() for name in versions):
        diagnosis.hints.append(f"To use the GPU for predicting and for FAISS too, run: {GPU_SWAP}")
    return diagnosis
