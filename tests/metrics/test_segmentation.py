import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from hf_ood_prompt import InputError
from hf_ood_prompt.metrics import load_metric, segmentation_metrics
from hf_ood_prompt.segmentation.masks import palette_image


def random_masks(seed):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(5, 20, (4, 2))
    return ([rng.choice([0, 1, 2, 3, 4, 255], shape) for shape in shapes] for _ in range(2))


@pytest.mark.parametrize("seed", range(5))
def test_iou_is_pooled_over_images_as_in_scikit_learn(seed):
    predictions, references = random_masks(seed)
    predicted, reference = (np.concatenate([mask.ravel() for mask in masks]) for masks in (predictions, references))
    iou = jaccard_score(reference[reference != 255], predicted[reference != 255], labels=range(5), average=None)
    found = segmentation_metrics(predictions, references, 5, novel=[2], background=0)
    assert found["per_class_iou"] == pytest.approx(iou)
    base = iou[[1, 3, 4]].mean()
    assert [found["base_iou"], found["novel_iou"], found["mean_iou"]] == pytest.approx(
        [base, iou[2], (base + iou[2]) / 2]
    )


def test_a_class_in_neither_mask_counts_in_no_mean():
    found = segmentation_metrics([[[0, 0, 1]]], [[[0, 1, 1]]], 4, novel=[3])
    assert found == {"base_iou": 0.5, "novel_iou": None, "mean_iou": 0.5, "per_class_iou": [0.5, 0.5, None, None]}


def test_the_module_takes_arrays_and_palette_images_of_any_size():
    predictions, references = random_masks(0)
    module = load_metric("few_shot_iou")
    module.add(prediction=palette_image(predictions[0].astype(np.uint8)), reference=references[0].tolist())
    found = module.compute(predictions=predictions[1:], references=references[1:], num_labels=5, novel=[1, 2])
    assert found == segmentation_metrics(predictions, references, 5, novel=[1, 2])


@pytest.mark.parametrize(
    ("predictions", "references", "cause"),
    [
        ([], [], "0 predicted"),
        ([[[0]]], [[[0, 1]]], "both be"),
        ([[[7]]], [[[0]]], "0 to 1"),
        ([[[0.5]]], [[[0]]], "whole"),
    ],
)
def test_refusals(predictions, references, cause):
    with pytest.raises(InputError, match=cause):
        segmentation_metrics(predictions, references, 2)
