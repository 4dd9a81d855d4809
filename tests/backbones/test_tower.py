"""Our vision tower against that of transformers."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
import transformers as tf
from peft import LoraConfig, get_peft_model, inject_adapter_in_model

from hf_ood_prompt.backbones import linear, tower
from hf_ood_prompt.backbones.loading import backbone_of
from tests import tiny


def random_backbone(family, **vision):
    """Every weight is random, since a new model's biases are 0 and its norms do nothing."""
    torch.manual_seed(0)
    config = getattr(tf, f"{family}Config")(
        text_config=tiny.TOWER | {"vocab_size": 8}, vision_config=tiny.VISION | {"num_hidden_layers": 6} | vision
    )
    model = getattr(tf, f"{family}Model")(config).requires_grad_(False).eval()
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return backbone_of(model, dtype="float32")


def assert_as_transformers(backbone, dtype=torch.float32, tolerance=1e-4):
    pixels = torch.randn(3, 3, backbone.image_size, backbone.image_size)
    stock = backbone.model.get_image_features(pixel_values=pixels)
    expected = backbone._run_tower(pixels, torch.float32)  # With gradients on, this is transformers too.
    torch.testing.assert_close(expected.pooled, stock.pooler_output)
    with torch.no_grad():
        found = backbone._run_tower(pixels, dtype)
    for own, other in zip(found, expected, strict=True):
        assert own.shape == other.shape and (own - other).norm() < tolerance * other.norm()


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
@pytest.mark.parametrize(
    "vision", [{}, {"hidden_act": "gelu", "num_hidden_layers": 1}, {"image_size": 30, "layer_norm_eps": 0.1}]
)
def test_the_tower_gives_what_transformers_gives(family, vision, monkeypatch):
    monkeypatch.setattr(linear, "NUMBERS_A_THREAD", 1000)
    backbone = random_backbone(family, **vision)
    assert_as_transformers(backbone, tolerance=1e-5)
    assert_as_transformers(backbone, torch.bfloat16, tolerance=0.03)
    assert isinstance(backbone._tower[1], tower.VisionTower)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
@pytest.mark.parametrize("dtype", tower.TOWER_DTYPES)
def test_weights_are_packed_once_that_pays(family, dtype, monkeypatch):
    if not linear.can_pack(dtype):
        pytest.skip("oneDNN cannot run this dtype here")
    monkeypatch.setattr(tower, "fastest_linear", lambda _: linear.PackedLinear)
    monkeypatch.setattr(linear, "ROWS_BEFORE_PACKING", 40)
    backbone = random_backbone(family)
    for is_packed in (False, True):
        assert_as_transformers(backbone, dtype, 1e-5 if dtype == torch.float32 else 0.03)
        assert backbone._tower[1].layers[0].feed_forward.widen.weight.is_mkldnn == is_packed
    for twin in (copy.deepcopy(backbone), pickle.loads(pickle.dumps(backbone))):
        assert_as_transformers(twin)


def test_the_plain_path_serves_where_the_operators_are_gone(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not linear.can_pack.__wrapped__(torch.float32)


def mock_onednn(fault):
    """The two operators in plain torch, so that their use in bfloat16 is tried on every CPU."""

    def reorder(weight, rows):
        return SimpleNamespace(is_mkldnn=True, dtype=weight.dtype, plain=weight, rows=rows)

    def pointwise(x, weight, bias, name, scalars, algorithm):
        plain = weight.plain if weight.is_mkldnn else weight
        if weight.is_mkldnn and fault == "layout":
            plain = plain.T.reshape(plain.shape)
        if weight.is_mkldnn and fault == "rows" and len(x) != weight.rows:
            raise RuntimeError("could not create a primitive")
        if bias is None and fault == "no bias":
            plain = plain * torch.nan
        output = torch.nn.functional.linear(x, plain, bias)
        is_fused = name == "gelu" and fault != f"gelu {algorithm}"
        return torch.nn.functional.gelu(output, approximate=algorithm) if is_fused else output

    return SimpleNamespace(_reorder_linear_weight=reorder, _linear_pointwise=pointwise)


@pytest.mark.parametrize("fault", [None, "layout", "rows", "no bias", "gelu tanh", "gelu none"])
def test_bfloat16_is_packed_only_where_that_gives_the_plain_product(fault, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", mock_onednn(fault))
    monkeypatch.setattr(linear, "can_pack", linear.can_pack.__wrapped__)
    monkeypatch.setattr(linear, "ROWS_BEFORE_PACKING", 1)
    backbone = random_backbone("Siglip", num_hidden_layers=2)
    for _ in range(2):
        assert_as_transformers(backbone, torch.bfloat16, tolerance=0.03)
    assert backbone._tower[1].layers[0].output.weight.is_mkldnn == (fault is None)


def test_a_lora_that_is_merged_in_place_is_followed():
    backbone = random_backbone("Siglip")
    backbone.image_processor = tf.SiglipImageProcessorPil()
    assert_as_transformers(backbone, torch.bfloat16, tolerance=0.03)
    before = backbone.image_fingerprint()
    config = LoraConfig(target_modules=["fc1"], init_lora_weights=False, lora_alpha=32)
    get_peft_model(backbone.model, config).merge_and_unload()
    assert_as_transformers(backbone, torch.bfloat16, tolerance=0.03)
    assert backbone.image_fingerprint() != before


def test_a_model_that_was_made_in_inference_mode_runs():
    pixels = torch.randn(1, 3, 32, 32)
    expected = random_backbone("CLIP").embed_pixels(pixels)
    with torch.inference_mode():
        torch.testing.assert_close(random_backbone("CLIP").embed_pixels(pixels), expected)


@pytest.mark.parametrize("change", ["weights", "hook", "lora"])
def test_a_changed_model_is_followed(change):
    backbone = random_backbone("Siglip")
    vision = backbone.model.vision_model
    assert_as_transformers(backbone)
    if change == "weights":
        vision.head.probe.neg_()
    elif change == "hook":
        vision.encoder.layers[0].mlp.register_forward_hook(lambda *call: -call[2])
    else:
        inject_adapter_in_model(LoraConfig(target_modules=["fc1"], init_lora_weights=False), vision)
    assert_as_transformers(backbone)
