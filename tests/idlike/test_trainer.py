import json

import numpy as np
import pytest
import torch
from transformers import TrainerCallback

from hf_ood_prompt import IDLikeCLIP, IDLikeTrainer, IDLikeTrainingArguments, InputError, load_images
from tests import tiny

SMALL_PAPER = {"config": {"recipe": "paper", "num_ood_prompts": 6}, "crops": 8, "keep": 2}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, SMALL_PAPER], ids=["default", "paper"])
def test_recipes_train_only_prompts_then_save_and_reload(backbone, photos, folders, tmp_path, settings):
    trainer = tiny.make_trainer(backbone, photos, tmp_path, **settings)
    model = trainer.model
    before = {name: value.detach().clone() for name, value in model.named_parameters()}
    trainer.train()
    changed = {name for name, value in model.named_parameters() if not torch.equal(value, before[name])}
    assert changed == set(tiny.learned(model)) and len(changed) == 3
    log = [entry for entry in trainer.state.log_history if "loss" in entry]
    assert log[-1]["loss"] < log[0]["loss"]
    for entry in log:
        terms = entry["loss_in"] + 0.3 * entry["loss_out"] + 0.2 * entry["loss_div"]
        assert entry["loss"] == pytest.approx(terms, abs=1e-3)
    model.save_pretrained(tmp_path)
    assert IDLikeCLIP.from_pretrained(tmp_path).predict(folders.test) == model.predict(folders.test)


def test_the_paper_recipe_has_the_authors_settings(clip, photos, tmp_path):
    trainer = tiny.make_trainer(clip, photos, tmp_path, config={"recipe": "paper"})
    args, config = trainer.args, trainer.model.active_peft_config
    assert (args.crops, args.keep, config.num_ood_prompts, config.num_context_tokens) == (256, 32, 100, 16)
    assert (args.learning_rate, args.weight_decay, args.max_grad_norm, args.lr_scheduler_type) == (
        5e-3,
        0.01,
        0,
        "constant",
    )
    assert (args.num_train_epochs, args.max_steps, args.per_device_train_batch_size) == (3, -1, 1)
    assert (args.lambda_out, args.lambda_div, args.out_loss) == (0.3, 0.2, "eq5")
    assert torch.cat([t.flatten() for t in tiny.learned(trainer.model).values()]).std() == pytest.approx(0.02, rel=0.05)


def test_the_trained_model_classifies_and_rejects(model, folders):
    known = model.predict(folders.test)
    assert [prediction.label for prediction in known] == [name for name in tiny.KNOWN for _ in range(7)]
    assert sum(prediction.is_ood for prediction in known) <= 4
    assert all(prediction.is_ood for prediction in model.predict(folders.unknown))


def test_the_threshold_follows_the_lowest_score_of_24_held_out_photos(clip, photos, tmp_path):
    trainer = tiny.make_trainer(clip, photos, tmp_path)
    trainer.train()
    shots, held_out = (
        {photo["path"] for photo in part.sources} for part in (trainer.data.photos.shots, trainer.data.photos.held_out)
    )
    assert (len(shots), len(held_out), shots & held_out) == (12, 24, set())
    lowest = min(prediction.id_score for prediction in trainer.model.predict(sorted(held_out)))
    # The colours are so far apart that the threshold moves as far into the gap as it may.
    assert trainer.model.threshold == pytest.approx(lowest - 1.5, abs=1e-4)


@pytest.mark.slow
def test_the_seed_decides_the_result(clip, photos, tmp_path):
    first, again, other = (
        tiny.learned(tiny.train(clip, photos, tmp_path, seed=seed, max_steps=2)) for seed in (1, 1, 2)
    )
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not any(torch.equal(first[name], other[name]) for name in first)


def test_gradient_accumulation_equals_one_large_batch(clip, photos, tmp_path):
    common = {"max_steps": 2, "optim": "sgd", "learning_rate": 0.01}
    whole = tiny.train(clip, photos, tmp_path, **common)
    parts = tiny.train(clip, photos, tmp_path, per_device_train_batch_size=3, gradient_accumulation_steps=4, **common)
    torch.testing.assert_close(tiny.learned(whole), tiny.learned(parts), atol=1e-5, rtol=0)


