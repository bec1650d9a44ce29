"""Separate backbones through timm."""

from pathlib import Path

import timm
from torch import nn

from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders.patch_towers import timm_patch_tower
from ccbm.embedding.encoders.towers import Towers


def load(folder: Path, name: str) -> Towers:
    """Load a backbone that gives pooled features. It squashes images, as a crop could lose what a concept names."""
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    config = timm.data.resolve_model_data_config(model)
    size = config["input_size"][-1]
    return Towers(
        timm_patch_tower(model, nn.Identity(), size) or model,
        Preprocessing(
            size=size, mode="squash", interpolation="bicubic", mean=tuple(config["mean"]), std=tuple(config["std"])
        ),
    )
