from math import log

import pytest
import torch

from hf_ood_prompt.segmentation import losses

# Three pixels; a base class, the background and two novel classes.
P = torch.tensor([[0.1, 0.2, 0.3, 0.4], [0.5, 0.25, 0.125, 0.125], [0.7, 0.1, 0.1, 0.1]], dtype=torch.float64)
LOG_P = P.T.log()[None, :, None]


def test_support_loss_merges_base_classes_and_skips_ignored_pixels():
    loss = losses.support_loss(LOG_P, torch.tensor([[[3, 0, -1]]]), base=2, weights=torch.tensor([0.15, 0.15, 1, 2]))
    assert loss.item() == pytest.approx(-2 * log(0.4) - 0.15 * log(0.5 + 0.25))


def test_retention_holds_the_other_pixels_to_the_base_model():
    old = torch.tensor([[0.2, 0.8], [0.6, 0.4], [0.9, 0.1]]).T.log()[None, :, None]
    loss = losses.retention_loss(LOG_P, torch.tensor([[[3, 1, -1]]]), old)
    assert loss.item() == pytest.approx(-0.6 * log(0.5) - 0.4 * log(0.25 + 0.125 + 0.125))


def test_balancing_keeps_the_mean_weight_of_a_pixel():
    assert losses.balancing_weights(torch.tensor([100, 400]), 0.5).tolist() == pytest.approx([5 / 3, 5 / 6])


def test_entropy():
    assert losses.entropy_loss(LOG_P).item() == pytest.approx(-sum(p * log(p) for p in P.flatten().tolist()) / 3)


def test_proportions():
    shares, prior = [1.3 / 3, 0.55 / 3, 0.525 / 3, 0.625 / 3], [0.4, 0.3, 0.2, 0.1]
    expected = sum(share * log(share / pi) for share, pi in zip(shares, prior, strict=True))
    assert losses.proportion_loss(LOG_P, torch.tensor([prior]).log()).item() == pytest.approx(expected, abs=1e-6)


def test_distillation_adds_novel_probability_to_the_background():
    old = [[0.2, 0.8], [0.6, 0.4], [0.9, 0.1]]
    merged = [[0.1, 0.9], [0.5, 0.5], [0.7, 0.3]]
    expected = sum(q * log(q / p) for pair in zip(merged, old, strict=True) for q, p in zip(*pair, strict=True)) / 3
    found = losses.distillation_loss(LOG_P, torch.tensor(old).T.log()[None, :, None])
    assert found.item() == pytest.approx(expected, abs=1e-6)
