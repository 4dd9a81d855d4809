import pytest
import torch
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig
from hf_ood_prompt.backbones import base, clip, siglip
from tests import tiny
from tests.marks import exhaustive

NAMES = ["Tabby_Cat", "dog", "great white-shark", "dog sled"]


def stock_embeddings(name, texts):
    model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    length = model.config.text_config.max_position_embeddings
    ids = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        return normalize(model.get_text_features(input_ids=ids).pooler_output, dim=-1)


def check_soft_prompts_equal_words(name, word, **config):
    model = IDLikeCLIP.from_backbone(name, IDLikeConfig(class_names=NAMES, num_ood_prompts=1, **config))
    (token,) = model.backbone.tokenize_continuation(word)
    layer = model.get_base_model().text_model.embeddings.token_embedding
    with torch.no_grad():
        layer.idlike_ood_words["default"][:] = layer.weight[token]
        soft = model.encode_prompts()
    texts = [f"a photo of a {text}." for text in ["tabby cat", "dog", "great white shark", "dog sled", word]]
    torch.testing.assert_close(soft, stock_embeddings(name, texts), atol=1e-5, rtol=0)


@pytest.mark.parametrize("legacy_eos", [False, True])
@pytest.mark.parametrize("specific", [False, True])
def test_soft_prompts_set_to_words_reproduce_stock_clip(tmp_path, legacy_eos, specific):
    check_soft_prompts_equal_words(
        tiny.save_clip(tmp_path, legacy_eos=legacy_eos), "x", class_specific_context=specific
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google/siglip-base-patch16-224", exhaustive("google/siglip2-base-patch16-224")])
def test_soft_prompts_set_to_words_reproduce_the_real_siglip(name):
    """SigLIP 2's tokenizer keeps capitals, and puts the space before a word into that word's token."""
    check_soft_prompts_equal_words(name, "house")


def plain_path(model):
    """Every prompt padded to full length, through the stock forward, with nothing shared or recomputed."""
    tokenizer, config = model.backbone.tokenizer, model.get_base_model().config
    start = [tokenizer.bos_token_id] if config.model_type == "clip" else []
    rows = [[*start, *prompt, tokenizer.eos_token_id] for prompt in model._adapter.prompts]
    ids = [row + [tokenizer.pad_token_id] * (config.text_config.max_position_embeddings - len(row)) for row in rows]
    return normalize(model.get_text_features(input_ids=torch.tensor(ids)).pooler_output, dim=-1)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("specific", [False, True])
@pytest.mark.parametrize("chunked", [False, True])
def test_outputs_and_gradients_equal_the_plain_path(backbone, attention, specific, chunked, monkeypatch):
    if chunked:
        monkeypatch.setattr(base, "TOKENS_KEPT_FOR_BACKWARD", 70)
        monkeypatch.setattr(clip, "TOKENS_PER_TREE", 30)
        monkeypatch.setattr(siglip, "TOKENS_PER_CHUNK", 128)
    config = IDLikeConfig(class_names=NAMES, recipe="paper", num_ood_prompts=5, class_specific_context=specific)
    model = IDLikeCLIP.from_backbone(backbone, config)
    model.get_base_model().set_attn_implementation(attention)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    fast, plain = model.encode_prompts(), plain_path(model)
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=0)
    direction = torch.randn(fast.shape, generator=torch.Generator().manual_seed(0))
    gradients = [torch.autograd.grad(output, parameters, direction) for output in (fast, plain)]
    for ours, reference in zip(*gradients, strict=True):
        assert (ours - reference).norm() < 1e-4 * reference.norm()


def test_a_shared_context_passes_through_clip_once(clip):
    model = IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=["a", "b", "c"], recipe="paper", num_ood_prompts=2))
    seen = []
    encoder = model.get_base_model().text_model.encoder
    encoder.register_forward_hook(lambda _, __, output: seen.append(output.last_hidden_state.shape[:2].numel()))
    model.encode_prompts()
    # One start token, two contexts, and for each prompt its word, a full stop and the end token.
    assert sum(seen) == 1 + 2 * 16 + 5 * 3


def test_activations_kept_for_backward_do_not_grow_with_the_classes(backbone, monkeypatch):
    monkeypatch.setattr(base, "TOKENS_KEPT_FOR_BACKWARD", 1024)

    def kept(classes):
        model = IDLikeCLIP.from_backbone(backbone, IDLikeConfig(class_names=[f"{i}x{i}" for i in range(classes)]))
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            model.encode_prompts()
        return sum(sizes)

    assert kept(1500) < 3 * kept(150)
