import math

import pytest
import torch

from hf_ood_prompt.longtail import losses


def test_groups_go_by_count_then_name():
    assert losses.class_groups([2, 9, 2, 30, 2], ["e", "d", "c", "b", "a"]) == [2, 0, 2, 0, 1]


def test_outlier_losses_by_hand():
    logits = torch.tensor([[1.0, 2, 5], [2, 1, 1]]).log()
    assert losses.outlier_class_loss(logits).item() == pytest.approx(-(math.log(5 / 8) + math.log(1 / 4)) / 2)
    assert losses.outlier_exposure_loss(logits).item() == pytest.approx(-math.log(1 * 2 * 5 / 8**3 * 2 / 4**3) / 6)


def test_tail_loss_by_hand():
    # Cosines of 0 and 0.6 to the prototypes, of which the second is its own, and -1 to the outlier.
    feature, prototypes, outlier = torch.tensor([[2.0, 0]]), torch.tensor([[0.0, 1], [3, 4]]), torch.tensor([[-5.0, 0]])
    expected = -math.log(math.exp(1.2) / (1 + math.exp(1.2) + math.exp(-2)))
    assert losses.tail_loss(feature, torch.tensor([1]), prototypes, outlier, 0.5).item() == pytest.approx(expected)
    assert losses.tail_loss(feature[:0], torch.tensor([]), prototypes, outlier, 0.5).item() == 0


def test_head_loss_by_hand():
    # The farthest outliers are 5, 4 and 5 away; the head samples 2, 9 and 5.
    outliers, heads = torch.tensor([[0.0], [1], [5]]), torch.tensor([[2.0], [10], [0]])
    assert losses.head_loss(outliers, heads, margin=1).item() == pytest.approx((4 + 0 + 1) / 3)
    assert losses.head_loss(outliers, heads[:0], margin=1).item() == 0


def test_calibration_by_hand():
    shifted = losses.calibrated(torch.zeros(1, 3), torch.tensor([3, 1]), tau=1)
    assert shifted.softmax(-1)[0].tolist() == pytest.approx([4 / 19, 12 / 19, 3 / 19])
