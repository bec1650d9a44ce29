"""Drawn images whose colour, shape and pattern are known."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from ccbm.core.files import atomic_write

COLOURS = {
    "red": (215, 30, 35),
    "blue": (30, 80, 215),
    "green": (30, 160, 60),
    "yellow": (245, 210, 20),
    "purple": (135, 45, 185),
    "orange": (250, 130, 15),
}
_CORNERS = {"circle": 90, "square": 4, "triangle": 3, "star": 10}
_SIZE = 224
_CANVAS = 3 * _SIZE  # Drawn large and shrunk, for smooth edges.


@dataclass(frozen=True)
class Look:
    colour: str
    shape: str
    pattern: str


# The names give nothing away, so every reason has to come from the images.
CLASSES = {
    "Alpha": Look("red", "circle", "stripes"),
    "Beta": Look("blue", "square", "dots"),
    "Gamma": Look("green", "triangle", "solid"),
    "Delta": Look("yellow", "star", "stripes"),
    "Epsilon": Look("red", "square", "solid"),
    "Zeta": Look("purple", "circle", "dots"),
    "Eta": Look("blue", "triangle", "stripes"),
    "Theta": Look("orange", "star", "solid"),
    "Iota": Look("green", "square", "stripes"),
}


def draw(look: Look, chance: random.Random) -> Image.Image:
    """One example, with its own place, size, tilt, shade and background."""
    shade = chance.uniform(0.88, 1.05)
    fill = Image.new("RGB", (_CANVAS, _CANVAS), tuple(min(255, round(shade * part)) for part in COLOURS[look.colour]))
    pen, step = ImageDraw.Draw(fill), chance.randint(56, 76)
    for y in range(-chance.randrange(step), _CANVAS, step):
        if look.pattern == "stripes":
            pen.rectangle((0, y, _CANVAS, y + 0.35 * step), fill="white")
        elif look.pattern == "dots":
            for x in range(y // step % 2 * step // 2, _CANVAS, step):
                pen.circle((x, y), 0.2 * step, fill="white")
    outline = _outline(look.shape, chance)
    mask = Image.new("L", fill.size)
    ImageDraw.Draw(mask).polygon(outline, fill=255)
    image = Image.composite(fill, Image.new("RGB", fill.size, (chance.randint(228, 250),) * 3), mask)
    edge = tuple(round(0.8 * part) for part in COLOURS[look.colour])
    ImageDraw.Draw(image).line([*outline, *outline[:2]], fill=edge, width=10, joint="curve")
    return image.resize((_SIZE, _SIZE), Image.Resampling.LANCZOS)


def _outline(shape: str, chance: random.Random) -> list[tuple[float, float]]:
    corners = _CORNERS[shape]
    radius = _CANVAS * chance.uniform(0.34, 0.43)
    x, y = (_CANVAS * chance.uniform(0.45, 0.55) for _ in range(2))
    start = (math.pi / 4 if shape == "square" else -math.pi / 2) + chance.uniform(-0.12, 0.12)
    points = []
    for corner in range(corners):
        reach = radius * (0.48 if shape == "star" and corner % 2 else 1)
        angle = start + 2 * math.pi * corner / corners
        points.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
    return points


def write_images(root: Path, count: int) -> Path:
    """`count` images of each class as class folders. The folder's name seeds them, so they never change."""
    for name, look in CLASSES.items():
        for index in range(1, count + 1):
            with atomic_write(root / name / f"{index:02}.png") as draft:
                draw(look, random.Random(f"{root.name}/{name}/{index}")).save(draft)
    return root
