import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

from hf_ood_prompt import SegmenterConfig
from hf_ood_prompt.segmentation.decoder import Decoder, sine_positions
from hf_ood_prompt.segmentation.map_fusion import FusedMaps
from hf_ood_prompt.segmentation.novel import NovelHead
from hf_ood_prompt.segmentation.support import Support

CONFIG = SegmenterConfig(list("abcd"), ["c", "d"], width=8, heads=2, layers=4, feed_forward=16)


def random_maps(count=2):
    return FusedMaps(*(torch.randn(count, 8, side, side) for side in (1, 2, 4, 8)), torch.randn(count, 5, 8, 8))


def stock_attention(block, queries, keys, values, forbidden=None):
    stock = nn.MultiheadAttention(8, 2)
    parts = (block.query, block.key, block.value)
    stock.in_proj_weight.data, stock.in_proj_bias.data = (
        torch.cat([getattr(part, name) for part in parts]) for name in ("weight", "bias")
    )
    stock.out_proj = block.out
    return stock(queries, keys, values, attn_mask=forbidden)[0]


def published_logits(decoder, head, maps):
    """The paper's forward pass on one photo, with torch's own attention."""

    def to_base(v):
        attended = stock_attention(head.to_base, (v + head.positions)[3:], (v + head.positions)[:3], v[:3])
        return torch.cat([v[:3], head.to_base.norm(v[3:] + attended)])

    v = to_base(head.prompts)
    for layer, level in zip(decoder.layers, (0, 1, 2, 0), strict=True):
        scale = maps[level]
        tokens = decoder.token_norm(scale.flatten(1).T) + decoder.levels[level]
        previous = torch.einsum("kc,chw->khw", decoder.head(v), maps.pixels)
        forbidden = nn.functional.adaptive_avg_pool2d(previous, scale.shape[1:]).flatten(1) < 0
        forbidden[forbidden.all(1)] = False
        keys = tokens + sine_positions(scale[None])
        v = layer.to_image.norm(v + stock_attention(layer.to_image, v + head.positions, keys, tokens, forbidden))
        placed = v + head.positions
        v = layer.among_prompts.norm(v + stock_attention(layer.among_prompts, placed, placed, v))
        v = to_base(layer.norm(v + layer.feed_forward(v)))
    return torch.einsum("kc,chw->khw", decoder.head(v) + torch.cat([torch.zeros(3, 8), head.residual]), maps.pixels)


@pytest.mark.parametrize("seed", range(3))
def test_the_paper_recipe_is_the_published_forward_pass_on_each_photo(seed):
    torch.manual_seed(seed)
    decoder, head, maps = Decoder(CONFIG), NovelHead(CONFIG.with_novel(None, None, recipe="paper"), 5), random_maps()
    for weight in (head.prompts, head.positions, head.residual, decoder.levels):
        nn.init.normal_(weight)
    expected = [published_logits(decoder, head, FusedMaps._make(each[n] for each in maps)) for n in range(2)]
    torch.testing.assert_close(head(decoder, decoder.scene(maps)), torch.stack(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_novel_classes_start_from_the_mean_over_all_their_pixels(recipe):
    torch.manual_seed(0)
    config, maps = (
        CONFIG.with_novel(None, None, recipe=recipe),
        FusedMaps._make(m.half().float() for m in random_maps()),
    )
    decoder, head, targets = Decoder(config), NovelHead(config, 5), torch.randint(-1, 5, (2, 8, 8))
    support = Support.of((FusedMaps._make(each[n, None] for each in maps), targets[n, None]) for n in range(2))
    head.start_from(decoder, *support.novel_means(config))
    pooled, semantic = (torch.stack([m.movedim(1, -1)[targets == k].mean(0) for k in (3, 4)]) for m in maps[3:])
    torch.testing.assert_close(head.prompts, torch.cat([decoder.prompts, normalize(pooled)]))
    torch.testing.assert_close(head.positions, torch.cat([decoder.positions, torch.zeros(2, 8)]))
    if recipe == "paper":
        torch.testing.assert_close(head.residual, normalize(pooled))
    else:
        logits = head(decoder, decoder.scene(maps))
        likeness = (
            torch.einsum("kc,nchw->nkhw", normalize(semantic), maps.semantic) - semantic.norm(dim=1)[:, None, None]
        )
        torch.testing.assert_close(logits[:, 3:], logits[:, 2:3] + 10 * likeness)
