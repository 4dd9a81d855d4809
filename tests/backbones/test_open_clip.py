"""Checkpoints that the open_clip package makes, on random weights, against what it computes from them."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import normalize

from hf_ood_prompt import IDLikeCLIP, InputError, load_model
from hf_ood_prompt.backbones.loading import open_backbone, open_feature_backbone
from hf_ood_prompt.pipeline import TASK
from tests import tiny

CONFIG = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "layers": 2, "width": 32, "head_width": 8, "mlp_ratio": 2.3},
    "text_cfg": {"context_length": 40, "width": 16, "heads": 2, "layers": 2},
}
TIMM = {"architecture": "vit_base_patch16_clip_224", "num_classes": 24, "pretrained_cfg": {"tag": "laion2b"}}
MEAN, STD = [0.2, 0.4, 0.6], [0.3, 0.2, 0.1]
TEXTS = [
    "a photo of a Great_White shark!",
    "Onoclea sensibilis, 12 crème brûlée",
    "!",
    "Cooper\u2019s \ufb01sh &amp; hawk",
]


@pytest.fixture(scope="module")
def open_clip():
    """It imports torchvision for its transforms alone. transformers must not see the stand-in, nor it transformers."""
    parts = ("", ".ops", ".ops.misc", ".transforms", ".transforms.functional")
    stubs = {f"torchvision{part}": mock.MagicMock() for part in parts} | {"transformers": None}
    before = {name: sys.modules[name] for name in stubs if name in sys.modules}
    sys.modules.update(stubs)
    try:
        import open_clip
    finally:
        for name in stubs:
            del sys.modules[name]
        sys.modules.update(before)
    return open_clip


@pytest.fixture(scope="module")
def tokenizer_files(open_clip, tmp_path_factory):
    own, folder = open_clip.SimpleTokenizer(), tmp_path_factory.mktemp("tokenizer")
    tokens = [*list(own.encoder)[:-2], "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: index for index, token in enumerate(tokens)}
    tf.CLIPTokenizer(vocab=vocab, merges=list(own.bpe_ranks)).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(tokenizer_files, tmp_path):
    return shutil.copytree(tokenizer_files, tmp_path / "open_clip")


def write_config(folder, config, **pixels):
    saved = {"model_cfg": config, "preprocess_cfg": {"mean": MEAN, "std": STD, **pixels}}
    (folder / "open_clip_config.json").write_text(json.dumps(saved))


def save(open_clip, folder, pickled=False, custom_text=False, **settings):
    torch.manual_seed(0)
    model = (open_clip.CustomTextCLIP if custom_text else open_clip.CLIP)(**CONFIG | settings).eval()
    for weight in model.requires_grad_(False).parameters():
        weight += 0.1 * torch.randn_like(weight)  # Norms and biases all start alike, which would hide a swap.
    write_config(folder, CONFIG | settings | {"custom_text": custom_text})
    if pickled:
        torch.save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
    else:
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return model


@pytest.mark.parametrize("settings", [{}, {"quick_gelu": True, "pickled": True}, {"custom_text": True}])
def test_embeddings_are_those_of_open_clip(open_clip, folder, settings):
    reference, backbone = save(open_clip, folder, **settings), open_backbone(folder, device="cpu")
    pixels, tokens = torch.randn(3, 3, 32, 32), open_clip.tokenize(TEXTS, context_length=40)
    assert [backbone.tokenize(text) for text in TEXTS] == [row[1 : row.argmax()].tolist() for row in tokens]
    torch.testing.assert_close(backbone.embed_pixels(pixels), reference.encode_image(pixels, normalize=True))
    texts = reference.encode_text(tokens, normalize=True)
    torch.testing.assert_close(backbone.embed_names(TEXTS, "{}"), texts)
    torch.testing.assert_close(normalize(backbone.model.get_text_features(tokens).pooler_output), texts)
    assert backbone.scale == pytest.approx(float(reference.logit_scale.exp()))


@pytest.mark.parametrize("squash", [False, True])
def test_pixels_follow_the_config(open_clip, folder, squash):
    save(open_clip, folder)
    photo = tiny.photo((200, 40, 40), np.random.default_rng(0), (60, 40))
    expected = photo.resize((48, 32), Image.BICUBIC).crop((8, 0, 40, 32))
    if squash:
        write_config(folder, CONFIG, resize_mode="squash", interpolation="bilinear")
        expected = photo.resize((32, 32), Image.BILINEAR)
    # A model in memory keeps its processor.
    found = open_backbone(open_backbone(folder).model).preprocess([photo])[0].permute(1, 2, 0)
    np.testing.assert_allclose(found, (np.asarray(expected) / 255 - MEAN) / STD, atol=1e-5)


@pytest.mark.parametrize("pickled", [False, True])
def test_an_adapter_on_a_hub_repo_opens_again_offline(open_clip, folder, hub, photos, folders, tmp_path, pickled):
    save(open_clip, folder, pickled)
    (folder / "config.json").write_text(json.dumps(TIMM if pickled else {"model_type": "clip"}))
    commit = hub.add_repo("user/bio", folder)
    model = tiny.train("user/bio", photos, tmp_path / "run")
    model.save_pretrained(tmp_path / "model")
    config = json.loads((tmp_path / "model/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("user/bio", commit)
    hub.requests.clear()
    again = IDLikeCLIP.from_pretrained(tmp_path / "model", local_files_only=True)
    tiny.assert_same_predictions(again.predict(folders.test), model.predict(folders.test))
    assert not hub.requests
    photo = str(folders.test / "red/0.png")
    found = tf.pipeline(TASK, model=str(tmp_path / "model"))(photo)
    assert found["id_score"] == pytest.approx(model.predict([photo])[0].id_score, abs=1e-3)


@pytest.mark.parametrize(
    "case", ["timm", "clip config", "only a clip config", "named tokenizer", "tokenizer elsewhere"]
)
def test_other_layouts_give_the_same_embeddings(open_clip, folder, tokenizer_files, hub, case):
    reference = save(open_clip, folder)
    if case == "timm":
        (folder / "config.json").write_text(json.dumps(TIMM))
    elif "clip config" in case:
        open_backbone(folder).model.config.save_pretrained(folder)
    else:
        text = CONFIG["text_cfg"] | {"hf_tokenizer_name": "openai/clip-vit-base-patch32"}
        write_config(folder, CONFIG | {"text_cfg": text})
    if case == "only a clip config":
        (folder / "open_clip_config.json").unlink()
    if case == "tokenizer elsewhere":
        hub.add_repo("openai/clip-vit-base-patch32", tokenizer_files)
        for file in tokenizer_files.iterdir():
            (folder / file.name).unlink()
    backbone, pixels = open_backbone(folder, device="cpu"), torch.randn(2, 3, 32, 32)
    texts = reference.encode_text(open_clip.tokenize(TEXTS, context_length=40), normalize=True)
    torch.testing.assert_close(backbone.embed_names(TEXTS, "{}"), texts)
    torch.testing.assert_close(backbone.embed_pixels(pixels), reference.encode_image(pixels, normalize=True))


def test_as_an_image_encoder_it_needs_no_tokenizer(open_clip, tmp_path):
    reference, pixels = save(open_clip, tmp_path), torch.rand(2, 3, 32, 32)
    reference.visual.proj = None
    normalized = (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    found = open_feature_backbone(tmp_path, device="cpu").embed(pixels * 255)
    torch.testing.assert_close(found, reference.encode_image(normalized, normalize=True))
    with pytest.raises(InputError, match="tokenizer"):
        open_backbone(tmp_path).tokenize("a")


@pytest.mark.parametrize(
    ("family", "phrase"),
    [
        ("RN50", "a ResNet image tower"),
        ("convnext_base", "a timm image tower"),
        ("coca_ViT-B-32", "a CoCa decoder and attentional pooling"),
        ("roberta-ViT-B-32", "a Hugging Face text tower"),
        ("ViT-M-16-alt", "layer scale"),
        ("ViT-L-14-CLIPA", "a bidirectional text tower"),
        ("ViT-H-14-worldwide", "a tokenizer other than CLIP's"),
        *((plain, None) for plain in ("ViT-B-16", "ViT-L-14-336", "ViT-H-14-quickgelu", "ViT-bigG-14")),
    ],
)
def test_families_are_told_apart_before_weights_are_sought(open_clip, tmp_path, family, phrase):
    config = Path(open_clip.__file__).parent / "model_configs" / f"{family}.json"
    write_config(tmp_path, json.loads(config.read_text()))
    with pytest.raises(InputError, match=f"{phrase}.*plain ViT" if phrase else "no open_clip_model.safetensors or"):
        open_backbone(tmp_path)


def test_what_would_give_other_embeddings_is_refused(open_clip, tmp_path):
    def refused(phrase, vision=(), **pixels):
        write_config(tmp_path, CONFIG | {"vision_cfg": CONFIG["vision_cfg"] | dict(vision)}, **pixels)
        with pytest.raises(InputError, match=phrase):
            open_backbone(tmp_path)

    save(open_clip, tmp_path, pickled=True)
    refused("pool_type='avg'", {"pool_type": "avg"})
    refused("a_later_option=True", {"a_later_option": True})
    refused("not square", {"image_size": [32, 16]})
    refused("resize_mode='longest'", resize_mode="longest")
    refused("has no place", {"layers": 1})
    refused("lacks the weights", {"layers": 3})
    torch.save({"arguments": argparse.Namespace()}, tmp_path / "open_clip_pytorch_model.bin")
    refused("more than tensors")


def test_a_pipeline_takes_the_loaded_model_or_its_name(open_clip, folder, photos, folders, tmp_path):
    save(open_clip, folder)
    tiny.train(folder, photos, tmp_path / "run").save_pretrained(tmp_path / "model")
    model, photo = load_model(tmp_path / "model"), str(folders.test / "red/0.png")
    for given in (model, str(tmp_path / "model")):
        assert tf.pipeline(TASK, model=given)(photo)["id_score"] == pytest.approx(model.predict([photo])[0].id_score)
