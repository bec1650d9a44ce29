"""timm's networks: as separate backbones, and with their patches, which are found by how each kind pools them."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import AttentionPoolLatent
from torch import nn

from ccbm.data.preprocessing import Preprocessing
from ccbm.embedding.encoders.towers import PatchTower, Towers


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


@torch.no_grad()
def timm_patch_tower(trunk: Any, head: nn.Module, size: int) -> PatchTower | None:
    """Return `head(trunk(pixels))` as a tower with patches, or None if the trunk pools in a way that has none."""
    if isinstance(getattr(trunk, "attn_pool", None), AttentionPoolLatent):
        return _AttentionPooled(trunk, head)
    features = trunk.eval().forward_features(torch.zeros(1, 3, size, size))
    if not isinstance(features, torch.Tensor) or features.ndim != 4:
        return None
    return _FeatureMap(trunk, head, features.shape[2], channels_last=features.shape[2] != features.shape[3])


class _TimmTower(PatchTower):
    """A timm `trunk`, and the `head` that open_clip may put after it."""

    def __init__(self, trunk: Any, head: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.head(self.trunk(pixels))

    def pool(self, features: torch.Tensor) -> Any:
        return self.head(self.trunk.forward_head(features))


class _AttentionPooled(_TimmTower):
    """SigLIP in timm's layout. A token's embedding is what the pooling attention would give for it alone."""

    def forward_with_tokens(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk.forward_features(pixels)
        return self.pool(features), features[:, self.trunk.num_prefix_tokens :]

    def embed_tokens(self, tokens: torch.Tensor) -> Any:
        attention = self.trunk.attn_pool
        return self.head(self.trunk.head(attention.proj(attention.kv(tokens).chunk(2, dim=-1)[1])))


class _FeatureMap(_TimmTower):
    """A network that ends in a `side` x `side` feature map. A token's embedding is that of a map filled with it."""

    def __init__(self, trunk: Any, head: nn.Module, side: int, channels_last: bool) -> None:
        super().__init__(trunk, head)
        self._side = side
        self._channels_last = channels_last

    def forward_with_tokens(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk.forward_features(pixels)
        return self.pool(features), features.flatten(1, 2) if self._channels_last else features.flatten(2).mT

    def embed_tokens(self, tokens: torch.Tensor) -> Any:
        filled = tokens.flatten(0, 1)[:, None, None].expand(-1, self._side, self._side, -1)
        return self.pool(filled if self._channels_last else filled.permute(0, 3, 1, 2)).unflatten(0, tokens.shape[:2])
