"""Bad input ends in one message that names the cause and the mend, before any image is encoded."""

import json
import os
import shutil

import pytest
import transformers as tf
from safetensors.torch import load_file, save_file

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, InputError
from hf_ood_prompt.backbones.base import Backbone
from hf_ood_prompt.hub.formats import read_record
from tests import tiny


@pytest.fixture
def refused(run, empty_cache, monkeypatch):
    def check(arguments, *phrases):
        with monkeypatch.context() as patch:
            patch.setattr(Backbone, "pixel_features", lambda *_: pytest.fail("long work was started"))
            result = run(*arguments)
        message = f"\n{result.err}".rpartition("\nError: ")[2]
        assert (result.status, result.out) == (1, "")
        assert all(phrase in message for phrase in phrases), message

    return check


@pytest.fixture
def data(folders, tmp_path):
    return shutil.copytree(folders.train, tmp_path / "data")


@pytest.fixture
def train(clip, data, tmp_path):
    return ["train", data, "--output", tmp_path / "out", "--backbone", clip, "--shots", 4]


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def test_folders(refused, train, data, folders, saved, tmp_path):
    (data / "void").mkdir()
    refused(train, "void")
    refused(["train", data / "void", *train[2:]], "No images")
    refused(["predict", saved, data / "void"], "no images")
    refused(["train", data / "red", *train[2:]], "no classes", "a folder of its own")
    for split in ("train", "test"):
        shutil.copytree(folders.test, tmp_path / "splits" / split)
    refused(["train", tmp_path / "splits", *train[2:]], "--split")


def test_a_test_class_that_the_model_lacks(refused, train, folders, saved, tmp_path):
    test = shutil.copytree(folders.test, tmp_path / "test")
    (test / "green").rename(test / "Greeen")
    refused(["evaluate", saved, "--id", test], "'Greeen'", "Did you mean 'green'?")
    refused([*train, "--eval-id", test], "'Greeen'")


def test_a_name_too_long_for_the_text_encoder(refused, train, data, run, tmp_path):
    (tmp_path / "words.txt").write_text("y" * 90)
    refused([*train, "--negatives", tmp_path / "words.txt"], "yyy", "too long")
    (data / "red").rename(data / ("x" * 90))
    refused(train, "xxx", "too long", "--names")
    (tmp_path / "names.csv").write_text(f"Folder;Name\n{'x' * 90};red\nother;unused\n")
    assert run(*train, "--names", tmp_path / "names.csv").status == 0
    model = IDLikeCLIP.from_pretrained(tmp_path / "out")
    assert model.active_peft_config.class_texts == ["blue sky", "green", "red"]
    assert model.predict(data / ("x" * 90))[0].label == "x" * 90


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--crops", 4, "--keep", 3], "at least 6 crops"),
        (["--eval-ood", "far=somewhere"], "--eval-id"),
        (["--recipe", "papr"], "Did you mean 'paper'?"),
        (["--shots", 0], "shots must be a whole number from 1"),
        (["--seed", -1], "seed must be"),
        (["--tpr", 95], "such as 0.95"),
        (["--crops", 10**9], "to 4,096"),
        (["--ood-prompts", 10**9], "to 10,000"),
        (["--steps", -5], "--steps must be"),
        (["--private"], "--push-to-hub"),
        (["--dtype", "half"], "Unknown dtype"),
        (["--push-to-hub", "a/b/c"], "user/name"),
        (["--negatives", "missing.txt"], "missing.txt"),
    ],
)
def test_settings(refused, train, flags, phrase):
    refused([*train, *flags], phrase)


def test_backbones(refused, train, clip, tmp_path):
    tf.BertConfig().save_pretrained(tmp_path / "bert")
    refused([*train, "--backbone", tmp_path / "bert"], "'bert'", "CLIP or SigLIP")
    pickled = shutil.copytree(clip, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    refused([*train, "--backbone", pickled], "Cannot load the weights")


def test_hub_repos(refused, hub, train, saved, folders, monkeypatch):
    refused(["predict", "user/absent", folders.test], "missing or private", "hf auth login")
    refused([*train, "--backbone", "user/absent"], "missing or private")
    hub.add_repo("user/secret", saved, private=True)
    refused(["predict", "user/secret", folders.test, "--revision", "v9"], "no such revision")
    refused(["calibrate", "user/secret", folders.test], "--output")
    monkeypatch.delenv("HF_TOKEN")
    refused(["predict", "user/secret", folders.test], "missing or private")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    refused(["predict", "user/secret", folders.test], "out of reach")


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors", "detector.safetensors"])
def test_a_file_cut_short_or_missing(refused, copy, folders, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    refused(["predict", copy, folders.test], name, "cut short")
    (copy / name).unlink()
    refused(["predict", copy, folders.test], name)


def test_an_adapter_that_lacks_weights_or_has_another_detector(refused, copy, folders):
    file = copy / "adapter_model.safetensors"
    weights = {name: tensor + 1 for name, tensor in load_file(file).items()}
    save_file(weights, file)
    refused(["predict", copy, folders.test], "belongs to another adapter")
    weights.popitem()
    save_file(weights, file)
    refused(["predict", copy, folders.test], "lacks weights")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"format_version": 99}, "Upgrade hf_ood_prompt"),
        ({"num_ood_prompts": 10**12}, "to 10,000"),
        ({"num_context_tokens": 10**9}, "to 256"),
        ({"class_names": [str(n) for n in range(100_001)]}, "to 100,000"),
        ({"class_specific_context": True, "num_ood_prompts": 9999, "num_context_tokens": 200}, "learned tokens"),
        ({"num_ood_prompts": 9999}, "others than its config describes"),
        ({"class_names": ["a", "b"]}, "are not those of detector.safetensors"),
        ({"task_type": "x"}, "damaged"),
        ({"target_modules": ["x"]}, "target_modules"),
        ({"method": "later"}, "Upgrade"),
        ({"peft_type": "LORA"}, "not an ID-like one"),
    ],
)
def test_a_downloaded_config(refused, copy, folders, change, phrase):
    file = copy / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    refused(["predict", copy, folders.test], phrase)


