import json

import numpy as np
import open_clip
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from ccbm import CcbmError
from ccbm.core.arrays import unit_length
from ccbm.embedding.encoders import Backbone, open_encoder
from ccbm.embedding.encoders.weights import Weights
from tests.support import tiny
from tests.support.photos import photo

TINY_OPEN_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
    "text_cfg": {"width": 16, "heads": 2, "layers": 1},
}


def embed(encoder, image):
    return encoder.runner.embed_pixels(np.stack([encoder.runner.preprocessing.resize(image)]))


def test_clip_matches_transformers_own_pipeline(models):
    encoder, image = open_encoder(str(models.clip)), photo("plum", 0, size=(75, 41))
    pixels = transformers.CLIPImageProcessor.from_pretrained(models.clip)(image, return_tensors="pt")
    tokens = transformers.AutoTokenizer.from_pretrained(models.clip)(["red"], return_tensors="pt")
    with torch.no_grad():
        expected = transformers.CLIPModel.from_pretrained(models.clip)(input_ids=tokens["input_ids"], **pixels)
    assert unit_length(embed(encoder, image))[0] @ expected.image_embeds[0].numpy() > 0.999
    assert unit_length(encoder.embed_texts(["red", "a longer one"]))[0] @ expected.text_embeds[0].numpy() > 0.9999


def test_the_key_follows_the_weights_and_the_preprocessing(models, tmp_path):
    folder = tiny.write_clip(tmp_path / "copy")
    keys = [open_encoder(str(path)).key for path in (models.clip, folder)]
    assert keys[0] == keys[1]
    config = folder / "preprocessor_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"image_mean": [0, 0, 0]}))
    keys.append(open_encoder(str(folder)).key)
    keys.append(open_encoder(str(tiny.write_clip(folder, seed=1))).key)
    assert len(set(keys)) == 3


def test_weights_that_changed_since_pinning_are_refused(tmp_path):
    encoder = open_encoder(str(tiny.write_clip(tmp_path)))
    tiny.write_clip(tmp_path, seed=1)
    with pytest.raises(CcbmError, match="has changed"):
        encoder.load()


def test_missing_weights_are_refused(tmp_path):
    path = tiny.write_clip(tmp_path) / "model.safetensors"
    save_file({name: value for name, value in load_file(path).items() if "projection" not in name}, path)
    with pytest.raises(CcbmError, match="would be random"):
        open_encoder(str(tmp_path)).load()


def test_a_model_of_the_wrong_kind_is_refused(models):
    with pytest.raises(CcbmError, match="not a CLIP or SigLIP"):
        open_encoder(str(models.sentences)).load()
    with pytest.raises(CcbmError, match="Cannot load"):
        Backbone(str(models.clip)).load()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("open_clip:ViT-B-16", "would leave them random"),
        ("open_clip:ViT-B-16/openai", "Use: open_clip:ViT-B-16-quickgelu/openai"),
        ("open_clip:ViT-B-16-quickgelux/openai", "Did you mean 'ViT-B-16-quickgelu'"),
    ],
)
def test_open_clip_names_that_would_give_wrong_embeddings(name, message):
    with pytest.raises(CcbmError, match=message):
        open_encoder(name)


def test_an_open_clip_folder_without_weights_is_refused(tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": TINY_OPEN_CLIP}))
    with pytest.raises(CcbmError, match="no weights file"):
        open_encoder(f"local-dir:{tmp_path}").load()


def test_a_tagged_open_clip_model_takes_its_tag_s_weights_and_preprocessing(tmp_path, monkeypatch):
    model = open_clip.CLIP(**TINY_OPEN_CLIP).eval()
    save_file(model.state_dict(), tmp_path / "open_clip_model.safetensors")
    listed = {"hf_hub": "someone/tiny/", "mean": (0.5,) * 3, "std": (0.5,) * 3, "resize_mode": "squash"}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", TINY_OPEN_CLIP)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"mine": listed})
    monkeypatch.setattr(Weights, "_download", lambda self, revision: {"someone/tiny": tmp_path}[self.source])
    encoder, image = open_encoder("open_clip:tiny/mine"), photo("sun", 0)
    pixels = torch.tensor(np.asarray(image.resize((32, 32)))).permute(2, 0, 1)[None] / 127.5 - 1
    with torch.no_grad():
        np.testing.assert_allclose(embed(encoder, image), model.encode_image(pixels), atol=1e-2)
        np.testing.assert_allclose(
            encoder.embed_texts(["red"]), model.encode_text(open_clip.tokenize("red")), atol=1e-3
        )


def test_a_copy_on_disk_stands_in_for_a_failing_hub(models, monkeypatch):
    def snapshot(name, local_files_only, **options):
        asked.append(local_files_only)
        if not (local_files_only and name == "someone/cached"):
            raise OSError("not on disk" if local_files_only else "the hub is down")
        return models.clip

    asked = []
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda name: [])
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    assert Weights("someone/cached").folder("pinned") == Weights("someone/cached").folder(None) == models.clip
    assert asked == [True, False, True]
    with pytest.raises(CcbmError, match="the hub is down"):
        Weights("someone/other").folder(None)


def test_all_files_come_from_the_commit_that_delivers_the_weights(models, monkeypatch):
    files = ["config.json", "pytorch_model.bin", "model.safetensors"]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda name: files)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: {files[2]: f"snapshots/abc/{file}"}[file])
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, revision, **_: {"abc": models.clip}[revision])
    assert Weights("someone/mirrored").folder(None) == models.clip
