"""Self-contained HTML pages about a network's units."""

import base64
from pathlib import Path

from PIL import Image

from ccbm.controller.dissection import Dissection, Evolution
from ccbm.core.arrays import Pixels
from ccbm.plots.pages import thumbnail, write_page


def write_dissection(dissection: Dissection, pixels: dict[int, Pixels], subject: str, path: Path) -> None:
    """Write the page of a dissection. `pixels` are the units' probe images by position, and each is stored once."""
    thumbnails = {index: thumbnail(Image.fromarray(image), 96) for index, image in sorted(pixels.items())}
    pictures = {index: base64.b64encode(jpeg).decode() for index, jpeg in thumbnails.items()}
    units = sorted(dissection.units, key=lambda unit: (unit.best_guess is None, -unit.score))
    write_page(
        "ccbm.controller",
        "dissection.html",
        path,
        dissection=dissection,
        units=units,
        pictures=pictures,
        subject=subject,
    )


def write_evolution(evolution: Evolution, path: Path) -> None:
    write_page("ccbm.controller", "evolution.html", path, evolution=evolution)
