"""CLIP and SigLIP through open_clip.

open_clip only warns when it is left with random weights or the wrong activation. Both are refused here.
"""

from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transformer import VisionTransformer
from torch import nn

from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders.from_transformers import quiet_loading
from ccbm.embedding.encoders.patch_towers import OpenClipResNet, OpenClipTransformer, timm_patch_tower
from ccbm.embedding.encoders.towers import PatchTower, Towers, parse_interpolation
from ccbm.errors import CcbmError, suggestion

_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")


class _TextTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model.encode_text(tokens)


def hub_repository(architecture: str, tag: str) -> str:
    """Where the hub keeps the weights that open_clip lists under this tag."""
    if architecture not in open_clip.list_models():
        raise CcbmError(f"open_clip has no model {architecture!r}.{suggestion(architecture, open_clip.list_models())}")
    pretrained_config = open_clip.get_pretrained_cfg(architecture, tag)
    if not pretrained_config:
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise CcbmError(
            f"open_clip has no weights {tag!r} for {architecture}, and would leave them random. "
            f"Name it as open_clip:{architecture}/TAG. Its tags: {tags}."
        )
    quick_gelu = bool(pretrained_config.get("quick_gelu"))
    if quick_gelu != bool(open_clip.get_model_config(architecture).get("quick_gelu")):
        matching_architecture = f"{architecture}-quickgelu" if quick_gelu else architecture.removesuffix("-quickgelu")
        raise CcbmError(
            f"The weights {tag!r} were trained {'with' if quick_gelu else 'without'} QuickGELU, "
            f"unlike {architecture}. Use: open_clip:{matching_architecture}/{tag}"
        )
    if not pretrained_config.get("hf_hub"):
        raise CcbmError(f"{architecture}/{tag} is not on the model hub. Save it and use local-dir:FOLDER.")
    return str(pretrained_config["hf_hub"]).rpartition("/")[0]


def load(folder: Path, name: str) -> Towers:
    """Load the model in a folder with `open_clip_config.json` and the weights."""
    _find_checkpoint(folder, name)
    return _build_towers(f"local-dir:{folder}", name)


def load_tagged(folder: Path, name: str, architecture: str, tag: str) -> Towers:
    """Load one of open_clip's listed models, with its weights in `folder`."""
    pretrained_config = open_clip.get_pretrained_cfg(architecture, tag)
    preprocessing = {key: pretrained_config[key] for key in _PREPROCESSING_KEYS if key in pretrained_config}
    checkpoint = str(_find_checkpoint(folder, name))
    return _build_towers(architecture, name, pretrained=checkpoint, force_preprocess_cfg=preprocessing)


def _find_checkpoint(folder: Path, name: str) -> Path:
    for pattern in ("open_clip*.safetensors", "open_clip*.bin", "*.safetensors", "*.bin", "*.pth"):
        if files := sorted(folder.glob(pattern)):
            return files[0]
    raise CcbmError(f"{name} has no weights file, and open_clip would leave the weights random.")


def _build_towers(identifier: str, name: str, **options: Any) -> Towers:
    with quiet_loading():
        model = open_clip.create_model(identifier, require_pretrained=True, **options)
        tokenize = open_clip.get_tokenizer(identifier)
    config = open_clip.get_model_preprocess_cfg(model)
    sides = {config["size"]} if isinstance(config["size"], int) else set(config["size"])
    if len(sides) != 1 or config["resize_mode"] not in ("squash", "shortest"):
        raise CcbmError(
            f"{name} wants {config['size']} by {config['resize_mode']!r}; ccbm squashes or crops to a square."
        )
    preprocessing = Preprocessing(
        size=sides.pop(),
        mode="squash" if config["resize_mode"] == "squash" else "crop",
        interpolation=parse_interpolation(config["interpolation"], name),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )
    # The image tower is detached so that it alone can go to half precision.
    image, model.visual = model.visual, nn.Identity()
    return Towers(_patch_tower(image, preprocessing.size) or image, preprocessing, _TextTower(model), tokenize)


def _patch_tower(image: Any, size: int) -> PatchTower | None:
    """Return an image tower with its patches, or None if it pools in a way that has none."""
    if isinstance(image, TimmModel):
        return None if image.output_tokens else timm_patch_tower(image.trunk, image.head, size)
    if isinstance(image, ModifiedResNet):
        return OpenClipResNet(image)
    if isinstance(image, VisionTransformer) and image.attn_pool is None and image.pool_type == "tok":
        return OpenClipTransformer(image)
    return None
