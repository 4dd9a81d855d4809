import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from transformers import pipeline

from hf_ood_prompt import (
    IDLikeCLIP,
    InputError,
    LongTailDetector,
    LongTailTrainer,
    OODPromptWarning,
    export_onnx,
)
from tests.faults import at_call, run_child
from tests.longtail.training import make_trainer


@pytest.fixture(scope="module")
def trained(clip, data, tmp_path_factory):
    trainer = make_trainer(clip, data, tmp_path_factory.mktemp("longtail-model"), learning_rate=0.01)
    trainer.train()
    trainer.save_model()
    return trainer


def test_it_learns_every_class_from_every_photo_and_claims_no_guarantee(trained, data, folders):
    model, threshold = trained.model, trained.model.head.thresholds["default"]
    assert model.head.counts == trained.data.labels.bincount().tolist() == [15, 35, 50, 5, 2]
    assert (threshold.photos, threshold.guaranteed, threshold.without) == (107, False, [])
    assert "**no guarantee**. It is cross-fitted" in Path(trained.args.output_dir, "README.md").read_text()
    summary = model.evaluate(data / "test", {"other": folders.unknown}).summary()
    assert (summary["id"]["accuracy"], summary["ood"]["other"]["scores"]["default"]["auroc"]) == (1, 1)
    tail = model.predict([data / "test/white", data / "test/yellow"])
    expected = {"images": 8, "accuracy": 1, "rejected": np.mean([p.is_ood for p in tail])}
    assert summary["groups"]["tail"].items() >= expected.items()
    assert [group["images"] for group in summary["groups"].values()] == [8, 4, 8]
    log = trained.state.log_history[0]
    terms = log["loss_in"] + 0.05 * log["loss_outlier"] + 0.05 * log["loss_tail"] + 0.1 * log["loss_head"]
    assert log["loss"] == pytest.approx(terms, abs=1e-3)


def test_the_photos_hashes_are_in_the_examples_alone(trained, data, clip, tmp_path):
    photos = [*(data / "train").rglob("*.png"), *(data / "outliers").rglob("*.png")]
    hashes = [hashlib.sha256(photo.read_bytes()).hexdigest().encode() for photo in photos]

    def hashes_in(folder):
        contents = {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}
        counts = {name: sum(each in content for each in hashes) for name, content in contents.items()}
        return {name: count for name, count in counts.items() if count}

    assert hashes_in(trained.args.output_dir) == {"examples.safetensors": len(photos)}
    trained.model.save_pretrained(tmp_path, with_examples=False)
    assert hashes_in(tmp_path) == {}
    alone = LongTailDetector.from_pretrained(tmp_path, backbone=clip)
    assert not alone.has_examples and alone.predict(data / "test") == trained.model.predict(data / "test")


def test_the_score_is_the_calibrated_odds_against_the_outlier_class(trained, folders):
    model, file = trained.model, folders.unknown / "grey/0.png"
    logits = model(pixel_values=model.backbone.preprocess([Image.open(file)])).logits[0].detach().double()
    probabilities = (logits - (torch.tensor([15, 35, 50, 5, 2, 107]) / 107).log()).softmax(-1)
    (prediction,) = model.predict(file)
    assert prediction.label == model.class_names[probabilities[:5].argmax()]
    assert 1 / (1 + np.exp(prediction.id_score)) == pytest.approx(probabilities[5].item(), abs=1e-5)


