"""Both encoder back ends on SigLIP's real weights."""

import json
import re
import shutil

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import load_file, save_file

from ccbm.core.arrays import unit_length
from ccbm.data.images import decode
from ccbm.demo.drawing import CLASSES, write_images
from ccbm.embedding.encoders import open_encoder
from ccbm.settings import DEFAULT_ENCODER
from tests.support.commands import cc_json

pytestmark = pytest.mark.real

RENAMES = {
    r"vision_model.embeddings.patch_embedding": "visual.trunk.patch_embed.proj",
    r"vision_model.post_layernorm": "visual.trunk.norm",
    r"vision_model.head.attention.out_proj": "visual.trunk.attn_pool.proj",
    r"vision_model.head.layernorm": "visual.trunk.attn_pool.norm",
    r"vision_model.head.probe": "visual.trunk.attn_pool.latent",
    r"vision_model.head": "visual.trunk.attn_pool",
    r"vision_model.encoder.layers.(\d+).layer_norm": r"visual.trunk.blocks.\1.norm",
    r"vision_model.encoder.layers.(\d+).self_attn.out_proj": r"visual.trunk.blocks.\1.attn.proj",
    r"vision_model.encoder.layers.(\d+).self_attn.qkv": r"visual.trunk.blocks.\1.attn.qkv",
    r"vision_model.encoder.layers": "visual.trunk.blocks",
    r"text_model.embeddings.token_embedding": "text.token_embedding",
    r"text_model.embeddings.position_embedding.weight": "text.positional_embedding",
    r"text_model.final_layer_norm": "text.ln_final",
    r"text_model.head": "text.text_projection",
    r"text_model.encoder.layers.(\d+).layer_norm": r"text.transformer.resblocks.\1.ln_",
    r"text_model.encoder.layers.(\d+).self_attn.qkv.": r"text.transformer.resblocks.\1.attn.in_proj_",
    r"text_model.encoder.layers.(\d+).self_attn": r"text.transformer.resblocks.\1.attn",
    r"text_model.encoder.layers.(\d+).mlp.fc1": r"text.transformer.resblocks.\1.mlp.c_fc",
    r"text_model.encoder.layers.(\d+).mlp.fc2": r"text.transformer.resblocks.\1.mlp.c_proj",
}


def in_open_clip_layout(weights):
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        weights[name.replace("q_proj", "qkv")] = torch.cat(parts)
    for kind in ("weight", "bias"):
        joined = weights.pop(f"vision_model.head.attention.in_proj_{kind}")
        weights[f"vision_model.head.q.{kind}"] = joined[:768].clone()
        weights[f"vision_model.head.kv.{kind}"] = joined[768:].clone()
    weights["visual.trunk.pos_embed"] = weights.pop("vision_model.embeddings.position_embedding.weight")[None]
    for pattern, replacement in RENAMES.items():
        weights = {re.sub(f"^{pattern}", replacement, name): value for name, value in weights.items()}
    return weights | {name: weights[name].reshape(()) for name in ("logit_scale", "logit_bias")}


@pytest.fixture(scope="module")
def open_clip_name(tmp_path_factory):
    source, folder = open_encoder(DEFAULT_ENCODER).weights.folder(None), tmp_path_factory.mktemp("open-clip")
    save_file(in_open_clip_layout(load_file(source / "model.safetensors")), folder / "open_clip_model.safetensors")
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "spiece.model"):
        shutil.copyfile(source / name, folder / name)
    preprocessing = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}
    config = {"model_cfg": open_clip.get_model_config("ViT-B-16-SigLIP"), "preprocess_cfg": preprocessing}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    yield f"local-dir:{folder}"
    shutil.rmtree(folder)


@pytest.mark.slow
def test_both_back_ends_see_the_same_and_see_it_rightly(open_clip_name, tmp_path):
    names = ["Alpha", "Beta", "Gamma", "Delta"]
    images = [decode(write_images(tmp_path, 1) / name / "01.png") for name in names]
    phrases = [f"a {CLASSES[name].colour} {CLASSES[name].shape}" for name in names]
    found = []
    for name in (DEFAULT_ENCODER, open_clip_name):
        runner = open_encoder(name).runner
        seen = unit_length(runner.embed_pixels(np.stack([runner.preprocessing.resize(image) for image in images])))
        read = unit_length(runner.embed_texts(phrases))
        assert (seen @ read.T).argmax(axis=1).tolist() == [0, 1, 2, 3]
        found.append(np.concatenate([seen, read]))
    assert (found[0] * found[1]).sum(axis=1).min() > 0.999


@pytest.mark.slow
def test_an_open_clip_encoder_goes_all_the_way_to_onnx(open_clip_name, tmp_path):
    photos = write_images(tmp_path / "photos", 4)
    for name in set(CLASSES) - {"Alpha", "Beta"}:
        shutil.rmtree(photos / name)
    (tmp_path / "concepts.csv").write_text("Alpha,red colour\nAlpha,stripes\nBeta,blue colour\nBeta,polka dots\n")
    cc_json("init", tmp_path / "project", "--encoder", open_clip_name)
    result = cc_json("run", photos, "--from", tmp_path / "concepts.csv", "--project", tmp_path / "project")
    (prediction,) = cc_json("predict", result["model"], write_images(tmp_path / "new", 1) / "Beta")
    assert prediction["label"] == "Beta"


def test_phrases_are_embedded_as_siglip_expects(shared):
    """With the wrong padding or an attention mask, zero-shot accuracy falls to chance."""
    data = np.load(shared / "cifar100" / "test.npz")
    chosen = data["labels"] < 20
    texts = unit_length(
        open_encoder(DEFAULT_ENCODER).embed_texts([name.replace("_", " ") for name in data["classes"][:20]])
    )
    assert ((data["embeddings"][chosen].astype("f") @ texts.T).argmax(axis=1) == data["labels"][chosen]).mean() > 0.75
