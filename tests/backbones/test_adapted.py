"""Adapters and fine-tuned classifiers as backbones, against what PEFT and transformers compute from them."""

import json
import shutil

import peft
import pytest
import torch
import transformers as tf
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from hf_ood_prompt import IDLikeConfig, InputError, fit, load_model
from hf_ood_prompt.backbones.loading import open_backbone, open_feature_backbone, same_weights
from hf_ood_prompt.export.graph import export_onnx
from hf_ood_prompt.light import open_light
from hf_ood_prompt.pipeline import TASK
from hf_ood_prompt.runtime import ExportedDetector
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*only in memory")
PIXELS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
QUICK = {"shots": 4, "steps": 1, "crops": 8, "keep": 2}


@pytest.fixture(autouse=True)
def assets(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"


def shaken(model, size=0.1):
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data + size * torch.randn_like(weight)
    return model.eval()


def lora(model, size=0.1, **settings):
    return shaken(peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"], **settings)), size)


def classifier(base):
    return tf.AutoModelForImageClassification.from_pretrained(base)


def assert_embeds_as(backbone, whole):
    with torch.no_grad():
        images = normalize(whole.get_image_features(pixel_values=PIXELS).pooler_output)
        torch.testing.assert_close(backbone.embed_pixels(PIXELS), images, atol=1e-4, rtol=0)
        tokens = backbone.tokenizer(["red"], padding="max_length", max_length=64, return_tensors="pt")["input_ids"]
        texts = normalize(whole.get_text_features(input_ids=tokens).pooler_output)
        torch.testing.assert_close(backbone.embed_names(["red"], "{}"), texts, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["whole", "dora", "norms", "image tower", "lora classifier", "classifier"])
def test_embeddings_are_those_of_the_adapted_model(backbone, tmp_path, kind):
    whole = tf.AutoModel.from_pretrained(backbone)
    if kind == "whole":
        given = saved = lora(whole, modules_to_save=["visual_projection", "post_layernorm"])
    elif kind == "dora":
        given = saved = lora(whole, use_dora=True)
    elif kind == "norms":
        given = saved = shaken(peft.get_peft_model(whole, peft.LNTuningConfig(target_modules=["layer_norm1"])))
    elif kind == "image tower":
        whole.vision_model.name_or_path = str(backbone)
        saved = whole.vision_model = lora(whole.vision_model)
        given = whole
    else:
        tuned = classifier(backbone)
        given = saved = shaken(tuned) if kind == "classifier" else lora(tuned, modules_to_save=["classifier"])
        whole.vision_model = tuned.vision_model
    saved.save_pretrained(tmp_path / "mine")
    (tmp_path / "mine/README.md").write_text(f"---\nbase_model: {backbone}\n---\n")
    names = list(given.state_dict())

    from_folder, from_memory = open_backbone(tmp_path / "mine", device="cpu"), open_backbone(given)
    base = open_backbone(backbone, device="cpu")
    assert list(given.state_dict()) == names
    for opened in (from_folder, from_memory, open_backbone(from_memory.name, device="cpu")):
        assert_embeds_as(opened, whole)
        assert same_weights(from_folder.signature(), opened)
        assert not same_weights(base.signature(), opened)
        assert opened.image_fingerprint() != base.image_fingerprint()


def test_the_slightest_adapter_is_told_from_its_base(clip, tmp_path):
    lora(tf.AutoModel.from_pretrained(clip), size=1e-6).save_pretrained(tmp_path)
    for opener in (open_backbone, open_feature_backbone):
        assert not same_weights(opener(tmp_path).signature(), opener(clip))
        assert not same_weights(opener(clip).signature(), opener(tmp_path))


@pytest.mark.parametrize("kind", ["lora", "classifier"])
def test_as_an_image_encoder(clip, tmp_path, kind):
    tuned = classifier(clip)
    given = lora(tuned) if kind == "lora" else shaken(tuned)
    given.save_pretrained(tmp_path / "mine")
    if kind == "classifier":
        shutil.copy(clip / "preprocessor_config.json", tmp_path / "mine")
    from_memory = open_feature_backbone(given)
    for source in (tmp_path / "mine", from_memory.name):
        opened = open_feature_backbone(source, device="cpu")
        assert same_weights(from_memory.signature(), opened)
        torch.testing.assert_close(opened.model(PIXELS).pooler_output, tuned.vision_model(PIXELS).pooler_output)


@pytest.mark.parametrize("kind", ["folder", "beside its base", "hub", "memory", "merged in memory"])
def test_what_trains_loads_again(clip, folders, hub, run, tmp_path, kind):
    hub.add_repo("user/clip", clip)
    given = lora(tf.AutoModel.from_pretrained("user/clip"))
    given.save_pretrained(tmp_path / "lora")
    if kind == "hub":
        hub.add_repo("user/lora", tmp_path / "lora")
        given = "user/lora"
    elif kind == "merged in memory":
        given = given.merge_and_unload()
    elif kind == "beside its base":
        given = shutil.copytree(clip, tmp_path / "lora", dirs_exist_ok=True)
    elif kind == "folder":
        given = tmp_path / "lora"
    out, photo = tmp_path / "out", str(folders.test / "red/0.png")
    model = fit(folders.train, backbone=given, output=out, **QUICK)
    expected = model.predict([photo])

    tiny.assert_same_predictions(load_model(out).predict([photo]), expected)
    assert tf.pipeline(TASK, model=str(out))(photo)["id_score"] == pytest.approx(expected[0].id_score, abs=1e-3)
    assert expected[0].label in run("predict", out, photo).out
    light = open_light(out, device="cpu")
    assert (light is not None) == ("memory" in kind)
    if light:
        tiny.assert_same_predictions(light.predict([photo]), expected)
    assert open_light(out, backbone=clip, device="cpu") is None
    with pytest.raises(InputError, match="another backbone"):
        load_model(out, backbone=clip)

    model.push_to_hub("user/colours")
    assert not any(str(tmp_path).encode() in content for content in hub.files("user/colours").values())
    if kind == "merged in memory":
        given = model.backbone.name  # The model itself now carries the prompts.
    place = {} if kind == "hub" else {"backbone": given}
    tiny.assert_same_predictions(load_model("user/colours", **place).predict([photo]), expected)


@pytest.mark.parametrize("method", ["longtail", "selective"])
def test_the_other_methods_take_an_adapter(clip, run, tmp_path, method):
    lora(tf.AutoModel.from_pretrained(clip)).save_pretrained(tmp_path / "lora")
    options = ["--backbone", tmp_path / "lora", "--output", tmp_path / "out"]
    colours = {name: (index & 1, index >> 1 & 1, index >> 2) for index, name in enumerate("abcdefg", 1)}
    photos = tiny.save_photos(
        tmp_path / "photos", {name: [200 * on for on in rgb] for name, rgb in colours.items()}, 8, 0
    )
    if method == "selective":
        rows = [f"{name},{red},{green},{blue}" for name, (red, green, blue) in colours.items()]
        (tmp_path / "table.csv").write_text("\n".join(["class,red,green,blue", *rows]))
        options += ["--attributes", tmp_path / "table.csv"]
    result = run(method, "train", photos, *options)
    assert not result.status, result.err
    assert load_model(tmp_path / "out").backbone.signature() == open_backbone(tmp_path / "lora").signature()
    with pytest.raises(InputError, match="another backbone"):
        load_model(tmp_path / "out", backbone=clip)


@pytest.mark.slow
def test_an_export_has_the_adapter(clip, folders, tmp_path):
    lora(tf.AutoModel.from_pretrained(clip)).save_pretrained(tmp_path / "lora")
    model = fit(folders.train, backbone=tmp_path / "lora", output=tmp_path / "out", **QUICK)
    export_onnx(load_model(tmp_path / "out"), tmp_path / "export")
    photos = [folders.test / "red/0.png", folders.test / "green/0.png"]
    tiny.assert_same_predictions(ExportedDetector(tmp_path / "export").predict(photos), model.predict(photos))


def test_an_unchanged_model_in_memory_keeps_its_name(clip, assets):
    assert open_backbone(tf.AutoModel.from_pretrained(clip).half()).name == str(clip)
    assert not assets.exists()


def test_what_could_not_load_is_refused(clip, siglip, saved, tmp_path):
    def refused(given, phrase):
        with pytest.raises(InputError, match=phrase):
            open_backbone(given)

    folder = tmp_path / "lora"
    adapted = lora(tf.AutoModel.from_pretrained(clip))
    adapted.save_pretrained(folder)
    config = json.loads((folder / "adapter_config.json").read_text())
    for change, phrase in (
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": str(tmp_path / "gone")}, "needs its base.*no folder"),
        ({"base_model_name_or_path": str(folder)}, "circle"),
        ({"target_modules": ["q_proj"]}, "no place for"),
        ({"r": 3}, "size mismatch"),
        ({"megatron_config": {"a": 1}}, "Megatron"),
        ({}, None),
    ):
        (folder / "adapter_config.json").write_text(json.dumps(config | change))
        if phrase:
            refused(folder, phrase)
    weights = load_file(folder / "adapter_model.safetensors")
    save_file({key: weight.clone() for key, weight in list(weights.items())[1:]}, folder / "adapter_model.safetensors")
    refused(folder, "lacks the weights")
    refused(saved, "a model of this package")

    classifier(clip).save_pretrained(tmp_path / "classifier")
    refused(tmp_path / "classifier", "no text tower.*base_model")
    (tmp_path / "classifier/README.md").write_text(f"---\nbase_model: {siglip}\n---\n")
    refused(tmp_path / "classifier", "built otherwise")
    refused(tf.CLIPForImageClassification(tf.CLIPConfig(vision_config=tiny.VISION)), "does not name")
    with pytest.raises(InputError, match="carries an adapter"):
        peft.get_peft_model(adapted.get_base_model(), IDLikeConfig(class_names=["a"]), adapter_name="prompts")
