import json
import pickle
import shutil

import datasets
import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from PIL import Image
from sklearn.metrics import jaccard_score

from hf_ood_prompt import (
    FewShotSegmenter,
    InputError,
    OODPromptWarning,
    SegmenterTrainer,
    load_masked_images,
)
from hf_ood_prompt.segmentation import adaptation
from tests.segmentation import scenes
from tests.segmentation.scenes import masks_of


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(adaptation, "STEPS", 6)
    monkeypatch.setattr(adaptation, "WARM_UP_STEPS", 2)


def pixels_of(images):
    return np.concatenate([np.array(image).ravel() for image in images])


def references(folder):
    return [Image.open(file) for file in sorted((folder / "masks").iterdir())]


def test_the_base_model_calls_novel_pixels_none_of_its_classes(base, boxes):
    predicted, reference = pixels_of(base.predict(boxes.test / "images")), pixels_of(references(boxes.test))
    assert set(predicted) == {0, 1, 3, 255}
    assert np.mean(predicted[np.isin(reference, [2, 4])] == 255) > 0.9
    summary = base.evaluate(boxes.test).summary()
    assert summary["base_iou"] > 0.85 and summary["novel_iou"] is None


def test_adapting_learns_new_classes_and_keeps_the_old(base, adapted, boxes):
    masks = adapted.predict(boxes.test / "images")
    assert [(mask.mode, mask.size) for mask in masks] == [("P", mask.size) for mask in references(boxes.test)]
    predicted, reference = pixels_of(masks), pixels_of(references(boxes.test))
    ious = jaccard_score(reference[reference != 255], predicted[reference != 255], average=None)
    summary = adapted.evaluate(boxes.test).summary()
    assert (summary["base_iou"], summary["novel_iou"]) == pytest.approx((ious[[0, 1, 3]].mean(), ious[[2, 4]].mean()))
    assert summary["novel_iou"] > 0.7 and summary["base_iou"] > base.evaluate(boxes.test).summary()["base_iou"] - 0.05
    torch.testing.assert_close({name: adapted.state_dict()[name] for name in base.state_dict()}, base.state_dict())


def test_the_paper_recipe_learns_too_and_the_base_model_is_untouched(base, boxes):
    before = masks_of(base, boxes.test / "images")
    with torch.inference_mode():
        model = base.adapt(boxes.train, shots=1, recipe="paper", novel_to_base=False)
    assert model.evaluate(boxes.test).summary()["novel_iou"] > 0.5
    assert [name for name, weight in model.named_parameters() if weight.requires_grad] == [
        f"novel.{name}" for name in ("prompts", "positions", "residual")
    ]
    assert masks_of(base, boxes.test / "images") == before


def test_the_support_is_seeded_and_its_base_labels_are_not_used(base, boxes, tmp_path, few_steps):
    shutil.copytree(boxes.train, tmp_path, dirs_exist_ok=True)
    for file in (tmp_path / "masks").iterdir():
        mask = np.array(Image.open(file))
        Image.fromarray(np.where(np.isin(mask, [1, 3]), 0, mask)).save(file)
    first, relabelled, other = (
        base.adapt(data, shots=1, seed=seed) for data, seed in [(boxes.train, 0), (tmp_path, 0), (boxes.train, 1)]
    )
    torch.testing.assert_close(first.state_dict(), relabelled.state_dict(), rtol=0, atol=0)
    assert first._support_digests != other._support_digests


@pytest.mark.slow
def test_one_photos_tuning_never_affects_the_next(adapted, boxes):
    a, b = sorted((boxes.test / "images").iterdir())[1:]
    with torch.inference_mode():
        plain, alone = masks_of(adapted, b), masks_of(adapted, b, transductive=True)
    assert masks_of(adapted, [a, b], transductive=True)[1:] == alone != plain
    assert masks_of(adapted, b) == plain
    assert np.mean(np.equal(alone, plain)) > 0.9


def test_push_then_pull_changes_nothing(base, dinov2, boxes, hub, tmp_path, few_steps, capsys):
    model, photos = (
        base.adapt(boxes.train, shots=1, eval_dataset=boxes.test, keep_support="everywhere"),
        boxes.test / "images",
    )
    with pytest.warns(OODPromptWarning, match="local backbone"):
        model.push_to_hub("user/boxes")
    assert "can be recovered" in capsys.readouterr().err and "examples.safetensors" not in hub.files("user/boxes")
    pulled = FewShotSegmenter.from_pretrained("user/boxes", backbone=dinov2)
    for transductive in (False, True):
        assert masks_of(pulled, photos, transductive=transductive) == masks_of(model, photos, transductive=transductive)
    pulled.save_pretrained(tmp_path)
    results = {
        result.metric_type: result.metric_value for result in ModelCard.load(tmp_path / "README.md").data.eval_results
    }
    assert results["novel_iou"] == pytest.approx(model.evaluate(boxes.test).summary()["novel_iou"], abs=1e-4)


@pytest.mark.slow
def test_a_named_background_takes_the_classes_not_yet_learned(dinov2, boxes, tmp_path):
    base = scenes.train(dinov2, boxes.train, tmp_path, {"background": "water"}, num_train_epochs=20)
    model = base.adapt(boxes.train, ["plum"], shots=1)
    predicted, reference = pixels_of(model.predict(boxes.test / "images")), pixels_of(references(boxes.test))
    assert np.mean(predicted[reference == 2] == 0) > 0.8 and np.mean(predicted[reference == 4] == 4) > 0.7
    summary = model.evaluate(boxes.test).summary()
    groups = {name: each["group"] for name, each in summary["classes"].items()}
    assert groups == {"water": "background", "grass": "base", "sand": "base", "plum": "novel"}


