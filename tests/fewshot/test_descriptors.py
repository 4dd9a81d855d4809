"""The terms of pixels: the colours and the outlines of a photo's middle."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import uniform_filter
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import hf_ood_prompt
from hf_ood_prompt import export_onnx, load_model
from hf_ood_prompt.backbones.descriptors import COLOUR_SIZE, describe
from hf_ood_prompt.fewshot.examples import Photo
from hf_ood_prompt.fewshot.terms import prototypes
from tests.fewshot.tasks import SIZE, Task

pytestmark = pytest.mark.filterwarnings("ignore::hf_ood_prompt.OODPromptWarning")
ANGLES = {"flat": 0, "steep": 60, "leaning": 120, "alike": 90}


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


def strokes(names, count, seed):
    """A thin stroke through the middle, whose angle is the class, on a ground of any colour."""
    rng = np.random.default_rng(seed)

    def draw(name):
        image = Image.new("RGB", (128, 128), tuple(rng.integers(120, 256, 3)))
        turn = np.radians(ANGLES[name] + rng.normal(0, 3))
        middle, reach = rng.normal(64, 2, 2), 30 * np.array([np.cos(turn), np.sin(turn)])
        ImageDraw.Draw(image).line([*(middle - reach), *(middle + reach)], "black", 6)
        return image

    return {name: [draw(name) for _ in range(count)] for name in names}


def test_an_outline_is_seen_that_the_backbone_misses(backbone):
    model = hf_ood_prompt.fit(strokes(["flat", "leaning", "steep"], 4, 0), backbone, crops=0, words=0)
    images = strokes([*model.class_names, "alike"], 15, 1)
    features = model.embed([image for own in images.values() for image in own])
    without = model.head.changed(terms=["last_layer", "middle_layer", "centre", "focus"])
    ours, theirs = (roc_auc_score([1] * 45 + [0] * 15, head.score(features)) for head in (model.head, without))
    assert ours > 0.98 and ours > theirs + 0.05
    assert model.head.quality["relies_on"]["edges"] > 5 * model.head.quality["relies_on"].get("colour", 0)


@pytest.mark.slow
def test_a_blank_photo_scores_the_same_in_an_export(clip, tmp_path):
    model = hf_ood_prompt.fit(strokes(["flat", "leaning", "steep"], 4, 0), clip, crops=0, words=0)
    images = [Image.new("RGB", (32, 32), shade) for shade in ("black", "white", "teal")] + strokes(["flat"], 2, 1)[
        "flat"
    ]
    export_onnx(model, tmp_path)
    ours, exported = ([p.id_score for p in each.predict(images)] for each in (model, load_model(tmp_path)))
    assert np.isfinite(ours).all() and exported == pytest.approx(ours, abs=0.02)


def with_colour(classes, shots):
    """Its colours tell the classes apart far better than the backbone's features do."""
    task = Task(classes, last=0.2, middle=0.2)
    rows, labels = task.known(shots)
    colours = torch.nn.functional.normalize(task.directions(classes)[labels] + 0.05 * task.directions(len(labels)))
    photos = tuple(Photo(row, str(int(k))) for row, k in zip(torch.cat([rows, colours], 1), labels, strict=True))
    head = task.head(1, names="codes")
    return head.changed(parts=head.parts | {"colour": (2 * SIZE, 3 * SIZE)}, photos=photos)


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


def test_pixels_never_outweigh_the_backbone():
    assert with_colour(6, 4).fusion.terms["colour"].share == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("classes", "shots"), [(5, 1), (1, 6)])
def test_pixels_count_only_where_the_shots_can_test_them(classes, shots):
    assert "colour" not in with_colour(classes, shots).fusion.terms


def test_a_second_shot_of_one_class_is_no_test_of_the_pixels():
    head = with_colour(4, 2)
    firsts = {photo.label: photo for photo in reversed(head.examples.photos)}
    assert "colour" not in head.changed(photos=(*firsts.values(), head.examples.photos[-1])).fusion.terms
