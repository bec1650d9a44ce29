"""The loaders of named datasets, on local files in the formats of the real ones."""

import json
import pickle
import struct

import datasets
import numpy as np
import pytest
import torchvision

from ccbm import CcbmError
from ccbm.data.images import decode
from ccbm.data.named import fetch
from ccbm.data.originals import image_bytes
from ccbm.data.reading import read_dataset
from tests.support.commands import cc_json
from tests.support.photos import photo, png, write_parquet, write_photos
from tests.support.tiny import HURRIED

NAMES = ["sun", "lake", "fern", "plum"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("no network")

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for module in (torchvision.datasets.cifar, torchvision.datasets.mnist, torchvision.datasets.food101):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)


def write_cifar(kind, root, monkeypatch):
    """The published pickles in small, with torchvision's checksums waived."""
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *arguments: True)
    folder = root / kind.base_folder
    folder.mkdir(parents=True)
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: NAMES}))
    for file, _ in kind.train_list + kind.test_list:
        pixels = np.stack([np.asarray(photo(name, f"{file}{i}", (32, 32))) for i in range(2) for name in NAMES])
        labels = "labels" if kind is torchvision.datasets.CIFAR10 else "fine_labels"
        batch = {"data": pixels.transpose(0, 3, 1, 2).reshape(8, -1), labels: [0, 1, 2, 3] * 2}
        (folder / file).write_bytes(pickle.dumps(batch))


@pytest.mark.parametrize(("name", "batches"), [("cifar10", 5), ("CIFAR-100", 1)])
def test_cifar_keeps_its_pixels_and_its_order_of_classes(name, batches, tmp_path, monkeypatch):
    kind = getattr(torchvision.datasets, name.upper().replace("-", ""))
    write_cifar(kind, tmp_path, monkeypatch)
    train, test = (read_dataset(path, []) for path in fetch(name, tmp_path))
    assert (train.classes, len(train.examples), len(test.examples)) == (NAMES, 8 * batches, 8)
    assert np.array_equal(decode(image_bytes(test.examples[1])), photo("lake", f"{kind.test_list[0][0]}0", (32, 32)))


def test_a_dataset_of_grey_images_in_idx_files(tmp_path):
    folder = tmp_path / "FashionMNIST" / "raw"
    folder.mkdir(parents=True)
    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 2, 28, 28) + bytes([9, 200] * 784))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 2) + bytes([1, 9]))
    assert read_dataset(fetch("torchvision:fashionmnist", tmp_path)[0], []).classes == ["Trouser", "Ankle boot"]


def test_a_dataset_of_photos_keeps_their_bytes(tmp_path):
    folder = tmp_path / "food-101"
    (folder / "meta").mkdir(parents=True)
    for split, name in (("train", "sun"), ("test", "lake")):
        (folder / "meta" / f"{split}.json").write_text(json.dumps({name: [f"{name}/1"]}))
        (folder / "images" / name).mkdir(parents=True)
        photo(name, 0).save(folder / "images" / name / "1.jpg")
    (example,) = read_dataset(fetch("torchvision:Food101", tmp_path)[1], []).examples
    assert image_bytes(example) == (folder / "images" / "lake" / "1.jpg").read_bytes()


@pytest.mark.parametrize("layout", ["parquet", "folders"])
def test_both_layouts_of_a_hugging_face_repository(layout, tmp_path):
    for split, count in (("train", 3), ("validation", 2)):
        photos = write_photos(tmp_path / "folders" / split, NAMES, count)
        write_parquet(photos, tmp_path / "parquet" / "data" / f"{split}-00000-of-00001.parquet")
    train, test = (read_dataset(path, []) for path in fetch(f"hf:{tmp_path / layout}", tmp_path / "root"))
    assert (train.classes, len(train.examples), len(test.examples)) == (sorted(NAMES), 12, 8)
    assert image_bytes(test.examples[0]) == png("fern", "validation0")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("photos/march", "does not exist, and is no dataset's name"),
        ("torchvision:Food102", "Did you mean 'Food101'"),
        ("cifar10", "Cannot fetch cifar10 .* no network"),
    ],
)
def test_a_dataset_that_is_not_to_be_had(name, message, tmp_path):
    with pytest.raises(CcbmError, match=message):
        fetch(name, tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.slow
def test_a_benchmark_by_name(models, tmp_path, monkeypatch):
    write_cifar(torchvision.datasets.CIFAR10, tmp_path / "root", monkeypatch)
    (tmp_path / "s.toml").write_text(
        f'encoder = "{models.clip}"\n[concepts]\nsentence_model = "{models.sentences}"\n{HURRIED}'
    )
    flags = ["--data-root", tmp_path / "root", "--settings", tmp_path / "s.toml", "-o", tmp_path / "out"]
    results = cc_json("bench", "cifar10", "--tasks", 2, "--strategies", "anchored", "--seeds", 0, *flags)
    (run,) = results["strategies"]["anchored"]["runs"]
    assert (run["images"], run["measured_on"]) == ([4, 4], ["test", "test"])
    assert run["last_accuracy"] >= 75
