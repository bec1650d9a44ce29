"""Self-contained HTML pages. Every value in them is escaped, and they load nothing from elsewhere."""

import base64
import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from PIL import Image

from ccbm.core.files import atomic_write
from ccbm.errors import CcbmError


def check_page_path(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise CcbmError(f"This page is an HTML file, and {path.name} does not end in .html.")


def render(
    packages: str | Sequence[str], template: str, scripts: Sequence[str] = (), **values: object
) -> Iterator[str]:
    """Fill a template of one of `packages`, which may extend `page.html`. The browser runs `scripts` and no other."""
    homes = [packages] if isinstance(packages, str) else packages
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(home) for home in (*homes, "ccbm.plots")])
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "".join(loader.get_source(environment, name)[0] for name in scripts)
    script = script.replace("\r\n", "\n")  # As a browser does before it checks the digest.
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).generate(values, script=script, script_digest=script_digest)


def write_page(package: str, template: str, path: Path, scripts: Sequence[str] = (), **values: object) -> None:
    check_page_path(path)
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(render(package, template, scripts, **values))


def thumbnail(image: Image.Image, longest: int) -> bytes:
    """Return a small JPEG of `image`, which is shrunk in place."""
    image.thumbnail((longest, longest))
    image.info.clear()  # Comments and the like stay behind.
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=75)
    return buffer.getvalue()
