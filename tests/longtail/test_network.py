import pytest
import torch

from hf_ood_prompt.longtail.network import LongTailNetwork


def test_the_warm_start_by_hand():
    # Axes: what both classes share, what tells them apart, their two names, and something unrelated.
    shared, apart, first_name, second_name, unrelated = torch.eye(5)
    means = torch.stack([0.8 * shared + 0.6 * apart, 0.8 * shared - 0.6 * apart])
    network = LongTailNetwork(size=5, hidden=2, classes=2, outputs=3)
    network.warm_start(torch.stack([first_name, second_name]), null_prompt=unrelated, means=means, scale=10)

    def logits(embedding):
        return network(embedding)[1].tolist()

    assert logits(means[0]) == pytest.approx([3 * 0.36, -3 * 0.36, 0], abs=1e-5)
    # Away from what the classes share, the outlier class gains 10 * 0.2 * 0.8 ** 2, whatever the text says.
    assert logits(first_name) == pytest.approx([5, 0, 1.28], abs=1e-5)
    assert logits(unrelated) == pytest.approx([0, 0, 5 + 1.28], abs=1e-5)
