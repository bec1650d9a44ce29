"""Find the patches in open_clip's and timm's networks, by how each kind pools them."""

from typing import Any

import torch
from timm.layers import AttentionPoolLatent
from torch import nn

from ccbm.embedding.encoders.towers import PatchTower


class _WrappedTower(PatchTower):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> Any:
        return self.network(pixels)

    def _run_and_tap(self, pixels: torch.Tensor, layer: nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the network as it is, and return its output and what one of its layers was given."""
        inputs: list[torch.Tensor] = []
        with layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
            return self.network(pixels), inputs[0]


class OpenClipTransformer(_WrappedTower):
    """open_clip's own vision transformer. As with any CLIP, a token is a patch's value in the last attention block."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        attention = network.transformer.resblocks[-1].attn
        # The value and output projections as one layer, which halves what the tokens cost.
        self.value = nn.Linear(attention.out_proj.in_features, attention.out_proj.out_features)
        with torch.no_grad():
            self.value.weight.copy_(attention.out_proj.weight @ attention.in_proj_weight.chunk(3)[2])
            self.value.bias.copy_(attention.out_proj(attention.in_proj_bias.chunk(3)[2]))

    def forward_with_tokens(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        norm = self.network.transformer.resblocks[-1].ln_1
        pooled, states = self._run_and_tap(pixels, norm)
        return pooled, self.network.ln_post(self.value(norm(states)[:, 1:]))

    def embed_tokens(self, tokens: torch.Tensor) -> Any:
        return tokens @ self.network.proj


class OpenClipResNet(_WrappedTower):
    """CLIP's ResNet, which pools its last feature map by attention."""

    def forward_with_tokens(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        pooled, features = self._run_and_tap(pixels, self.network.attnpool)
        return pooled, features.flatten(2).transpose(1, 2)

    def embed_tokens(self, tokens: torch.Tensor) -> Any:
        return self.network.attnpool.c_proj(self.network.attnpool.v_proj(tokens))


class _TimmTower(PatchTower):
    """A timm `trunk`, and the `head` that open_clip may put after it."""

    def __init__(self, trunk: Any, head: nn.Module) -> None:
        super().__init__()
        self.trunk, self.head = trunk, head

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
        self._side, self._channels_last = side, channels_last

    def forward_with_tokens(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk.forward_features(pixels)
        return self.pool(features), features.flatten(1, 2) if self._channels_last else features.flatten(2).mT

    def embed_tokens(self, tokens: torch.Tensor) -> Any:
        filled = tokens.flatten(0, 1)[:, None, None].expand(-1, self._side, self._side, -1)
        return self.pool(filled if self._channels_last else filled.permute(0, 3, 1, 2)).unflatten(0, tokens.shape[:2])


@torch.no_grad()
def timm_patch_tower(trunk: Any, head: nn.Module, size: int) -> PatchTower | None:
    """Return `head(trunk(pixels))` as a tower with patches, or None if the trunk pools in a way that has none."""
    if isinstance(getattr(trunk, "attn_pool", None), AttentionPoolLatent):
        return _AttentionPooled(trunk, head)
    features = trunk.eval().forward_features(torch.zeros(1, 3, size, size))
    if not isinstance(features, torch.Tensor) or features.ndim != 4:
        return None
    return _FeatureMap(trunk, head, features.shape[2], channels_last=features.shape[2] != features.shape[3])