def test_a_detector_of_a_newer_format(refused, copy, folders):
    file = copy / "detector.safetensors"
    record = json.dumps(read_record(file) | {"format_version": 99})
    save_file({name: tensor.clone() for name, tensor in load_file(file).items()}, file, {"record": record})
    refused(["predict", copy, folders.test], "format version 99", "Upgrade")


def test_an_adapter_of_another_backbone(saved, siglip, tmp_path):
    for other in (siglip, tiny.save_clip(tmp_path, seed=1)):
        with pytest.raises(InputError, match="belongs to another backbone"):
            IDLikeCLIP.from_pretrained(saved, backbone=other)


def test_a_corrupt_image(refused, train, data, saved, run, tmp_path):
    bad = data / "green/3.png"
    bad.write_bytes(bad.read_bytes()[:200])
    evaluate = ["evaluate", saved, "--id", data]
    for command in (train, evaluate, ["calibrate", saved, data]):
        refused(command, str(bad), "--skip-unreadable")
    trained = run(*train, "--skip-unreadable")
    assert (trained.status, "Skipped 1 of 36" in trained.err) == (0, True)
    assert "23 images (1 unreadable ones skipped) (12 more were trained" in run(*evaluate, "--skip-unreadable").out

    result = run("predict", saved, data / "green", tmp_path / "gone.jpg", "--format", "jsonl")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert (result.status, sum(row.get("label") == "green" for row in rows)) == (1, 11)
    assert [(row["path"], list(row)) for row in rows if "error" in row] == [
        (str(path), ["path", "error"]) for path in (bad, tmp_path / "gone.jpg")
    ]


def test_a_class_with_fewer_photos_than_shots_uses_what_it_has(train, data, run, tmp_path):
    for file in sorted((data / "red").iterdir())[2:]:
        file.unlink()
    result = run(*train)
    assert (result.status, "4 shots asked for in 'red" in result.err.partition("Warning:")[2]) == (0, True)
    assert IDLikeCLIP.from_pretrained(tmp_path / "out").head.support.shot_labels.bincount().tolist() == [4, 4, 2]


@pytest.mark.slow
def test_21000_classes_pass(clip):
    config = IDLikeConfig(class_names=[str(n) for n in range(21_000)], recipe="paper", class_specific_context=True)
    assert len(IDLikeCLIP.from_backbone(clip, config)._adapter.prompts) == 21_100


def test_results_need_a_place_of_their_own(refused, train, data, saved, tmp_path):
    refused([*train, "--output", data / "out"], "inside", "another folder")
    refused(
        ["evaluate", saved, "--id", data, "--json", tmp_path / "x", "--report", tmp_path / "x"], "a file of its own"
    )
    refused(["evaluate", saved, "--id", data, "--json", tmp_path], "Cannot write")
    refused(["evaluate", saved, "--id", data, "--json", data / "red/0.png/x"], "Cannot write")


@pytest.mark.parametrize(
    ("file", "change", "phrase"),
    [
        ("config.json", {"projection_dim": 7}, "Cannot load the weights"),
        ("config.json", {"projection_dim": "x"}, "Cannot load the weights"),
        ("preprocessor_config.json", {"crop_size": {"height": 20, "width": 20}}, "takes 32 a side"),
    ],
)
def test_a_backbone_whose_files_disagree(refused, train, clip, tmp_path, file, change, phrase):
    file = shutil.copytree(clip, tmp_path / "clip") / file
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    refused([*train, "--backbone", file.parent], phrase)


def test_a_fine_tuned_backbone_is_another_one_but_half_precision_is_not(saved, clip, model):
    tuned = tf.AutoModel.from_pretrained(clip)
    tuned.visual_projection.weight.data += 0.01
    with pytest.raises(InputError, match="belongs to another backbone"):
        IDLikeCLIP.from_pretrained(saved, backbone=tuned)
    for dtype in ("float16", "bfloat16"):
        half = tf.AutoModel.from_pretrained(clip, dtype=dtype)
        assert IDLikeCLIP.from_pretrained(saved, backbone=half).threshold == model.threshold


def test_a_detector_whose_numbers_were_zeroed(refused, copy, folders):
    file = copy / "detector.safetensors"
    file.write_bytes(file.read_bytes()[:-2000] + bytes(2000))
    refused(["predict", copy, folders.test], "checksums")


def test_doubtful_input_is_warned_of(run, train, data, saved, tmp_path):
    (data / "yellow").symlink_to(tmp_path / "unmounted")
    (tmp_path / "names.csv").write_text("folder,name\nred,Green\n")
    warnings = run(*train, "--names", tmp_path / "names.csv").err
    for phrase in ("yellow', which leads nowhere", "lacks 'blue_sky', 'green'", "green (green, red)"):
        assert phrase in warnings
    assert "12 of the ID photos were trained on" in run("evaluate", saved, "--id", data).err


def test_predict_goes_on_past_a_folder_that_cannot_be_listed(run, saved, data, monkeypatch):
    def scandir(folder, listing=os.scandir):
        if folder == data / "green":
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    result = run("predict", saved, data, "--format", "jsonl")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert (result.status, len(rows)) == (1, 25)
    assert [row["path"] for row in rows if "error" in row] == [str(data / "green")]
