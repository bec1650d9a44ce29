"""Self-contained HTML pages. Every value in them is escaped, and they load nothing from elsewhere."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from ccbm.errors import CcbmError
from ccbm.files import atomic


def check_page_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise CcbmError(f"A report is an HTML file, and {path.name} does not end in .html.")


def write_page(package: str, template: str, path: Path, **values: object) -> None:
    """Fill one of `package`'s templates, which may extend `page.html`."""
    check_page_path(path)
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("ccbm.pictures")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with atomic(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(pages.get_template(template).generate(values))


def thumbnail(image: Image.Image, longest: int) -> str:
    """A small JPEG in base 64. `image` is shrunk in place."""
    image.thumbnail((longest, longest))
    image.info.clear()  # Comments and the like stay behind.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=75)
    return base64.b64encode(buffer.getvalue()).decode()
