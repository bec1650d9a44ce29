"""Tiny random models in the layouts of the real ones."""

import json
import re
import string
from pathlib import Path
from types import SimpleNamespace

import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

LAYERS = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
ALPHABET = ["<unk>", *string.ascii_lowercase, " ", "<end>"]
END = len(ALPHABET) - 1


def _tokenizer():
    tokenizer = Tokenizer(models.WordLevel({token: i for i, token in enumerate(ALPHABET)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.post_processor = processors.TemplateProcessing(single="$A <end>", special_tokens=[("<end>", END)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<end>", model_max_length=64)


def write_clip(folder, seed=0, width=48):
    torch.manual_seed(seed)
    text = {**LAYERS, "vocab_size": len(ALPHABET), "bos_token_id": 0, "eos_token_id": END, "pad_token_id": END}
    vision = {**LAYERS, "image_size": 32, "patch_size": 16}
    config = transformers.CLIPConfig(
        text_config=text, vision_config=vision, projection_dim=width, initializer_factor=3.0
    )
    model = transformers.CLIPModel(config)
    if seed == 0:  # Each version of transformers draws its own weights, and tests rest on what these happen to see.
        model.load_state_dict(load_file(Path(__file__).with_name("tiny-clip.safetensors")))
    model.save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    return folder


def write_sentence_model(folder):
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**LAYERS, vocab_size=len(ALPHABET))).save_pretrained(folder)
    _tokenizer().save_pretrained(folder)
    return folder


def write_backbone(folder):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet")
    folder.mkdir()
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"input_size": [3, 32, 32], "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.25], "classifier": "fc"}
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": config}))
    return folder


def write_all(root):
    return SimpleNamespace(
        clip=write_clip(root / "clip"),
        sentences=write_sentence_model(root / "sentences"),
        backbone=write_backbone(root / "backbone"),
    )


def use_sentence_model(project, folder):
    settings = project / "ccbm.toml"
    settings.write_text(settings.read_text().replace("sentence-transformers/all-mpnet-base-v2", str(folder)))


HURRIED = "[lg_cbm]\nselection_epochs = 3\nfewest_first_steps = 40\nfewest_later_steps = 40\n"


def hurry(project):
    """Cut LG-CBM's schedule short, for tests that are not about its accuracy."""
    settings = project / "ccbm.toml"
    settings.write_text(re.sub(r"(?s)\[lg_cbm\].*?\n\n", HURRIED + "\n", settings.read_text()))
