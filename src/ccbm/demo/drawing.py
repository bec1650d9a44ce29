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
_CANVAS_SIZE = 3 * _SIZE  # Drawn large and shrunk, for smooth edges.


@dataclass(frozen=True)
class Appearance:
    colour: str
    shape: str
    pattern: str


# The names give nothing away, so every reason has to come from the images.
CLASSES = {
    "Alpha": Appearance("red", "circle", "stripes"),
    "Beta": Appearance("blue", "square", "dots"),
    "Gamma": Appearance("green", "triangle", "solid"),
    "Delta": Appearance("yellow", "star", "stripes"),
    "Epsilon": Appearance("red", "square", "solid"),
    "Zeta": Appearance("purple", "circle", "dots"),
    "Eta": Appearance("blue", "triangle", "stripes"),
    "Theta": Appearance("orange", "star", "solid"),
    "Iota": Appearance("green", "square", "stripes"),
}


def draw(appearance: Appearance, generator: random.Random) -> Image.Image:
    """Draw one example, with its own place, size, tilt, shade and background."""
    shade = generator.uniform(0.88, 1.05)
    fill = Image.new(
        "RGB",
        (_CANVAS_SIZE, _CANVAS_SIZE),
        tuple(min(255, round(shade * channel)) for channel in COLOURS[appearance.colour]),
    )
    pen = ImageDraw.Draw(fill)
    step = generator.randint(56, 76)
    for y in range(-generator.randrange(step), _CANVAS_SIZE, step):
        if appearance.pattern == "stripes":
            pen.rectangle((0, y, _CANVAS_SIZE, y + 0.35 * step), fill="white")
        elif appearance.pattern == "dots":
            for x in range(y // step % 2 * step // 2, _CANVAS_SIZE, step):
                pen.circle((x, y), 0.2 * step, fill="white")
    outline = _outline_points(appearance.shape, generator)
    mask = Image.new("L", fill.size)
    ImageDraw.Draw(mask).polygon(outline, fill=255)
    image = Image.composite(fill, Image.new("RGB", fill.size, (generator.randint(228, 250),) * 3), mask)
    edge = tuple(round(0.8 * channel) for channel in COLOURS[appearance.colour])
    ImageDraw.Draw(image).line([*outline, *outline[:2]], fill=edge, width=10, joint="curve")
    return image.resize((_SIZE, _SIZE), Image.Resampling.LANCZOS)


def _outline_points(shape: str, generator: random.Random) -> list[tuple[float, float]]:
    corners = _CORNERS[shape]
    radius = _CANVAS_SIZE * generator.uniform(0.34, 0.43)
    x, y = (_CANVAS_SIZE * generator.uniform(0.45, 0.55) for _ in range(2))
    start = (math.pi / 4 if shape == "square" else -math.pi / 2) + generator.uniform(-0.12, 0.12)
    points = []
    for corner in range(corners):
        reach = radius * (0.48 if shape == "star" and corner % 2 else 1)
        angle = start + 2 * math.pi * corner / corners
        points.append((x + reach * math.cos(angle), y + reach * math.sin(angle)))
    return points


def write_images(root: Path, count: int) -> Path:
    """Write `count` images of each class as class folders. The folder's name seeds them, so they never change."""
    for name, appearance in CLASSES.items():
        for index in range(1, count + 1):
            with atomic_write(root / name / f"{index:02}.png") as draft:
                draw(appearance, random.Random(f"{root.name}/{name}/{index}")).save(draft)
    return root
