import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.special import logsumexp, softmax
from torch.nn.functional import normalize
from transformers import AutoModel, AutoProcessor

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, InputError, OODPromptWarning
from hf_ood_prompt.detection import scores


def test_log_odds_ranks_images_whose_probability_rounds_to_one():
    odds = scores.log_odds(torch.tensor([[90.0, 0], [91, 0]]), torch.zeros(2, 3))
    assert odds.tolist() == pytest.approx([90 - math.log(3), 91 - math.log(3)])


def test_each_score_matches_its_formula(clip, model, folders):
    files = [folders.test / "red/0.png", folders.unknown / "grey/0.png"]
    texts = [f"a photo of a {name}." for name in ("blue sky", "green", "red")]
    inputs = AutoProcessor.from_pretrained(clip)(
        text=texts, images=list(map(Image.open, files)), padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        stock = AutoModel.from_pretrained(clip)(**inputs)
    logits = model(pixel_values=inputs["pixel_values"]).logits[:, :3].numpy()
    ranked, images, shots = np.sort(logits), stock.image_embeds.numpy(), model.head.support.shots[:, :24].numpy()
    means = np.stack([shots[model.head.support.shot_labels == k].mean(0) for k in range(3)])
    words = (model.head.support.mined if model.mined_words else model.head.support.null_prompt[None]).numpy()
    expected = {
        "msp": softmax(logits, 1).max(1),
        "Max-Logit": logits.max(1),
        "energy": logsumexp(logits, 1),
        "logit gap": ranked[:, 2] - ranked[:, :2].mean(1),
        "MCM": softmax(images @ stock.text_embeds.numpy().T, 1).max(1),
        "zero_shot_max_logit": stock.logits_per_image.numpy().max(1),
        "NegLabel": logsumexp(100 * images @ stock.text_embeds.numpy().T, 1) - logsumexp(100 * images @ words.T, 1),
        "knn": (images @ shots.T).max(1),
        "prototype": (images @ means.T / np.linalg.norm(means, axis=1)).max(1),
    }
    for name, values in expected.items():
        assert [p.id_score for p in model.predict(files, score=name)] == pytest.approx(values, abs=1e-4), name


def test_a_score_uses_its_own_threshold_or_none(model, folders):
    images = [folders.test, folders.unknown]
    for name, threshold in model.head.thresholds.items():
        assert all(p.is_ood == (p.id_score < threshold.value) for p in model.predict(images, score=name))
    assert len({threshold.value for threshold in model.head.thresholds.values()}) == 13
    with pytest.warns(OODPromptWarning, match="'odin' has no threshold"):
        assert model.predict(folders.test / "red/0.png", score="odin")[0].is_ood is None


def test_a_misspelt_score_gets_a_suggestion(model, folders):
    with pytest.raises(InputError, match="Did you mean 'energy'"):
        model.predict(folders.test, score="enrgy")


@torch.no_grad()
def test_gl_mcm_matches_the_value_path_by_hand(backbone, folders):
    model, file = IDLikeCLIP.from_backbone(backbone, IDLikeConfig(class_names=["a", "b"])), folders.test / "red/0.png"
    stock = AutoModel.from_pretrained(backbone)
    vision = stock.vision_model
    output = vision(model.backbone.preprocess([Image.open(file)]), output_hidden_states=True)
    if hasattr(vision, "head"):
        head, whole = vision.head, output.pooler_output
        values = output.last_hidden_state[0] @ head.attention.in_proj_weight[64:].T + head.attention.in_proj_bias[64:]
        patches = head.attention.out_proj(values)
        patches = patches + head.mlp(head.layernorm(patches))
    else:
        last, patches = vision.encoder.layers[-1], output.hidden_states[-2][0, 1:]
        patches = patches + last.self_attn.out_proj(last.self_attn.v_proj(last.layer_norm1(patches)))
        patches = stock.visual_projection(vision.post_layernorm(patches + last.mlp(last.layer_norm2(patches))))
        whole = stock.visual_projection(output.pooler_output)
    best = [softmax(normalize(rows, dim=-1) @ model._current_head().zero_shot.T, 1).max() for rows in (whole, patches)]
    cached = [model.evaluate([file], score="GL-MCM").known.scores["gl_mcm"][0] for _ in range(2)]
    with pytest.warns(OODPromptWarning, match="no threshold"):
        assert [model.predict(file, score="gl_mcm")[0].id_score, *cached] == pytest.approx([sum(best)] * 3, abs=1e-5)
