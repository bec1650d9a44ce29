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
class Place:
    work: str
    device: str
    library: str


@dataclass
class Findings:
    places: list[Place] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)


def installed(library: str) -> dict[str, str]:
    """Each of its builds that pip knows of, with the version."""
    versions = {name: next(iter(metadata.distributions(name=name)), None) for name in _BUILDS[library]}
    return {name: found.version for name, found in versions.items() if found}


def _probe(library: str) -> tuple[str, str | None]:
    """The GPU that it uses, if any, and why it cannot be imported, if so."""
    done = subprocess.run([sys.executable, "-c", _PROBES[library]], capture_output=True, text=True, check=False)
    if done.returncode:
        return "", (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
    return done.stdout.rstrip("\n").rpartition("\n")[2], None


def diagnose() -> Findings:
    found, cpu = Findings(), f"CPU, {core_count()} cores"
    builds = {library: installed(library) for library in _BUILDS}
    gpus, devices = dict.fromkeys(_BUILDS, ""), dict.fromkeys(_BUILDS, "not installed")
    for library, own in builds.items():
        mend = f"Run: pip uninstall -y {' '.join(own)} && pip install"
        if len(own) > 1:
            found.problems.append(f"{' and '.join(own)} overwrite each other's files. {mend} ONE_OF_THEM")
        if own:
            gpus[library], fault = _probe(library)
            devices[library] = "nothing" if fault else gpus[library] or cpu
            if fault:
                found.problems.append(f"{library} cannot be imported ({fault}). {mend} {next(iter(own))}")
            elif any("gpu" in name for name in own) and not gpus[library]:
                found.hints.append(f"The GPU build of {library} finds no GPU or no CUDA libraries, and uses the CPU.")
    names = {library: ", ".join(f"{name} {v}" for name, v in own.items()) or "-" for library, own in builds.items()}
    images = "torch" if gpus["torch"] or not builds["torch"] else "onnxruntime"
    found.places = [
        Place("Encoding images", cpu if images == "onnxruntime" else devices[images], names[images]),
        Place("Encoding phrases, activations, whole networks", devices["torch"], names["torch"]),
        Place("Learning concept models", cpu if builds["torch"] else devices["torch"], names["torch"]),
        Place("Finding duplicate phrases", devices["faiss"], names["faiss"]),
        Place("Predicting, reports, the server", devices["onnxruntime"], names["onnxruntime"]),
    ]
    if not builds["onnxruntime"]:
        found.problems.append("onnxruntime is not installed. Run: pip install onnxruntime")
    if gpus["torch"] and not any("gpu" in name for own in builds.values() for name in own):
        found.hints.append(f"To use the GPU for predicting and for FAISS too, run: {GPU_SWAP}")
    return found
