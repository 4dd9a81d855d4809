from fractions import Fraction

import numpy as np
import pytest
import torch

from hf_ood_prompt.longtail.calibration import balanced_threshold, deal_folds
from hf_ood_prompt.longtail.objective import Examples

COUNTS = [60, 33, 12, 5, 3, 2]
LABELS = torch.arange(6).repeat_interleave(torch.tensor(COUNTS))


def test_folds_spread_each_class_and_spare_an_only_photo():
    labels = torch.cat([torch.tensor([6]), LABELS.flip(0)])
    folds = deal_folds(labels, seed=0)
    assert folds[0] == -1
    for label, count in enumerate(COUNTS):
        sizes = folds[labels == label].bincount(minlength=5).tolist()
        assert len(sizes) == 5 and set(sizes) <= {count // 5, -(-count // 5)}
    assert torch.equal(folds, deal_folds(labels, seed=0)) and not torch.equal(folds, deal_folds(labels, seed=1))


@pytest.mark.parametrize("tpr", ["0.5", "0.8", "0.95"])
def test_the_threshold_is_a_quantile_of_the_mean_over_classes(tpr):
    scores = np.random.default_rng(0).normal(size=len(LABELS))

    def share_up_to(value):
        return sum(Fraction(int((scores[LABELS.numpy() == k] <= value).sum()), n) for k, n in enumerate(COUNTS)) / 6

    allowed = (1 - Fraction(tpr)) * Fraction(len(scores) + 1, len(scores))
    threshold = balanced_threshold(torch.from_numpy(scores), LABELS, float(tpr), ["one"])
    assert threshold.value == max(score for score in scores if share_up_to(score) <= allowed)
    assert (threshold.photos, threshold.guaranteed, threshold.without) == (115, False, ["one"])


@pytest.mark.parametrize(("photos", "tpr", "rank"), [(19, 0.95, 1), (39, 0.95, 2), (99, 0.9, 10)])
def test_one_class_gives_the_conformal_rank(photos, tpr, rank):
    scores = torch.arange(photos, 0, -1).double()
    assert balanced_threshold(scores, torch.zeros(photos, dtype=torch.long), tpr, []).value == rank


def test_rare_classes_that_score_low_are_kept():
    generator, means = torch.Generator().manual_seed(0), torch.tensor([0, 0, 0, -2, -2, -2.0])
    draws = means[LABELS] + torch.randn(200, len(LABELS), generator=generator)
    balanced = torch.tensor([balanced_threshold(scores, LABELS, 0.9, []).value for scores in draws])
    rejected = torch.distributions.Normal(means[:, None], 1).cdf
    assert 0.05 < rejected(balanced).mean() <= 0.1
    assert rejected(draws.quantile(0.1, dim=1)).mean() > 0.3


def test_a_photo_that_is_left_out_takes_its_crops_along():
    rows = torch.arange(4.0)[:, None]
    examples = Examples(rows, torch.tensor([0, 0, 0, 0]), torch.tensor([0]), 10 + rows, torch.tensor([0, 0, 2, 2]))
    rest = examples.without(torch.tensor([True, True, False, False]))
    assert (rest.embeddings.flatten().tolist(), rest.outliers.flatten().tolist()) == ([2, 3], [12, 13])
    assert len(examples.without(torch.tensor([True, False, True, False])).outliers) == 4