def test_the_commands_the_pipeline_the_hub_and_export_take_its_models(clip, trained, data, folders, run, hub, tmp_path):
    folder, expected = (
        shutil.copytree(trained.args.output_dir, tmp_path / "model"),
        trained.model.predict(data / "test"),
    )
    lines = run("predict", folder, data / "test", "--format", "jsonl").out.splitlines()
    assert [list(json.loads(line).values())[1:5] for line in lines] == list(map(list, expected))
    rows = [p._asdict() | {"action": "reject" if p.is_ood else "accept"} for p in expected]
    assert pipeline("ood-detection", model=str(folder))(data / "test") == rows
    result = run("evaluate", folder, "--id", data / "test", "--ood", folders.unknown, "--report", tmp_path / "r.html")
    assert "Wrongly rejected" in result.out and "<td>tail</td>" in (tmp_path / "r.html").read_text()
    assert run("push", folder, "user/tail").status == 0
    assert LongTailDetector.from_pretrained("user/tail", backbone=clip).predict(data / "test") == expected
    assert run("calibrate", folder, data / "test").status == 0
    calibrated = LongTailDetector.from_pretrained(folder)
    assert calibrated.threshold == pytest.approx(min(p.id_score for p in expected), abs=1e-4)
    assert "with probability at least" in (folder / "README.md").read_text()
    pixels = calibrated.backbone.preprocess([Image.open(data / "test/blue_sky/0.png")]).numpy()
    (score,) = onnxruntime.InferenceSession(export_onnx(calibrated, tmp_path)).run(
        ["id_score"], {"pixel_values": pixels}
    )
    assert score.item() == pytest.approx(expected[0].id_score, abs=1e-4)
    with pytest.raises(InputError, match="not an ID-like one"):
        IDLikeCLIP.from_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "terms", "outputs", "tau"),
    [
        ([], "outlier tail head", 6, 1),
        (["--no-outlier-class"], "tail head", 5, 1),
        (["--no-tail-loss", "--no-logit-calibration"], "outlier head", 6, 0),
        (["--no-head-loss"], "outlier tail", 6, 1),
        (["--objective", "outlier-exposure"], "exposure", 5, 0),
        (["--objective", "cross-entropy"], "", 5, 0),
    ],
)
def test_each_part_can_be_turned_off_and_outliers_are_mined(run, siglip, data, tmp_path, flags, terms, outputs, tau):
    flags = [*flags, "--epochs", 2, "--verbose"]
    result = run("longtail", "train", data / "train", "--output", tmp_path, "--backbone", siglip, *flags)
    assert result.status == 0
    assert [term for term in ("outlier", "exposure", "tail", "head") if f"'loss_{term}'" in result.err] == terms.split()
    model = LongTailDetector.from_pretrained(tmp_path)
    assert (model.network.classifier.out_features, model.config.tau) == (outputs, tau)
    assert model.head.training["settings"]["outliers"] == f"{2 * (4 * 4 + 2) if terms else 0} mined"


@pytest.mark.slow
def test_a_killed_run_carries_on_to_the_same_model(run, clip, data, tmp_path):
    train = ["longtail", "train", data / "train", "--outliers", data / "outliers", "--backbone", clip, "--output"]
    fault = {"how": "kill", "owner": LongTailTrainer, "method": "compute_loss", "number": 23}
    assert run_child(tmp_path / "log", [*train, tmp_path / "a"], at_call, **fault).status == -9
    assert "checkpoint-20" in run(*train, tmp_path / "a").err
    run(*train, tmp_path / "b")
    resumed, unbroken = (LongTailDetector.from_pretrained(tmp_path / name).state_dict() for name in "ab")
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_few_photos_warn_and_contradictions_are_refused(clip, data, tmp_path):
    with pytest.warns(OODPromptWarning, match="no guarantee"):
        make_trainer(clip, data, tmp_path, tpr=0.999, max_steps=1).train()
    with pytest.raises(InputError, match="contradicts the outlier class"):
        make_trainer(clip, data, tmp_path, outlier_exposure=0.5)


def test_another_tau_voids_the_threshold_and_a_cast_does_not(trained, folders):
    model = LongTailDetector.from_pretrained(trained.args.output_dir)
    assert model.to(torch.bfloat16).predict(folders.unknown)[0].is_ood
    model.config.tau = 0
    assert model.threshold is None
