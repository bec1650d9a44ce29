"""`cc tasks add` and `cc cache build` on JPEG files, beside the usual loop, and again on the warm cache.

    python benchmarks/cache.py [--images N]

The tower is SigLIP base with random weights and the JPEGs are drawn, so nothing is downloaded. It uses the GPU if there
is one. Loading the model is left out on both sides. The warm run is a new process, and has no model that it could load.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torchvision
import transformers
from measuring import seconds, verdict
from PIL import Image

import ccbm
from ccbm.core.threads import core_count, map_in_threads
from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders import from_transformers
from ccbm.embedding.encoders.towers import Towers, best_device
from ccbm.embedding.runners.choice import fastest_runner

GPU = torch.cuda.is_available()
BATCH = 256 if GPU else 8


def random_siglip(*_: object) -> Towers:
    tower = from_transformers._SiglipImageTower(transformers.SiglipVisionModel(transformers.SiglipVisionConfig()))
    return Towers(
        tower.eval(), Preprocessing(size=224, mode="squash", interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3)
    )


def write_jpegs(root: Path, count: int) -> list[Path]:
    def write(index: int) -> Path:
        coarse = Image.fromarray(np.random.default_rng(index).integers(256, size=(29, 29, 3), dtype=np.uint8))
        coarse.resize((348, 348), Image.Resampling.BICUBIC).save(root / "class" / f"{index}.jpg", quality=90)
        return root / "class" / f"{index}.jpg"

    (root / "class").mkdir(parents=True)
    return list(map_in_threads(write, range(count), core_count()))


@torch.inference_mode()
def usual_loop(tower: torch.nn.Module, root: Path) -> None:
    steps = torchvision.transforms
    resize = steps.Resize((224, 224), steps.InterpolationMode.BICUBIC)
    images = torchvision.datasets.ImageFolder(
        root, steps.Compose([resize, steps.ToTensor(), steps.Normalize(0.5, 0.5)])
    )
    like = next(tower.parameters())
    for pixels, _ in torch.utils.data.DataLoader(images, BATCH, num_workers=min(8, core_count())):
        tower(pixels.to(like)).cpu()


@torch.inference_mode()
def model_alone(tower: torch.nn.Module, count: int) -> None:
    pixels = torch.randn(BATCH, 3, 224, 224).to(next(tower.parameters()))
    for start in range(0, count, BATCH):
        last = tower(pixels[: count - start])
    last.cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000 if GPU else 400)
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as name, patch.object(from_transformers, "load", random_siglip):
        folder = Path(name)
        os.environ["CCBM_CACHE_DIR"] = str(folder / "towers")
        (folder / "no-model").mkdir()
        files = write_jpegs(folder / "photos", count)
        project = ccbm.Project.create(folder / "project", encoder=str(folder / "no-model"))
        runner = project._embedders.images._runner = fastest_runner(project._embedders.encoder, count)
        runner.embed_files([path.read_bytes() for path in files[: runner.batch_size]])
        tower = random_siglip().image.to(best_device(), torch.half if GPU else torch.float)
        model_alone(tower, BATCH)
        command = [sys.executable, "-m", "ccbm", "cache", "build", "--project", project.path]
        times = {
            "The usual loop": seconds(lambda: usual_loop(tower, folder / "photos")),
            "Adding the task": seconds(lambda: project.add_task(folder / "photos")),
            "Cold cache": seconds(project.build_cache),
            "Warm cache": seconds(lambda: subprocess.run(command, check=True)),
        } | ({"The model alone": seconds(lambda: model_alone(tower, count))} if GPU else {})
    print(f"{count} JPEGs of 348 x 348 on {runner.device_name}, with {core_count()} cores")
    for what, taken in times.items():
        print(f"{what}: {taken:.2f} s, {count / taken:.2f} images/s")
    verdict("Times the usual loop", times["The usual loop"] / times["Cold cache"], least=5 if GPU else 1.15)
    if GPU:
        verdict("Share of the model alone", times["The model alone"] / times["Cold cache"], least=0.8)
    else:
        verdict("Warm, times the cold run", times["Cold cache"] / times["Warm cache"], least=100)


if __name__ == "__main__":
    main()
