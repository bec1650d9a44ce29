"""Time `cc cache build`'s work against the usual loop, cold and warm, in one run.

    python benchmarks/cache.py [--images N]

The tower is SigLIP base with random weights and the JPEGs are drawn, so nothing is downloaded.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from PIL import Image

from ccbm.conceptbank.encoders import Encoder
from ccbm.conceptbank.encoders.from_transformers import _Tower
from ccbm.conceptbank.encoders.towers import Towers, best_device
from ccbm.conceptbank.encoders.weights import Weights
from ccbm.conceptbank.images import ImageEmbedder
from ccbm.data.datasets import read_dataset
from ccbm.data.images import Preprocessing


class RandomSiglip(Encoder):
    @property
    def weights(self) -> Weights:
        return Weights(tempfile.gettempdir())

    def _load(self, folder: Path) -> Towers:
        tower = _Tower(transformers.SiglipVisionModel(transformers.SiglipVisionConfig()), None)
        return Towers(tower, Preprocessing(224, "squash", "bicubic", (0.5,) * 3, (0.5,) * 3))

    def load(self) -> Towers:
        return self._load(Path())


def write_jpegs(root: Path, count: int) -> None:
    (root / "class").mkdir(parents=True)
    random = np.random.default_rng(0)
    for index in range(count):
        coarse = Image.fromarray(random.integers(256, size=(58, 58, 3), dtype=np.uint8))
        coarse.resize((348, 348), Image.Resampling.NEAREST).save(root / "class" / f"{index}.jpg")


@torch.inference_mode()
def usual_loop(tower: torch.nn.Module, root: Path, batch: int) -> None:
    steps = torchvision.transforms
    resize = steps.Resize((224, 224), steps.InterpolationMode.BICUBIC)
    images = torchvision.datasets.ImageFolder(
        root, steps.Compose([resize, steps.ToTensor(), steps.Normalize(0.5, 0.5)])
    )
    like = next(tower.parameters())
    for pixels, _ in torch.utils.data.DataLoader(images, batch, num_workers=min(8, os.cpu_count() or 1)):
        tower(pixels.to(like)).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10000 if torch.cuda.is_available() else 64)
    count = parser.parse_args().images
    encoder = RandomSiglip("random-siglip", "0")
    runner = encoder.runner
    runner.embed_pixels(np.zeros((runner.batch_size, 224, 224, 3), np.uint8))
    tower = encoder.load().image.eval().to(best_device(), torch.half if torch.cuda.is_available() else torch.float)
    with tempfile.TemporaryDirectory() as folder:
        photos, embedder = Path(folder, "photos"), ImageEmbedder(encoder, Path(folder))
        write_jpegs(photos, count)
        jobs = {
            "usual loop": lambda: usual_loop(tower, photos, runner.batch_size),
            "cold cache": lambda: embedder.fill(read_dataset(photos, []).examples),
            "warm cache": lambda: embedder.fill(read_dataset(photos, []).examples),
        }
        print(
            f"{count} JPEGs of 348 x 348 on {runner.device_name} with {os.cpu_count()} cores; model loading is left out"
        )
        rates = {}
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            rates[name] = count / (time.perf_counter() - start)
            print(f"{name}: {rates[name]:.1f} images/s, {rates[name] / rates['usual loop']:.2f} times the loop")


if __name__ == "__main__":
    main()
