"""The baselines' schedule and settings, and what cards and tables say of a run."""

import csv
import json
import math

import pytest
from transformers import TrainerCallback

from hf_ood_prompt import InputError, OODPromptWarning, benchmark, fit
from tests import tiny


class Rates(TrainerCallback):
    def __init__(self):
        self.used = []

    def on_pre_optimizer_step(self, args, state, control, optimizer, **_):
        self.used.append(optimizer.param_groups[0]["lr"])


def rates(*arguments, resume=None, **options):
    recorder = Rates()
    trainer = tiny.make_trainer(*arguments, trainer={"callbacks": [recorder]}, crops=1, **options)
    trainer.train(resume)
    return recorder.used


@pytest.mark.parametrize("recipe", ["coop", "locoop"])
def test_the_first_epoch_is_a_warm_up(clip, photos, tmp_path, recipe):
    run = (clip, photos, tmp_path, {"recipe": recipe})
    options = {"num_train_epochs": 3, "per_device_train_batch_size": 8, "save_strategy": "steps", "save_steps": 1}
    expected = [1e-5, 1e-5, *(1e-3 * (1 + math.cos(math.pi * step / 6)) for step in range(4))]
    assert rates(*run, **options, save_total_limit=None) == pytest.approx(expected)
    assert rates(*run, **options, resume=tmp_path / "checkpoint-1") == pytest.approx(expected[1:])


def test_a_short_run_still_learns_and_an_own_schedule_is_kept(clip, photos, tmp_path):
    run = (clip, photos, tmp_path, {"recipe": "coop"})
    assert rates(*run, max_steps=2, per_device_train_batch_size=1) == pytest.approx([1e-5, 2e-3])
    assert rates(*run, max_steps=2, lr_scheduler_type="constant") == pytest.approx([2e-3, 2e-3])
    assert rates(*run, max_steps=2, warmup_steps=2) == pytest.approx([0, 1e-3])


@pytest.mark.parametrize("recipe", ["coop", "locoop"])
def test_what_a_baseline_says_of_itself(run, clip, folders, tmp_path, recipe):
    own = ["--background-top-k", 2, "--lambda-background", 0.5] if recipe == "locoop" else []
    flags = ["--backbone", clip, "--recipe", recipe, "--crops", 1, "--steps", 2, *own]
    result = run("train", folders.train, "--output", tmp_path, *flags)
    card = (tmp_path / "README.md").read_text()
    for text in (result.out + result.err, card):
        assert "AUROC" not in text and "left out in turn" not in text and "that the prompts learned from" in text
    assert "| first_epoch_rate | 1e-05 |" in card
    assert ("| background_top_k | 2 |\n| lambda_background | 0.5 |" in card) == bool(own)

    advice = run("review", tmp_path, folders.test, "--output", tmp_path / "sheet.csv")
    assert advice.status == 0 and ("`update" in advice.err) == (recipe == "coop")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recipe": "coop", "background_top_k": 1}, "Only the locoop"),
        ({"lambda_background": 0.0}, "Only the locoop"),
        ({"recipe": "locoop", "background_top_k": 3}, "no patch would be background"),
        ({"recipe": "locoop", "lambda_background": -1}, "negative"),
    ],
)
def test_background_settings_are_checked_before_the_backbone_loads(folders, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(folders.train, tmp_path / "missing", **options)


def test_the_card_lists_only_settings_that_were_used(clip, photos, saved, tmp_path):
    def loss(outputs, labels, num_items_in_batch):
        return outputs.logits.mean()

    with pytest.warns(OODPromptWarning, match="'lambda_out' has no effect"):
        own = tiny.train(clip, photos, tmp_path, trainer={"compute_loss_func": loss}, words=0, lambda_out=1.0)
    own.save_pretrained(tmp_path / "own")
    tiny.train(clip, photos, tmp_path, crops=0, words=0).save_pretrained(tmp_path / "none")
    names = ["out_loss", "lambda_out", "lambda_div", "learning_rate", "compute_loss_func"]
    cards = [(folder / "README.md").read_text() for folder in (saved, tmp_path / "own", tmp_path / "none")]
    assert [[name for name in names if name in card] for card in cards] == [names[:4], names[3:], []]


@pytest.mark.slow
def test_several_recipes_give_one_table(run, clip, folders, tmp_path):
    common = ["--backbone", clip, "--crops", 2, "--steps", 2, "--shots", 2, "--seeds", 1]
    data = [folders.train, "--id", folders.test, "--ood", f"other={folders.unknown}", "--shifted", f"s={folders.test}"]
    recipes = ["--recipe", "locoop", "--recipe", "paper", "--ood-prompts", 2]
    files = ["--json", tmp_path / "json", "--csv", tmp_path / "csv", "--plot", tmp_path / "plot.svg"]
    result = run("benchmark", *data, *common, *recipes, *files)
    rows = json.loads((tmp_path / "json").read_text())["rows"]
    alone = benchmark(
        folders.train,
        folders.test,
        {"other": folders.unknown},
        backbone=clip,
        crops=2,
        steps=2,
        shots=2,
        seeds=1,
        recipe="locoop",
    )
    assert [row for row in rows if row["recipe"] == "locoop"] == alone.rows()
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.out.splitlines()]
    assert [row[2] for row in table if row[3:4] == ["own"] and row[-1]] == ["locoop", "paper"]
    assert [row[3] for row in table if row[:1] == ["s"]] == ["locoop", "paper"]
    assert "default" not in result.out and "Backbone" not in result.out
    assert {row["recipe"] for row in csv.DictReader((tmp_path / "csv").open())} == {"locoop", "paper"}
    assert "paper, own" in (tmp_path / "plot.svg").read_text()

    alone.runs.append(alone.runs[0] | {"recipe": "default", "backbone": "another"})
    assert "| Backbone " in str(alone) and "| another " in str(alone)


def test_a_later_recipe_is_refused_before_the_first_trains(run, folders, tmp_path):
    start = ["benchmark", folders.train, "--backbone", tmp_path / "missing", "--recipe", "coop", "--recipe"]
    assert "cooop" in run(*start, "cooop").err
    assert "no use for keep" in run(*start, "locoop", "--keep", 1).err
    assert "no patch would be background" in run(*start, "locoop", "--background-top-k", 2).err
