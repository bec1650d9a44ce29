"""Every kind of tower gives tokens without changing its embedding, and each token belongs to its own place."""

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers

from ccbm.embedding.encoders.from_open_clip import _patch_tower
from ccbm.embedding.encoders.from_timm import timm_patch_tower
from ccbm.embedding.encoders.from_transformers import _ClipImageTower, _SiglipImageTower
from tests.support.tiny import LAYERS

SIZE = 128
VISION = {**LAYERS, "image_size": SIZE, "patch_size": 32}
TRANSFORMER = {"img_size": SIZE, "patch_size": 32, "depth": 1}


def from_open_clip(**vision):
    text = {"width": 16, "heads": 2, "layers": 1, "vocab_size": 8}
    network = open_clip.CLIP(16, {"image_size": SIZE, **vision}, text).visual.eval()
    return network, _patch_tower(network, SIZE)


def from_timm(name, **options):
    network = timm.create_model(name, num_classes=0, **options).eval()
    return network, timm_patch_tower(network, torch.nn.Identity(), SIZE)


def siglip():
    body = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**VISION)).eval()
    return lambda pixels: body(pixels).pooler_output, _SiglipImageTower(body, torch.nn.Identity())


def clip():
    body, projection = transformers.CLIPVisionModel(transformers.CLIPVisionConfig(**VISION)), torch.nn.Linear(64, 8)
    return lambda pixels: projection(body.eval()(pixels).pooler_output), _ClipImageTower(body, projection)


TOWERS = {
    "SigLIP": siglip,
    "CLIP": clip,
    "open_clip's transformer": lambda: from_open_clip(layers=1, width=64, patch_size=32),
    "open_clip's ResNet": lambda: from_open_clip(layers=(1, 1, 1, 1), width=8),
    "timm's SigLIP": lambda: from_timm("test_vit", global_pool="map", class_token=False, **TRANSFORMER),
    "timm's ResNet": lambda: from_timm("test_resnet"),
    "timm's ConvNeXt": lambda: from_timm("test_convnext"),
}


@pytest.fixture(params=TOWERS)
def towers(request):
    torch.manual_seed(0)
    network, tower = TOWERS[request.param]()
    return network, tower.eval()


@torch.no_grad()
def test_the_embedding_is_the_networks_own_and_a_change_shows_in_its_own_corner(towers):
    network, tower = towers
    pixels = torch.zeros(2, 3, SIZE, SIZE)
    pixels[1, :, :32, -32:] = 3 * torch.randn(3, 32, 32)
    pooled, patches = tower.forward_with_patches(pixels)
    torch.testing.assert_close(pooled, network(pixels))
    assert patches.shape == (2, 16, pooled.shape[1])
    row, column = divmod(int((patches[1] - patches[0]).norm(dim=1).argmax()), 4)
    assert row < 2 <= column


def test_a_row_among_tokens_ranks_the_patches_as_it_does_among_embeddings(towers):
    tower = towers[1]
    with torch.no_grad():
        tokens = tower.forward_with_tokens(torch.randn(4, 3, SIZE, SIZE))[1]
        patches = tower.embed_tokens(tokens).flatten(0, 1).numpy()
    rows = np.random.default_rng(0).normal(size=(3, patches.shape[1])).astype("f")
    for row, token_row in zip(rows, tower.token_rows(rows, SIZE), strict=True):
        assert np.corrcoef(patches @ row, tokens.flatten(0, 1).numpy() @ token_row)[0, 1] > 0.97


def test_a_tower_that_pools_into_a_class_token_of_no_text_space_has_no_patches():
    assert from_timm("test_vit", **TRANSFORMER)[1] is None
