"""From what a user names to a benchmark's data files and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ccbm.core.files import user_cache
from ccbm.core.progress import OnProgress, silent
from ccbm.data.named import fetch
from ccbm.embedding.encoders import canonical_name
from ccbm.settings import Settings, read_settings
from ccbm.workflow.controller.networks import network_name


def locate_data(
    data: str, test: Path | None, data_root: Path | None, on_progress: OnProgress = silent
) -> tuple[Path, Path | None]:
    """Return the paths of the training and the test data.

    `data` is a path, or else the name of a dataset, which is fetched to `data_root`. `test` replaces its test split.
    """
    if Path(data).exists():
        return Path(data), test
    training, test_split = fetch(data, data_root or user_cache() / "datasets", on_progress)
    return training, test or test_split


def resolve_settings(
    file: Path | None,
    *,
    encoder: str | None,
    backbone: str | None,
    concepts_per_class: int | None,
    network_overrides: Mapping[str, Any],
) -> Settings:
    """Read the settings in `file`, or take the defaults, and replace those that the other arguments name.

    Models get their canonical names, so that two spellings of one model are the same plan.
    """
    settings = read_settings(file) if file else Settings()
    controller = settings.controller.override(**network_overrides)
    backbone = backbone or settings.backbone
    return settings.model_copy(
        update={
            "encoder": canonical_name(encoder or settings.encoder),
            "backbone": canonical_name(backbone, "timm") if backbone else None,
            "controller": controller.override(network=network_name(controller.network)),
            "learning": settings.learning.override(concepts_per_class=concepts_per_class),
        }
    )
