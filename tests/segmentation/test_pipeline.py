import numpy as np
import pytest
from transformers import pipeline

from hf_ood_prompt import InputError, load_masked_images


@pytest.mark.filterwarnings("error::hf_ood_prompt.OODPromptWarning")
def test_the_pipeline_gives_a_mask_for_each_class_found(adapted_folder, adapted, boxes, saved):
    images = load_masked_images(boxes.test)
    expected = [np.asarray(mask) for mask in adapted.predict(images)]
    for source in (str(adapted_folder), adapted):
        segment = pipeline("few-shot-segmentation", model=source)
        for segments, ids in zip(segment(images), expected, strict=True):
            found = {each["label"]: np.asarray(each["mask"]).tolist() for each in segments}
            names = enumerate(adapted.class_names)
            assert found == {name: (255 * (ids == value)).tolist() for value, name in names if value in ids}
    assert segment(images[0]["image"]) == next(segment(iter([images[0]["image"]])))
    with pytest.raises(InputError, match="no option 'threshold'"):
        segment(images, threshold=0.5)
    with pytest.raises(InputError, match="IDLikeCLIP"):
        pipeline("few-shot-segmentation", model=str(saved))


def test_the_pipeline_passes_transduction_on(base, boxes):
    with pytest.raises(InputError, match="Transduction tunes an adapted model"):
        pipeline("few-shot-segmentation", model=base, transductive=True)(load_masked_images(boxes.test))
