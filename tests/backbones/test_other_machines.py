"""A GPU's kernels and a Mac's pooling, simulated on the CPU."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers as tf
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d
from torch.overrides import TorchFunctionMode

from hf_ood_prompt import ODIN
from hf_ood_prompt.backbones.base import Backbone
from hf_ood_prompt.backbones.descriptors import COLOUR_SIZE, EDGES_SIZE, describe
from hf_ood_prompt.backbones.loading import backbone_of, load_classifier, open_backbone, open_feature_backbone
from hf_ood_prompt.segmentation.resampling import resized


class LikeMPS(TorchFunctionMode):
    """The meta device stands for MPS. Maps are refused on the CPU too, where their values can be compared."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is adaptive_avg_pool1d and args[0].is_meta:
            assert args[0].shape[-1] % args[1] == 0
        if function is adaptive_avg_pool2d:
            assert all(size % cells == 0 for size, cells in zip(args[0].shape[-2:], args[1], strict=True))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("side", [14, 16, 24, 32])
def test_regions_and_descriptors_of_any_size(side):
    sizes = SimpleNamespace(middle_size=4, region_size=4)
    patches = torch.randn(2, side**2, 4)
    with LikeMPS():
        assert Backbone._regions(sizes, patches.to("meta"), side).is_meta
        assert describe(torch.empty(1, 3, 16 * side, 16 * side, device="meta")).shape == (1, COLOUR_SIZE + EDGES_SIZE)
    expected = adaptive_avg_pool2d(patches.mT.unflatten(2, (side, side)), 7).flatten(2).mT.flatten(1) / 2
    torch.testing.assert_close(Backbone._regions(sizes, patches, side), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("size", [(8, 12), (7, 7), (16, 5), (20, 24)])
def test_maps_shrink_as_by_adaptive_pooling(size):
    maps = torch.randn(2, 3, 16, 24, requires_grad=True)
    with LikeMPS(), torch.autocast("cpu", torch.bfloat16):
        own = resized(maps, size)
    expected = adaptive_avg_pool2d(maps, size)
    torch.testing.assert_close(own, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), maps) for each in (own, expected)))


def test_no_model_is_loaded_with_kernels(clip, tmp_path):
    config = tf.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    tf.ResNetForImageClassification(config).save_pretrained(tmp_path)
    tf.CLIPImageProcessorPil().save_pretrained(tmp_path)
    for model in (open_backbone(clip).model, open_feature_backbone(clip).model, load_classifier(tmp_path)[0]):
        assert not model.train().use_kernels


@pytest.mark.parametrize("take", [backbone_of, open_backbone, open_feature_backbone, lambda model: ODIN(model, None)])
def test_a_model_in_memory_loses_its_kernels(clip, take, monkeypatch):
    model = tf.CLIPModel.from_pretrained(clip, use_kernels=False).train()
    model._use_kernels = True

    def kernelize(model, kernel_config=None, **_):
        assert kernel_config is not None and not kernel_config.kernel_mapping, "This would fetch a kernel."

    monkeypatch.setattr(tf.modeling_utils, "kernelize", kernelize)
    take(model)
    assert not model.eval().train().use_kernels


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_config_cannot_name_a_kernel(clip, tmp_path, key):
    folder = shutil.copytree(clip, tmp_path / "clip")
    config = json.loads((folder / "config.json").read_text())
    for part in (config, config["vision_config"], config["text_config"]):
        part[key] = "not an attention of torch"
    (folder / "config.json").write_text(json.dumps(config))
    loaded = open_backbone(folder).model.config
    assert {part._attn_implementation for part in (loaded, loaded.vision_config, loaded.text_config)} == {"sdpa"}
