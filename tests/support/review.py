"""A small learned project with a wrong label, and photos for it to review."""

import shutil
from functools import cache

from ccbm import Project
from tests.support import history
from tests.support.photos import LOOKS, photo, write_photos

WRONG = "train/cherry/really-fern.png"


@cache
def _learn_shop(new_project, base):
    """Cherries, ferns and lakes, with a head-only export. In `new`, a lake, and snow, which it does not know."""
    project = new_project(root := base / "reviewed-shop")
    write_photos(root / "train", ["cherry", "fern", "lake"], count=8)
    photo("fern", "wrong").save(root / WRONG)
    (root / "phrases.txt").write_text(history.PHRASES)
    project.add_task(root / "train", write_photos(root / "test", ["cherry", "fern", "lake"], count=2))
    project.build_concepts(concepts={name: LOOKS[name] for name in ("cherry", "fern", "lake")}, exact=True)
    project.train()
    project.export(root / "model.onnx", head_only=True)
    write_photos(root / "new", ["snow"], count=6)
    write_photos(root / "new", ["lake"], count=1)
    return project


def copy_shop(new_project, tmp_path):
    return Project(shutil.copytree(_learn_shop(new_project, tmp_path.parent).path, tmp_path / "shop"))
