"""Data in memory, for the tiny encoder."""

import zlib

import numpy as np

from tests.support.photos import photo

WIDTH = 48
CONCEPTS = {
    "sun": ["bright glow", "round shape", "warm light"],
    "fern": ["green fronds", "fine leaflets", "thin stalk"],
    "lake": ["calm water", "blue surface", "wide shore"],
    "plum": ["purple skin", "waxy bloom", "deep crease"],
}


def embeddings(classes, count=10, seed=0):
    """Return (X, y): a cluster for each class, around a direction that all share. Each seed gives other rows."""

    def noise(name, shape):
        return np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)

    rows = [noise(name, WIDTH) + 0.2 * noise(f"{name}{seed}", (count, WIDTH)) for name in classes]
    return (noise("common", WIDTH) + np.concatenate(rows)).astype(np.float32), np.repeat(classes, count)


def images(classes, count=4, seed=0):
    """Return Pillow images and their labels."""
    labels = [name for name in classes for _ in range(count)]
    return [photo(name, f"{seed}-{index}") for index, name in enumerate(labels)], labels
