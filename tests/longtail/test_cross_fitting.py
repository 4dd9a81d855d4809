import pytest
import torch

from hf_ood_prompt import OODPromptWarning
from hf_ood_prompt.longtail.calibration import balanced_threshold, deal_folds
from tests.longtail.training import make_trainer


@pytest.mark.slow
@pytest.mark.parametrize("own_optimizer", [False, True])
def test_the_threshold_is_that_of_whole_trainings_without_each_fold(clip, data, tmp_path, own_optimizer):
    def train(rows=None):
        # One batch holds every photo, and the head loss is off, so that no random draw matters.
        trainer = make_trainer(clip, data, tmp_path, rows=rows, beta=0, max_steps=6, warmup_steps=2, tpr=0.8)
        if own_optimizer:
            trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), lr=0.05, momentum=0.9)
        trainer.train()
        return trainer

    whole = train()
    labels, embeddings = whole.data.labels, whole.data.embeddings
    folds = deal_folds(labels, seed=0)
    scores = {name: torch.zeros(len(labels)).double() for name in ("default", "energy")}
    for fold in range(5):
        head = train((folds != fold).nonzero().flatten().tolist()).model.head
        for name, each in scores.items():
            each[folds == fold] = head.score(embeddings[folds == fold], name)
    for name, each in scores.items():
        expected = balanced_threshold(each, labels, 0.8, []).value
        assert whole.model.head.thresholds[name].value == pytest.approx(expected, abs=1e-4)


def test_a_class_of_one_photo_is_named_in_the_card(clip, data, tmp_path):
    trainer = make_trainer(clip, data, tmp_path, rows=range(106), outliers=False, max_steps=2)
    trainer.train()
    trainer.save_model()
    threshold = trainer.model.head.thresholds["default"]
    assert (threshold.photos, threshold.without) == (105, ["yellow"])
    assert "single photo had no part in it**: yellow." in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(("extra", "left_out"), [([], 0), ([1], 2)])
def test_hardly_any_photos_still_give_a_threshold(clip, data, tmp_path, extra, left_out):
    trainer = make_trainer(clip, data, tmp_path, rows=[0, 15, 50, 100, 105, *extra], max_steps=2)
    with pytest.warns(OODPromptWarning, match=f"Only {left_out} photos .* no guarantee"):
        trainer.train()
    trainer.save_model()
    assert ("cross-fitted" in (tmp_path / "README.md").read_text()) == bool(left_out)


def test_training_further_warns_and_the_folds_do_not_start_from_what_was_learned(clip, data, tmp_path):
    trainer = make_trainer(clip, data, tmp_path, max_steps=3)
    trainer.train()
    first = trainer.model.threshold
    with pytest.warns(OODPromptWarning, match="trained before"):
        trainer.train()
    assert trainer.model.threshold == pytest.approx(first, abs=1e-6)
