"""An explained prediction beside the bare image tower, and a small backbone beside the default encoder.

    python benchmarks/predict.py PROJECT PHOTO [--small MODEL.onnx]

PROJECT has a `model.onnx`. The tower gets pixels that are resized and normalised already. The explained prediction
is timed from the same resized pixels, and from the file's bytes.
"""

import argparse
from pathlib import Path

from measuring import in_turns, verdict

import ccbm
from ccbm.data.images import decode
from ccbm.embedding.runners.onnx_runner import traced_tower
from ccbm.onnx_io.session import open_session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--small", type=Path, help="a file exported from a project with a separate backbone")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    photo = options.photo.read_bytes()
    predictor = ccbm.Predictor(options.project / "model.onnx")
    tower = open_session(traced_tower(ccbm.Project(options.project)._embedders.backbone))
    preprocessing = predictor._model.preprocessing
    resized = preprocessing.resize(decode(photo))
    pixels = {tower.get_inputs()[0].name: preprocessing.normalise(resized[None])}
    jobs = {
        "The bare tower": lambda: tower.run(None, pixels),
        "Explained, from the pixels": lambda: predictor.predict(resized),
        "Explained": lambda: predictor.predict(photo),
    }
    if options.small:
        small = ccbm.Predictor(options.small)
        jobs["Explained, small backbone"] = lambda: small.predict(photo)
    times = in_turns(jobs, options.rounds)
    print(f"{len(predictor.classes)} classes and {len(predictor.concepts)} concepts, on {predictor._model.provider}")
    for what, taken in times.items():
        print(f"{what}: {1000 * taken:.1f} ms")
    for what in ("Explained, from the pixels", "Explained"):
        verdict(f"{what}, against the bare tower", times[what] / times["The bare tower"], most=1.03)
    if options.small:
        verdict("Small backbone, times faster", times["Explained"] / times["Explained, small backbone"], least=8)


if __name__ == "__main__":
    main()
