"""The colours and the outlines of a photo's middle, which models of format version 4 still read."""

import itertools

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from sklearn.preprocessing import normalize

from hf_ood_prompt.backbones.descriptors import COLOUR_SIZE, describe
from hf_ood_prompt.fewshot.terms import prototypes


def gaussian(side, width):
    line = np.exp(-(((2 * np.arange(side) + 1) / side - 1) ** 2) / (2 * width**2))
    return np.outer(line, line) / line.sum() ** 2


def test_the_descriptors_match_their_formulas():
    pixels = np.random.default_rng(0).random((3, 14, 14)).repeat(8, 1).repeat(8, 2)
    red, green, blue = small = pixels.reshape(3, 56, 2, 56, 2).mean((2, 4))
    colour, grey = np.zeros((7, 12, 12)), small.mean(0)
    places = np.clip([grey, 0.5 + (red - green) / 0.7, 0.5 + ((red + green) / 2 - blue) / 0.7], 0, 1)
    places *= np.array([5, 10, 10])[:, None, None]
    for corner in itertools.product((0, 1), repeat=3):
        bins = places.astype(int) + np.array(corner)[:, None, None]
        np.add.at(colour, tuple(bins), gaussian(56, 0.3) * (1 - abs(places - bins)).prod(0))
    down, right = np.gradient(grey)
    turns = np.arctan2(down, right) - np.arange(8)[:, None, None] * np.pi / 4
    votes = uniform_filter(np.hypot(down, right) * np.cos(turns).clip(0) ** 8, (1, 5, 5), mode="constant")
    cells = votes.reshape(8, 14, 4, 14, 4).mean((2, 4))
    around = uniform_filter(cells.sum(0), 3, mode="constant")
    edges = (cells / (around + 0.2 * around.mean() + 1e-3) * gaussian(14, 0.2))[:, 3:11, 3:11]
    expected = np.concatenate([np.sqrt(part.ravel() / part.sum()) for part in (colour[:6, :11, :11], edges)])
    np.testing.assert_allclose(describe(torch.tensor(pixels[None]).float())[0], expected, atol=2e-3)


@pytest.mark.parametrize("count", [730, 800])
def test_the_colours_of_many_grey_photos_can_be_whitened(count):
    """Most of their bins never change."""
    grey = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    colours = describe(grey.expand(-1, 3, -1, -1).repeat(1, 1, 7, 7))[:, :COLOUR_SIZE]
    residuals = colours - colours.mean(0)
    scatter = (residuals.double().T @ residuals.double()).numpy()
    root = np.linalg.cholesky(scatter + prototypes.SHRINKAGE * scatter.trace() / COLOUR_SIZE * np.eye(COLOUR_SIZE))
    expected = normalize(np.linalg.solve(root, colours[:9].numpy().T).T)
    whitened = prototypes.whiten(colours[:9], prototypes.whitening_directions(residuals))
    np.testing.assert_allclose(whitened @ whitened.T, expected @ expected.T, atol=1e-3)
