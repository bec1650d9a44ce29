"""Where the maps point, whether the scores rest on those places, and what the maps cost.

    python benchmarks/maps.py DATA [--work FOLDER] [--backbone NAME] [--precision P] [--tuning]

DATA holds `grocery`, `birds` and `bird-scenes`. Two models are learned, and kept in any `--work` folder for the next
run. The maps' settings were chosen on every third bird species and on the grocery training photos, which `--tuning`
measures. Without it, the figures are from the other species and from the test photos.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
import onnx
from measuring import in_turns, verdict
from PIL import Image

import ccbm
from ccbm.core.arrays import Pixels
from ccbm.data.images import decode
from ccbm.onnx_io.contract import MAP_ROWS, MAPS_OUTPUT, PATCHES_OUTPUT
from ccbm.onnx_io.image_graph import drop_unused
from ccbm.serve.inference import run_images
from ccbm.serve.maps import ConceptMaps, Where
from ccbm.serve.model import ExportedModel, Outputs

NEAR = 0.15  # A peak is on a part within this share of the bird's box's diagonal.


def learn(folder: Path, photos: Path, embeddings: Path, concepts: Path, options: argparse.Namespace) -> Path:
    """Export a model of the classes in `photos`. Without a separate backbone, their `embeddings` spare the encoding."""
    if not folder.exists():
        project = ccbm.Project.create(folder, backbone=options.backbone)
        if options.backbone:
            project.add_task(photos)
        else:
            stored, names = np.load(embeddings), sorted(path.name for path in photos.iterdir())
            labels = stored["classes"][stored["labels"]]
            kept = np.isin(labels, names)
            arrays = {"embeddings": stored["embeddings"][kept], "labels": np.searchsorted(names, labels[kept])}
            np.savez(folder.with_suffix(".npz"), **arrays, classes=names, encoder=stored["encoder"])
            project.add_task(folder.with_suffix(".npz"))
        project.build_concepts(file=concepts)
        project.train()
    if not (path := folder / f"{options.precision}.onnx").exists():
        probe = None if options.precision == "fp32" else photos
        ccbm.Project(folder).export(path, precision=options.precision, probe=probe)
    return path


def run(model: ExportedModel, image: Image.Image | Pixels) -> Outputs:
    (outputs,) = run_images(model, [image], where=True)
    assert not isinstance(outputs, str), outputs
    return outputs


def locate(model: ExportedModel, outputs: Outputs, concept_id: int) -> Where:
    where = ConceptMaps(model).locate(outputs, concept_id)
    assert not isinstance(where, str), where
    return where


def measure_birds(model: ExportedModel, folder: Path, tuning: bool) -> list[Path]:
    """Print how often the peak of a phrase that people saw lies on the bird and on its part. Return the photos."""
    places = json.loads((folder / "places.json").read_text())
    tuned = sorted({name.partition("/")[0] for name in places})[::3]
    names = [name for name in sorted(places) if (name.partition("/")[0] in tuned) == tuning and places[name]["points"]]
    hits, centre_hits = [], []
    for name in names:
        photo, (left, top, width, height) = decode(folder / name), places[name]["box"]
        outputs = run(model, photo)
        for phrase in places[name]["points"].keys() & model.concept_ids.keys():
            where = locate(model, outputs, model.concept_ids[phrase])
            for found, peak in ((hits, (where.x, where.y)), (centre_hits, (0.5, 0.5))):
                x, y = np.multiply(peak, photo.size)
                distance = np.linalg.norm(np.subtract(places[name]["points"][phrase], (x, y)), axis=1).min()
                on_bird = left <= x <= left + width and top <= y <= top + height
                found.append((on_bird, distance <= NEAR * np.hypot(width, height)))
    (bird, part), (centre_bird, centre_part) = (100 * np.mean(found, axis=0) for found in (hits, centre_hits))
    phrases = sum(len(places[name]["points"]) for name in names)
    print(f"{len(names)} bird photos; the model has {len(hits)} of their {phrases} true phrases")
    verdict(f"The peak is on the bird, percent (the centre {centre_bird:.1f})", bird, least=90)
    verdict(f"The peak is on the part, percent (the centre {centre_part:.1f})", part, least=50)
    return [folder / name for name in names]


def measure_pairs(model: ExportedModel, photos: list[Path], count: int) -> None:
    """Put photos of two products side by side. A pair whose label is neither product has no right half to point at."""
    generator, hits = random.Random(0), []
    for _ in range(count):
        first = generator.choice(photos)
        pair = [first, generator.choice([photo for photo in photos if photo.parent != first.parent])]
        outputs = run(model, np.hstack([decode(photo).resize((348, 348)) for photo in pair]))
        products, label = [photo.parent.name for photo in pair], model.metadata.classes[outputs["label"]]
        if label in products:
            hits.append((locate(model, outputs, outputs["top_concepts"][0]).x > 0.5) == products.index(label))
    print(f"{count} pairs of grocery photos; {len(hits)} are labelled as one of the two")
    verdict("The first reason points at the label's half, percent", 100 * fmean(hits), least=90)


def measure_greying(what: str, model: ExportedModel, photos: list[Path], count: int) -> None:
    """Grey the highest fifth of the first reason's map, and as many cells at random."""
    assert model.preprocessing is not None
    generator, drops = np.random.default_rng(0), []
    for photo in random.Random(0).sample(photos, min(count, len(photos))):
        pixels = model.preprocessing.resize(decode(photo))
        outputs = run(model, pixels)
        grid, concept_id = outputs[MAPS_OUTPUT][0], outputs["top_concepts"][0]
        scores = []
        for ranking in (grid, generator.random(grid.shape)):
            mask = Image.fromarray(ranking > np.quantile(ranking, 0.8)).resize(pixels.shape[:2])
            greyed = np.where(np.asarray(mask)[..., None], np.uint8(128), pixels)
            scores.append(run(model, greyed)["concept_scores"][concept_id])
        drops.append(outputs["concept_scores"][concept_id] - scores)
    top, chance = np.mean(drops, axis=0)
    print(f"{len(drops)} {what} photos; the score falls by {top:.3f} for the top fifth, {chance:.3f} for a random one")
    verdict("Greying the top fifth, times as much", top / abs(chance), least=6)


