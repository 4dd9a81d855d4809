import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

from hf_ood_prompt import FewShotSegmenter, SegmenterTrainer
from tests.faults import at_call, run_child
from tests.segmentation import scenes
from tests.test_distributed import launch_two


@pytest.fixture
def train(dinov2, boxes):
    flags = ["--classes", boxes.classes, "--novel", "brick, Plum", "--backbone", dinov2, "--pixels", 3072]
    return ["segment", "train", boxes.train, *flags, "--epochs", 3, "--output"]


@pytest.mark.slow
def test_a_killed_run_carries_on_to_the_same_model(run, train, tmp_path):
    fault = {"how": "kill", "owner": SegmenterTrainer, "method": "compute_loss", "number": 6}
    assert run_child(tmp_path / "log", [*train, tmp_path / "a"], at_call, **fault).status == -9
    assert "checkpoint-5" in run(*train, tmp_path / "a").err
    run(*train, tmp_path / "b")
    resumed, unbroken = (FewShotSegmenter.from_pretrained(tmp_path / name).state_dict() for name in "ab")
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert "--overwrite" in run(*train, tmp_path / "b").err


@pytest.mark.slow
@pytest.mark.parametrize("novel", ["brick\r,plum\r", "brick\nplum\n"])
def test_novel_classes_pasted_from_a_file_and_no_mirror(run, train, tmp_path, novel):
    assert run(*train, tmp_path, "--novel", novel, "--epochs", 1, "--no-mirror").status == 0
    assert FewShotSegmenter.from_pretrained(tmp_path).config.novel == ["brick", "plum"]
    assert "| mirror | False |" in (tmp_path / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_processes_train_one_model(train, boxes, tmp_path):
    result = launch_two(tmp_path, *train, tmp_path / "model", "--eval", boxes.test)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == str(FewShotSegmenter.from_pretrained(tmp_path / "model").evaluate(boxes.test))


@pytest.mark.slow
def test_adapt_predict_and_evaluate_agree_with_python(run, base_folder, adapted, boxes, tmp_path):
    model, flags = tmp_path / "model", ["--classes", boxes.classes, "--novel", "plum,brick", "--shots", 1]
    assert run("segment", "adapt", base_folder, boxes.train, *flags, "--output", model).status == 0
    photos = shutil.copytree(boxes.test / "images", tmp_path / "photos")
    (photos / "broken.jpg").write_bytes(b"no photo")
    result = run("segment", "predict", model, photos, "--output", tmp_path / "masks", "--format", "jsonl")
    assert result.status == 1 and "error" in json.loads(result.out.splitlines()[-1])
    masks = [Image.open(file) for file in sorted((tmp_path / "masks").iterdir())]
    assert [np.array(mask).tolist() for mask in masks] == scenes.masks_of(adapted, boxes.test / "images")
    assert {mask.mode for mask in masks} == {"P"}
    run("segment", "evaluate", model, boxes.test, "--json", tmp_path / "figures.json")
    assert json.loads((tmp_path / "figures.json").read_text()) == adapted.evaluate(boxes.test).summary()
    assert "segment predict" in run("predict", model, photos).err


def test_names_stay_text_in_the_report_and_the_card(run, dinov2, boxes, tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(["<b>water</b>", *scenes.CLASSES[1:]]))
    flags = ["--classes", tmp_path / "classes.txt", "--backbone", dinov2, "--pixels", 3072, "--epochs", 1]
    run("segment", "train", boxes.train, *flags, "--output", tmp_path / "model")
    run("segment", "evaluate", tmp_path / "model", boxes.test, "--report", tmp_path / "report.html")
    page, card = (tmp_path / "report.html").read_text(), (tmp_path / "model/README.md").read_text()
    assert "&lt;b&gt;water" in page and "<b>water" not in page + card
    assert page.count("data:image/jpeg") == 2 * 3 * 3


def test_push_leaves_the_support_at_home(run, adapted_folder, adapted, dinov2, boxes, hub):
    assert run("push", adapted_folder, "user/boxes").status == 0
    assert "can be recovered" in (adapted_folder / "README.md").read_text()
    assert load_file(hf_hub_download("user/boxes", "detector.safetensors")) == {}
    pulled, photos = FewShotSegmenter.from_pretrained("user/boxes", backbone=dinov2), boxes.test / "images"
    assert scenes.masks_of(pulled, photos) == scenes.masks_of(adapted, photos)
