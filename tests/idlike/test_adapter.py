import subprocess
import sys

import pytest
import torch
from peft import AutoPeftModel, PeftModel, get_peft_model
from PIL import Image
from transformers import AutoModel, AutoProcessor

from hf_ood_prompt import (
    IDLikeCLIP,
    IDLikeConfig,
    IDLikeTrainer,
    IDLikeTrainingArguments,
    InputError,
    OODPromptWarning,
    load_images,
)
from tests import tiny

PIXELS = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("specific", "tokens"), [(False, 2 * 4 + 5), (True, (2 + 5) * 4 + 5)])
def test_get_peft_model_trains_only_the_prompts(backbone, specific, tokens, capsys):
    config = IDLikeConfig(
        class_names=["a", "b"],
        context_init="random",
        num_context_tokens=4,
        num_ood_prompts=5,
        class_specific_context=specific,
    )
    get_peft_model(AutoModel.from_pretrained(backbone), config).print_trainable_parameters()
    assert f"trainable params: {tokens * 32:,} " in capsys.readouterr().out


def test_ordinary_text_is_untouched(backbone):
    base, ids = AutoModel.from_pretrained(backbone), torch.tensor([[3, 4, 5, 6]])
    before = base.get_text_features(input_ids=ids).pooler_output
    wrapped = get_peft_model(base, IDLikeConfig(class_names=["a"]))
    assert torch.equal(wrapped.get_text_features(input_ids=ids).pooler_output, before)


def test_a_model_without_tokenizer_starts_at_random(clip):
    base = AutoModel.from_config(AutoModel.from_pretrained(clip).config)
    base.name_or_path = ""
    with pytest.warns(OODPromptWarning, match="start at random"):
        wrapped = get_peft_model(base, IDLikeConfig(class_names=["a"]))
    assert wrapped.active_peft_config.num_context_tokens == 16


def test_peft_loads_what_we_save_and_we_load_what_peft_saves(clip, saved, model, tmp_path):
    stock = PeftModel.from_pretrained(AutoModel.from_pretrained(clip), saved)
    torch.testing.assert_close(tiny.learned(stock), tiny.learned(model), rtol=0, atol=0)
    torch.testing.assert_close(tiny.learned(AutoPeftModel.from_pretrained(saved)), tiny.learned(model), rtol=0, atol=0)
    stock.save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.warns(OODPromptWarning, match="bare adapter"):
        bare = IDLikeCLIP.from_pretrained(tmp_path)
    for other in (bare, IDLikeCLIP.from_peft(stock)):
        torch.testing.assert_close(other(pixel_values=PIXELS).logits, model(PIXELS).logits)


def test_the_trainer_takes_the_result_of_get_peft_model(clip, photos, model, tmp_path):
    wrapped = get_peft_model(AutoModel.from_pretrained(clip), IDLikeConfig(class_names=list(tiny.KNOWN)))
    args = IDLikeTrainingArguments(tmp_path, shots=4, save_strategy="no")
    IDLikeTrainer(wrapped, args, train_dataset=photos).train()
    torch.testing.assert_close(tiny.learned(wrapped), tiny.learned(model), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_cast_or_autocast_keeps_the_threshold(model, folders, dtype):
    threshold, expected = model.threshold, model.predict(folders.unknown)
    with torch.autocast("cpu"):
        assert model.predict(folders.unknown) == expected
    assert [p.is_ood for p in model.to(dtype).predict(folders.unknown)] == [True] * 10
    assert model.threshold == threshold


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["hf_ood_prompt, peft", "peft, hf_ood_prompt"])
def test_importing_the_package_registers_the_method_in_either_order(imports, saved):
    code = f"import {imports}; print(peft.PeftConfig.from_pretrained({str(saved)!r}).class_names)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(list(tiny.KNOWN))


def test_switching_adapters_switches_classes_and_thresholds(clip, model, folders, tmp_path):
    other = tiny.train(clip, load_images(folders.unknown), tmp_path)
    other.save_pretrained(tmp_path)
    first = model.predict(folders.test)
    model.load_adapter(tmp_path, "b")
    assert model.predict(folders.test) == first
    model.set_adapter("b")
    assert model.predict(folders.test) == other.predict(folders.test)
    model.set_adapter("default")
    assert model.predict(folders.test) == first
    with pytest.raises(InputError, match="other classes"):
        model.load_adapter(tmp_path, "default")


def test_logits_are_scaled_cosines_and_disabling_gives_zero_shot(backbone):
    model = IDLikeCLIP.from_backbone(backbone, IDLikeConfig(class_names=["cat", "dog"], num_ood_prompts=3))
    stock = AutoModel.from_pretrained(backbone)
    texts = ["a photo of a cat.", "a photo of a dog."]
    ids = AutoProcessor.from_pretrained(backbone).tokenizer(
        texts, padding="max_length", max_length=64, return_tensors="pt"
    )
    expected = stock(input_ids=ids["input_ids"], pixel_values=PIXELS).logits_per_image - getattr(stock, "logit_bias", 0)
    assert model(pixel_values=PIXELS).logits.shape == (3, 5)
    torch.testing.assert_close(model(pixel_values=PIXELS).logits[:, :2], expected, atol=1e-4, rtol=0)
    with torch.no_grad():
        for parameter in tiny.learned(model):
            model.get_parameter(parameter).normal_()
    with model.disable_adapter():
        logits = model(pixel_values=PIXELS).logits
    torch.testing.assert_close(logits[:, :2], expected, atol=1e-4, rtol=0)
    assert logits[:, 2:].isneginf().all()


def test_idlike_score_is_the_log_odds_of_the_logits(clip, model, folders):
    file = folders.test / "red/0.png"
    pixels = AutoProcessor.from_pretrained(clip).image_processor(Image.open(file), return_tensors="pt")["pixel_values"]
    exps = model(pixel_values=pixels).logits[0].double().exp()
    (prediction,) = model.predict(file, score="idlike")
    assert prediction.id_score == pytest.approx((exps[:3].sum() / exps[3:].sum()).log().item(), abs=1e-4)


@pytest.mark.parametrize("inference_only", [False, True])
def test_predict_never_runs_the_text_tower(saved, folders, inference_only):
    model = IDLikeCLIP.from_pretrained(saved, inference_only=inference_only)
    calls = []
    model.get_base_model().text_model.embeddings.register_forward_hook(lambda *_: calls.append(1))
    assert [prediction.label for prediction in model.predict(folders.test / "red")] == ["red"] * 7
    assert not calls
    assert any("text_model.encoder" in name for name, _ in model.named_parameters()) != inference_only


def test_changed_prompts_set_the_thresholds_again(model):
    before = model.head.thresholds["idlike"].value
    with torch.no_grad():
        model.get_parameter(next(iter(tiny.learned(model))))[..., ::2].add_(0.1)
    examples = model.examples
    scores = [p.id_score for p in model.predict_embeddings(examples.features_of(examples.calibration), score="idlike")]
    assert model.head.thresholds["idlike"].value == pytest.approx(min(scores), abs=1e-4) != before


def test_a_backbone_is_not_wrapped_twice(model):
    with pytest.raises(InputError, match="already carries an adapter"):
        IDLikeCLIP.from_backbone(model.get_base_model(), IDLikeConfig(class_names=["a"]))
