import math

import pytest
import torch

from hf_ood_prompt.idlike.losses import diversity_loss, in_loss, out_loss

# Two classes and two OOD prompts. A = 3 and B = 7 in the first row; A = 8 and B = 2 in the second.
LOGITS = torch.tensor([[1.0, 2, 3, 4], [5, 3, 1, 1]]).log()


def test_in_loss_by_hand():
    assert in_loss(LOGITS, torch.tensor([1, 0])).item() == pytest.approx(-(math.log(0.2) + math.log(0.5)) / 2)


def test_out_losses_by_hand():
    assert out_loss(LOGITS, 2, "eq4").item() == pytest.approx(-(math.log(0.7) + math.log(0.2)) / 2)
    assert out_loss(LOGITS, 2, "eq5").item() == pytest.approx((math.log(0.3) + math.log(0.8)) / 2)


def test_eq5_stops_at_its_floor_with_finite_gradients():
    logits = torch.tensor([[-200.0, 200.0]], requires_grad=True)
    loss = out_loss(logits, 1, "eq5")
    loss.backward()
    assert loss.item() == pytest.approx(math.log(1e-16))
    assert logits.grad.abs().max() < 1e-20


def test_diversity_counts_each_pair_once_and_negative_cosines_as_zero():
    assert diversity_loss(torch.tensor([[2.0, 0], [3, 4], [-1, 0]])).item() == pytest.approx((0.6 + 0 + 0) / 3)
    assert diversity_loss(torch.ones(1, 4)).item() == 0
