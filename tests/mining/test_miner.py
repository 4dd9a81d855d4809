import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from transformers import AutoModel, AutoProcessor

from hf_ood_prompt import CropMiner, InputError
from hf_ood_prompt.images.views import draw_views
from tests import tiny

NAMES = list(tiny.KNOWN)


def mine(backbone, photos, **settings):
    miner = CropMiner(backbone, NAMES, **{"crops": 6, "keep": 3} | settings)
    return miner.transform(photos.select([0, 13, 30])).with_format("numpy")


def test_boxes_and_similarities_match_the_stock_model(clip, photos):
    row = mine(clip, photos)[1]
    image, boxes = photos[13]["image"], np.concatenate([row["id_boxes"], row["outlier_boxes"][::-1]]).astype(float)
    crops = [image.resize((32, 32), Image.BICUBIC, box=tuple(box[:4] * (image.size * 2))) for box in boxes]
    crops = [ImageOps.mirror(crop) if box[4] else crop for crop, box in zip(crops, boxes, strict=True)]
    inputs = AutoProcessor.from_pretrained(clip)(text=["a photo of a green."], images=crops, return_tensors="pt")
    with torch.no_grad():
        stock = AutoModel.from_pretrained(clip)(**inputs)
    similarities = np.concatenate([row["id_similarities"], row["outlier_similarities"][::-1]])
    np.testing.assert_allclose(similarities, stock.image_embeds @ stock.text_embeds[0], atol=1e-3)
    np.testing.assert_allclose(row["id_embeddings"], stock.image_embeds[:3], atol=1e-3)
    assert list(similarities) == sorted(similarities, reverse=True)


def test_results_depend_on_the_seed_and_not_on_the_batch_size(clip, photos, tmp_path, monkeypatch):
    results = []
    for index, settings in enumerate([{"batch_size": 1}, {"batch_size": 16}, {"seed": 1}]):
        monkeypatch.setenv("HF_OOD_PROMPT_CACHE", str(tmp_path / str(index)))
        results.append(mine(clip, photos, **settings)[:])
    np.testing.assert_array_equal(results[0]["id_boxes"], results[1]["id_boxes"])
    np.testing.assert_allclose(results[0]["id_embeddings"], results[1]["id_embeddings"], atol=1e-5)
    assert not np.allclose(results[0]["id_boxes"], results[2]["id_boxes"])


def test_map_gives_what_transform_gives(clip, photos):
    mapped = photos.select([0, 13, 30]).map(CropMiner(clip, NAMES, crops=6, keep=3), batched=True, batch_size=2)
    expected = mine(clip, photos)[:]["outlier_embeddings"]
    np.testing.assert_allclose(mapped.with_format("numpy")[:]["outlier_embeddings"], expected, atol=1e-5)


def test_crops_have_the_papers_areas_and_shapes():
    image = Image.new("RGB", (300, 200))
    views = np.array(draw_views(image, 2000, seed=0))
    width, height = (views[:, 2] - views[:, 0]) * 300, (views[:, 3] - views[:, 1]) * 200
    assert views[:, :4].min() >= 0 and views[:, :4].max() <= 1
    assert (width * height / 60000).min() == pytest.approx(0.08, abs=0.002)
    assert ((width / height).min(), (width / height).max()) == pytest.approx((3 / 4, 4 / 3), abs=0.005)
    assert views[:, 4].mean() == pytest.approx(0.5, abs=0.05)


def test_overlapping_ends_are_refused(clip):
    with pytest.raises(InputError, match="at least 6 crops"):
        CropMiner(clip, NAMES, crops=4, keep=3)
