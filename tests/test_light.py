"""The quick way to open a model, against the whole `IDLikeCLIP`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from hf_ood_prompt import IDLikeCLIP, InputError, load_model
from hf_ood_prompt.auto import load_predictor
from hf_ood_prompt.backbones.checkpoint import DEFAULTS, VisionCheckpoint
from hf_ood_prompt.backbones.loading import load_backbone, open_feature_backbone
from hf_ood_prompt.light import LightDetector
from tests import tiny

SAVED = Path(__file__).parent / "saved_models"


def opened(folder, **options):
    return load_predictor(folder, light=True, inference_only=True, device="cpu", **options)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def assert_same(light, whole, photos):
    assert isinstance(light, LightDetector) and isinstance(whole, IDLikeCLIP)
    for _ in range(2):
        assert light.fingerprint == whole.fingerprint
        found, expected = light.explain(photos), whole.explain(photos)
        tiny.assert_same_predictions(found, expected)
        assert [each.reasons() for each in found] == [each.reasons() for each in expected]
        light.set_threshold(-3)
        whole.set_threshold(-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["v1-default", "v3-default", "v4-retired", "v4-paper", "v5-default", "v5-paper"])
def test_saved_models_predict_the_same(name, folders):
    options = {"backbone": SAVED / "backbone"}
    whole = load_model(SAVED / name, device="cpu", **options)
    assert_same(opened(SAVED / name, **options), whole, [folders.test / "red", folders.unknown])


def test_a_checkpoint_is_read_as_transformers_reads_it(backbone):
    light, whole = VisionCheckpoint(backbone), load_backbone(backbone, device="cpu")
    assert light.signature() == whole.signature() and light.architecture == whole.architecture
    assert light.preprocessing_settings() == whole.preprocessing_settings()
    rng = np.random.default_rng(0)
    sizes = [(32, 32), (45, 71), (90, 33), (5, 9), (3, 400)]
    images = [Image.fromarray(rng.integers(0, 256, (*size, 3), dtype=np.uint8)) for size in sizes]
    assert torch.equal(light.preprocess(images), whole.preprocess(images))


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_silent_config_means_what_it_means_to_transformers(family):
    own, config = vars(DEFAULTS[family.lower()]), getattr(transformers, f"{family}VisionConfig")()
    assert own == {name: getattr(config, name) for name in own}


def test_other_preprocessing_takes_the_ordinary_way(saved, clip, tmp_path):
    moved = shutil.copytree(clip, tmp_path / "clip")
    assert isinstance(opened(saved, backbone=moved), LightDetector)
    edit(moved / "preprocessor_config.json", size={"shortest_edge": 40})
    assert isinstance(opened(saved, backbone=moved), IDLikeCLIP)


@pytest.mark.parametrize(
    "fault",
    [
        {"format_version": 99},
        {"class_names": ["red", "green", "blue_sky"]},
        {"num_context_tokens": 3},
        {"context_init": "none"},
        {"recipe": "mine"},
        {"base_model_name_or_path": "/gone"},
        {"backbone_signature": [1.0]},
        "detector.safetensors",
        "adapter_model.safetensors",
        "examples.safetensors",
    ],
    ids=str,
)
def test_a_fault_is_told_in_the_same_words(saved, fault, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "model")
    if isinstance(fault, dict):
        edit(folder / "adapter_config.json", **fault)
    else:
        (folder / fault).write_bytes((folder / fault).read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(InputError) as expected:
        load_model(folder)
    with pytest.raises(InputError) as found:
        opened(folder)
    assert str(found.value) == str(expected.value)


def test_a_pinned_backbone_in_the_cache_needs_no_request(backbone, hub, photos, folders, tmp_path):
    commit = hub.add_repo("user/backbone", backbone)
    tiny.train("user/backbone", photos, tmp_path / "run").save_pretrained(tmp_path / "model")
    hub.requests.clear()
    for options in ({}, {"backbone": "user/backbone"}):  # The app repeats its flag.
        whole = load_model(tmp_path / "model", device="cpu", **options)
        assert whole.backbone.tokenize("red")
        assert_same(opened(tmp_path / "model", **options), whole, folders.test / "red")
    open_feature_backbone("user/backbone", revision=commit)
    assert hub.requests == []


def test_what_the_cache_lacks_is_fetched(backbone, hub):
    commit = hub.add_repo("user/backbone", backbone)
    loaded = load_backbone("user/backbone", revision=commit)
    local = load_backbone(backbone)
    assert loaded.tokenize("red") == local.tokenize("red")
    assert loaded.image_fingerprint() == local.image_fingerprint()