class StopAt(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == self.step:
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "stop"), [({"max_steps": 10}, 8), (SMALL_PAPER, 18)], ids=["default", "paper mid-epoch"]
)
def test_a_resumed_run_ends_where_an_unbroken_one_does(clip, photos, folders, tmp_path, settings, stop):
    unbroken = tiny.train(clip, photos, tmp_path / "unbroken", **settings)
    saving = {"save_strategy": "steps", "save_steps": 7, **settings}
    with pytest.raises(KeyboardInterrupt):
        tiny.train(clip, photos, tmp_path, trainer={"callbacks": [StopAt(stop)]}, **saving)
    checkpoint = tmp_path / f"checkpoint-{stop // 7 * 7}"
    assert {file.name for file in checkpoint.glob("*.safetensors")} == {"adapter_model.safetensors"}
    assert not (checkpoint / "training_args.bin").exists()
    with pytest.raises(InputError, match="these photos, classes and settings"):
        tiny.make_trainer(clip, photos, tmp_path, seed=5, **saving).train(resume_from_checkpoint=True)
    trainer = tiny.make_trainer(clip, photos, tmp_path, trainer={"callbacks": [StopAt(0)]}, **saving)
    trainer.train(resume_from_checkpoint=True)
    torch.testing.assert_close(tiny.learned(trainer.model), tiny.learned(unbroken), rtol=0, atol=0)
    assert trainer.model.predict(folders.test) == unbroken.predict(folders.test)


def test_evaluation_during_training_picks_the_best_checkpoint(clip, photos, folders, tmp_path):
    data = {"eval_dataset": load_images(folders.test), "eval_ood_datasets": {"other": load_images(folders.unknown)}}
    steps = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2, "max_steps": 6}
    # Asking for the highest loss makes an early checkpoint the best.
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = tiny.make_trainer(clip, photos, tmp_path, trainer=data, **steps, **best)
    trainer.train()
    log = [entry for entry in trainer.state.log_history if "eval_loss" in entry]
    assert [entry["step"] for entry in log] == [2, 4, 6]
    assert (log[-1]["eval_accuracy"], log[-1]["eval_other_auroc"]) == (1, 1)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(max(entry["eval_loss"] for entry in log))
    assert trainer.predict(data["eval_dataset"]).predictions.shape == (21, 3 + 4)
    assert trainer.model.threshold is not None


def test_mixed_precision_trains_and_is_switched_off_afterwards(clip, photos, tmp_path, monkeypatch):
    exact = tiny.train(clip, photos, tmp_path, max_steps=3)
    monkeypatch.setenv("HF_OOD_PROMPT_DTYPE", "bfloat16")
    trainer = tiny.make_trainer(clip, photos, tmp_path, max_steps=3)
    trainer.train()
    pixels = torch.zeros(1, 3, 32, 32)
    assert trainer.model.head.training["settings"]["dtype"] == "bfloat16"
    assert torch.equal(trainer.model(pixels).image_embeds, exact(pixels).image_embeds)
    assert 0 < (trainer.model(pixels).logits - exact(pixels).logits).abs().max() < 1


def test_a_saved_adapter_trains_further_only_when_asked(saved, photos, tmp_path):
    args = IDLikeTrainingArguments(str(tmp_path), shots=4, max_steps=1, save_strategy="no")
    with pytest.raises(InputError, match="is_trainable=True"):
        IDLikeTrainer(IDLikeCLIP.from_pretrained(saved), args, train_dataset=photos).train()
    model = IDLikeCLIP.from_pretrained(saved, is_trainable=True)
    trainer, before = IDLikeTrainer(model, args, train_dataset=photos), tiny.learned(model)
    trainer.train()
    assert all(0 < (value - before[name]).abs().max() < 0.01 for name, value in tiny.learned(model).items())
    trainer.save_model()
    assert json.loads((tmp_path / "adapter_config.json").read_text())["class_names"] == list(tiny.KNOWN)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "step"),
    [
        ({}, 4),
        ({"max_steps": 9}, 4),
        ({"max_steps": 3}, 3),
        ({"max_steps": 2}, None),
        ({"lr_scheduler_type": "cosine"}, None),
        ({"gradient_accumulation_steps": 2}, None),
        ({"config": {"init_seed": 1}}, None),
        ({"outliers": "black"}, None),
    ],
)
def test_only_checkpoints_of_the_same_run_are_resumed(clip, photos, folders, tmp_path, change, step):
    def trainer(outliers="grey", **settings):
        usual = {"max_steps": 4, "save_strategy": "steps", "trainer": {"outlier_dataset": folders.unknown / outliers}}
        return tiny.make_trainer(clip, photos, tmp_path, **usual | settings)

    trainer().train()
    assert trainer(**change).last_checkpoint() == (step and tmp_path / f"checkpoint-{step}")


def test_a_second_run_sees_new_settings_and_folders_keep_their_labels(clip, photos, folders, tmp_path):
    trainer = tiny.make_trainer(
        clip, photos, tmp_path, trainer={"eval_dataset": folders.test}, shots=np.int64(4), tpr=np.float32(0.9)
    )
    trainer.train()
    trainer.args.shots = 2
    trainer.train()
    trainer.save_model()
    assert len(trainer.model.head.support.shots) == 6 and trainer.evaluate()["eval_accuracy"] == 1
    assert IDLikeCLIP.from_pretrained(tmp_path).head.thresholds["default"].tpr == 0.9


def test_a_lower_fpr_is_the_better_one(tmp_path):
    assert IDLikeTrainingArguments(tmp_path, metric_for_best_model="near_fpr_at_tpr").greater_is_better is False