def test_a_class_that_base_training_never_met_can_be_added_with_another_numbering(base, tmp_path):
    def relabelled(seed):
        photo, mask = map(np.array, scenes.scene(np.random.default_rng(seed)))
        photo[30:, 20:44], mask[30:, 20:44] = (20, 220, 220), 5
        return Image.fromarray(photo), Image.fromarray(np.where(mask == 255, mask, 5 - mask))

    data = datasets.Dataset.from_list(
        [dict(zip(("image", "mask"), relabelled(seed), strict=True)) for seed in range(2)]
    )
    model = base.adapt(data, ["ice"], class_names=["ice", *scenes.CLASSES[::-1]], shots=2)
    photo, mask = relabelled(7)
    predicted = np.array(model.predict(photo)[0])
    assert all(np.mean(predicted[np.array(mask) == value] == value) > 0.8 for value in (0, 5))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["resnet", "clip", "siglip"])
def test_every_family_trains_on_mixed_shapes_and_reloads(family, request, tmp_path, few_steps):
    data = scenes.save_scenes(tmp_path / "data", 4, seed=2, sizes=[(64, 48), (40, 90)])
    trainer = scenes.make_trainer(request.getfixturevalue(family), data, tmp_path, num_train_epochs=6, logging_steps=1)
    trainer.train()
    losses = [entry["loss_pixels"] for entry in trainer.state.log_history[:-1]]
    assert losses[-1] < 0.8 * losses[0]
    model = trainer.model.adapt(data, shots=4)
    model.save_pretrained(tmp_path)
    images = [data / "images", Image.new("L", (1, 300))]
    assert masks_of(FewShotSegmenter.from_pretrained(tmp_path), images) == masks_of(model, images)


def test_evaluation_during_training_and_a_batch_without_labels(dinov2, boxes, tmp_path):
    data = scenes.save_scenes(tmp_path / "data", 2, seed=2)
    Image.new("L", (64, 48), 255).save(data / "masks/0.png")
    options = {"eval_strategy": "epoch", "per_device_train_batch_size": 1}
    trainer = scenes.make_trainer(
        dinov2, load_masked_images(data), tmp_path, None, {"eval_dataset": boxes.test}, **options
    )
    trainer.train()
    assert all(weight.isfinite().all() for weight in trainer.model.parameters())
    logged = [entry["eval_base_iou"] for entry in trainer.state.log_history if "eval_base_iou" in entry]
    assert logged == [trainer.model.evaluate(boxes.test).summary()["base_iou"]]


def test_what_cannot_work_is_refused(base, adapted, dinov2, boxes, tmp_path, few_steps):
    untrained = scenes.make_trainer(dinov2, boxes.train, tmp_path)
    without_support = base.adapt(boxes.train, shots=1, keep_support="nowhere")
    photo = boxes.test / "images/0.png"
    for attempt, cause in [
        (lambda: adapted.adapt(boxes.train), "adapted already"),
        (lambda: untrained.model.adapt(boxes.train), "untrained"),
        (lambda: SegmenterTrainer(adapted, untrained.args), "is adapted"),
        (lambda: base.adapt(boxes.train, ["grass"]), "base class of the model"),
        (lambda: base.adapt(boxes.train, ["plumm"]), "mean 'plum'"),
        (lambda: base.adapt(boxes.train, ["ice"], class_names=[*scenes.CLASSES, "ice"]), "'ice' is absent"),
        (lambda: base.adapt(boxes.train, shots=0), "shots"),
        (lambda: base.predict(photo, transductive=True), "Adapt it first"),
        (lambda: without_support.predict(photo, transductive=True), "needs the support"),
    ]:
        with pytest.raises(InputError, match=cause):
            attempt()
    with pytest.warns(OODPromptWarning, match="the model's support"):
        adapted.evaluate(boxes.train)


def test_a_config_that_does_not_fit_the_weights_is_refused(adapted_folder, tmp_path):
    config = shutil.copytree(adapted_folder, tmp_path / "model") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"width": 1024, "layers": 24}))
    with pytest.raises(InputError, match="belongs to another adapter"):
        FewShotSegmenter.from_pretrained(config.parent)
    with pytest.raises(InputError, match="another backbone"):
        FewShotSegmenter.from_pretrained(adapted_folder, backbone=scenes.save_dinov2(tmp_path / "other", seed=1))


def test_doubtful_classes_and_a_broken_cache_warn_once(dinov2, boxes, tmp_path, empty_cache):
    empty_cache.write_text("a file in the way")
    with pytest.warns(OODPromptWarning) as caught:
        scenes.train(dinov2, boxes.train, tmp_path, {"class_names": ["Background", *scenes.CLASSES]})
    messages = " ".join(str(warning.message) for warning in caught)
    assert [messages.count(part) for part in ("No mask shows 'plum'", "--background", "embedding cache")] == [1, 1, 1]


def test_a_diverged_run_is_no_model(dinov2, boxes, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        scenes.train(dinov2, boxes.train, tmp_path, learning_rate=1e30, num_train_epochs=2)


def test_a_used_model_can_be_pickled(adapted, boxes):
    (expected,) = adapted.predict(photo := next((boxes.test / "images").iterdir()))
    assert pickle.loads(pickle.dumps(adapted)).predict(photo) == [expected]
