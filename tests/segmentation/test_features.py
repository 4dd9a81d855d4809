import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from torch.nn.functional import interpolate, layer_norm

from hf_ood_prompt import InputError
from hf_ood_prompt.backbones.feature_maps import FeatureBackbone
from hf_ood_prompt.backbones.loading import open_feature_backbone
from hf_ood_prompt.segmentation import resampling
from hf_ood_prompt.segmentation.features import FeatureReader
from tests.segmentation import scenes

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)


def processed(folder):
    processor = tf.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(PIXELS, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]


def assert_maps_equal(folder, expected):
    found = open_feature_backbone(folder).feature_maps(torch.from_numpy(PIXELS).movedim(-1, 0)[None])
    for own, stock in zip(found, expected, strict=True):
        standardised = layer_norm(stock.movedim(1, -1), stock.shape[1:2]).movedim(-1, 1)
        torch.testing.assert_close(own.float(), standardised, atol=5e-3, rtol=0)


@pytest.mark.parametrize("family", ["dinov2", "resnet"])
def test_maps_are_those_of_transformers_own_backbone(family, request):
    folder = request.getfixturevalue(family)
    stock = (
        {"dinov2": tf.Dinov2Backbone, "resnet": tf.ResNetBackbone}[family]
        .from_pretrained(folder, out_indices=[1, 2, 3, 4])
        .eval()
    )
    assert_maps_equal(folder, stock(processed(folder)).feature_maps)


def test_maps_of_a_vision_tower_are_its_patch_tokens(backbone):
    tower = tf.AutoModel.from_pretrained(backbone).vision_model
    states = tower(processed(backbone), interpolate_pos_encoding=True, output_hidden_states=True).hidden_states
    first_patch = int(tower.config.model_type == "clip_vision_model")
    assert_maps_equal(backbone, [states[i][:, first_patch:].mT.reshape(1, 32, 8, 12) for i in (1, 1, 2, 2)])


def test_other_models_are_refused(tmp_path):
    tf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"'bert'.*not supported as an image encoder"):
        open_feature_backbone(tmp_path)


def test_the_cache_serves_the_same_maps_and_never_stale_ones(dinov2, tmp_path, empty_cache, monkeypatch):
    calls, encode = [], FeatureBackbone.feature_maps
    monkeypatch.setattr(FeatureBackbone, "feature_maps", lambda self, x: calls.append(1) or encode(self, x))

    def last_map(backbone=dinov2, pixels=2000, **options):
        (features,) = FeatureReader(open_feature_backbone(backbone, **options), pixels).read([tmp_path / "a.png"])
        return features.maps[3]

    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    assert torch.equal(last_map(), last_map()) and len(calls) == 1
    last_map(pixels=4000), last_map(dtype="bfloat16"), last_map(scenes.save_dinov2(tmp_path / "other", seed=1))
    Image.fromarray(PIXELS[::-1]).save(tmp_path / "a.png")
    last_map()
    assert len(calls) == 5


@pytest.mark.parametrize("shape", [(37, 53), (5, 3), (1, 200)])
def test_the_argmax_in_bands_is_that_of_plain_interpolation(shape, monkeypatch):
    monkeypatch.setattr(resampling, "LOGITS_A_BAND", 1000)
    logits = torch.randn(4, 9, 12, generator=torch.Generator().manual_seed(0))
    expected = interpolate(logits[None], shape, mode="bilinear")[0].argmax(0)
    assert resampling.best_class_at(logits, shape).tolist() == expected.tolist()
