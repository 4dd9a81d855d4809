"""The paper's baselines, a loss of one's own, and the Trainer's options."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from scipy.stats import entropy
from torch.nn.functional import cross_entropy, normalize

from hf_ood_prompt import (
    IDLikeCLIP,
    IDLikeConfig,
    IDLikeTrainer,
    IDLikeTrainingArguments,
    InputError,
    OODPromptWarning,
    fit,
    load_model,
)
from hf_ood_prompt.idlike.recipes import RECIPES
from tests import tiny


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["coop", "locoop"])
def test_a_baseline_learns_and_scores_by_its_formula(backbone, photos, folders, tmp_path, recipe):
    trainer = tiny.make_trainer(backbone, photos, tmp_path, {"recipe": recipe}, crops=2, num_train_epochs=6)
    trainer.train()
    log = [entry["loss_in"] for entry in trainer.state.log_history if "loss_in" in entry]
    assert sum(log[-2:]) < sum(log[:2]) and trainer.optimizer.param_groups[0]["momentum"] == 0.9
    trainer.save_model()
    model, file = load_model(tmp_path), folders.test / "red/0.png"
    prompts = model.encode_prompts().detach()
    embeddings = model.backbone.patch_embeddings(model.backbone.preprocess([Image.open(file)]).to(prompts))[0]
    best = softmax((normalize(embeddings, dim=-1) @ prompts.T).cpu(), axis=1).max(1)
    (prediction,) = model.predict(file)
    assert prompts.shape[0] == 3 and model.predict(file) == trainer.model.predict(file)
    assert prediction.id_score == pytest.approx(best[0] + (recipe == "locoop") * best[1:].max(), abs=1e-5)
    assert not any(p.is_ood for p in model.predict(list(trainer.data.photos.held_out.sources)))
    assert model.calibrate(folders.test, tpr=0.8).value == model.threshold
    assert model.evaluate(folders.test).summary()["id"]["accepted"] in (18 / 21, 19 / 21)  # Two photos nearly tie.


@pytest.mark.parametrize(
    ("given", "k", "factor"), [({}, 2, 0.25), ({"background_top_k": 5, "lambda_background": 2}, 5, 2)]
)
def test_locoops_loss_by_hand(given, k, factor, tmp_path):
    rng = torch.manual_seed(0)
    prompts, patches = (normalize(torch.randn(*shape, 6, generator=rng), dim=-1) for shape in ((10,), (4, 5)))
    outputs, labels = SimpleNamespace(logits=torch.randn(4, 10, generator=rng), prompt_embeds=prompts), torch.arange(4)
    args = IDLikeTrainingArguments(tmp_path, **given).resolved(RECIPES["locoop"], 1.0)
    terms = RECIPES["locoop"].loss(outputs, {"scale": 3, "patch_embeds": patches, "labels": labels}, args)
    shares = softmax(3 * patches @ prompts.T, axis=-1)
    background = [entropy(p) for label, photo in enumerate(shares) for p in photo if label not in p.argsort()[-k:]]
    expected = cross_entropy(outputs.logits, labels) - factor * np.mean(background)
    assert float(sum(weight * value for weight, value in terms.values())) == pytest.approx(float(expected), abs=1e-5)
    own = {"scale": 3, "patch_embeds": prompts[:4, None], "labels": labels}
    assert RECIPES["locoop"].loss(outputs, own, args)["loss_background"][1] == 0


def test_both_baselines_see_the_same_crop_in_an_epoch(clip, photos, tmp_path):
    trainers = [tiny.make_trainer(clip, photos, tmp_path, {"recipe": r}, crops=3) for r in ("coop", "locoop")]
    for trainer in trainers:
        trainer.embed_photos()
    plain, local = (trainer.data for trainer in trainers)
    views = [[data.views([0, 5], epoch)["id_embeds"].cpu() for epoch in range(4)] for data in (plain, local)]
    torch.testing.assert_close(*views, atol=2e-3, rtol=0)
    assert torch.equal(views[0][0], views[0][3]) and not torch.equal(views[0][0], views[0][1])


@pytest.mark.parametrize("option", [{"keep": 1}, {"ood_prompts": 3}, {"words": 5}, {"crops": 0}, {"negatives": ["a"]}])
def test_what_a_baseline_has_no_use_for_is_refused(clip, folders, option):
    with pytest.raises(InputError, match="recipe"):
        fit(folders.train, clip, recipe="locoop", **option)


def test_an_own_loss_is_what_is_minimised(clip, photos, tmp_path):
    seen = []

    def loss(outputs, labels, num_items_in_batch):
        seen.append((outputs.logits.shape, int((labels == -100).sum())))
        return 0 * outputs.logits.sum()

    trainer = tiny.make_trainer(clip, photos, tmp_path, trainer={"compute_loss_func": loss}, words=0, weight_decay=0)
    before = tiny.learned(trainer.model)
    trainer.train()
    torch.testing.assert_close(tiny.learned(trainer.model), before, atol=0, rtol=0)
    assert seen == [((36, 7), 12)] * 5


def test_no_option_is_ignored_in_silence(clip, photos, tmp_path):
    for option in (
        {"label_smoothing_factor": 0.1},
        {"dataloader_drop_last": True},
        {"trainer": {"data_collator": list}},
    ):
        with pytest.raises(InputError, match="cannot honour"):
            tiny.make_trainer(clip, photos, tmp_path, **option)
    with pytest.warns(OODPromptWarning, match="'dataloader_num_workers' has no effect"):
        tiny.make_trainer(clip, photos, tmp_path, dataloader_num_workers=2)


def test_the_training_seed_seeds_the_prompts_unless_the_config_does(clip, photos, tmp_path):
    def start(seed, **config):
        model = tiny.make_trainer(clip, photos, tmp_path, {"recipe": "paper", **config}, seed=seed).model
        return torch.cat([tokens.flatten() for tokens in tiny.learned(model).values()])

    assert torch.equal(start(1), start(0, init_seed=1)) and not torch.equal(start(1), start(1, init_seed=0))


def test_training_stays_on_the_device_that_was_asked_for(run, clip, saved, photos, folders, tmp_path):
    model = IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=list(tiny.KNOWN)), device="cpu")
    args = IDLikeTrainingArguments(tmp_path, shots=4, max_steps=1, words=0)
    args.use_cpu, args._setup_devices = False, torch.device("meta")  # as on a machine with an accelerator
    trainer = IDLikeTrainer(model, args, train_dataset=photos)
    trainer.train()
    assert {trainer.args.device.type, trainer.accelerator.device.type, model.backbone.device.type} == {"cpu"}
    for command in (
        ["predict", saved, folders.test],
        ["train", folders.train, "--backbone", clip, "--output", tmp_path],
    ):
        assert "There is no device 'cuda:99' here" in run(*command, "--device", "cuda:99").err


@pytest.mark.slow
def test_benchmark_gives_the_papers_table(run, clip, folders, tmp_path):
    sets = [f"--ood={name}={folders.unknown / name}" for name in tiny.UNKNOWN]
    small = ["--recipe", "coop", "--crops", 1, "--steps", 1, "--shots", 2, "--seeds", 2, "--backbone", clip]
    result = run("benchmark", folders.train, "--id", folders.test, *sets, *small, "--json", tmp_path / "runs.json")
    rows = {
        row["set"]: row for row in json.loads((tmp_path / "runs.json").read_text())["rows"] if row["score"] == "default"
    }
    for metric in ("auroc", "fpr_at_tpr"):
        assert rows["mean"][metric] == pytest.approx((rows["grey"][metric] + rows["black"][metric]) / 2)
    assert "| mean " in result.out