def measure_time(path: Path, photo: Path, rounds: int) -> None:
    """Time predictions beside those of the same file with its maps cut out."""
    plain = onnx.load(path)
    for parts in (plain.graph.output, plain.metadata_props):
        for part in [
            p
            for p in parts
            if getattr(p, "key", None) == MAP_ROWS or getattr(p, "name", None) in (MAPS_OUTPUT, PATCHES_OUTPUT)
        ]:
            parts.remove(part)
    drop_unused(plain.graph, {output.name for output in plain.graph.output})
    onnx.save(plain, plain_path := path.with_name("without-maps.onnx"))
    before, after, content = ccbm.Predictor(plain_path), ccbm.Predictor(path), photo.read_bytes()
    plain_path.unlink()
    jobs = {
        "before": lambda: before.predict(content).to_dict(),
        "without": lambda: after.predict(content).to_dict(),
        "with": lambda: after.predict(content, where=True).to_dict(),
    }
    times = in_turns(jobs, rounds)
    print(f"A file without maps takes {1000 * times['before']:.1f} ms, the median of {rounds} predictions")
    verdict("A prediction with maps, times as long", times["with"] / times["before"], most=1.05)
    verdict("A prediction without maps, times as long", times["without"] / times["before"], most=1.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--backbone")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--greyed", type=int, default=60, help="photos of each dataset")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    birds, grocery = options.data / "birds", options.data / "grocery"
    photos = sorted(grocery.glob(f"photos/{'train' if options.tuning else 'test'}/*/*"))
    with tempfile.TemporaryDirectory() as temporary:
        work = options.work or Path(temporary)
        model = ExportedModel(
            learn(work / "birds", birds / "photos" / "train", birds / "train.npz", birds / "true.json", options)
        )
        scenes = measure_birds(model, options.data / "bird-scenes", options.tuning)
        measure_greying("bird", model, scenes, options.greyed)
        path = learn(
            work / "grocery", grocery / "photos" / "train", grocery / "train.npz", grocery / "concepts.json", options
        )
        model = ExportedModel(path)
        measure_pairs(model, photos, options.pairs)
        measure_greying("grocery", model, photos, options.greyed)
        measure_time(path, photos[0], options.rounds)


if __name__ == "__main__":
    main()
