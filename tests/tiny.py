"""Small random backbones and coloured photos, which need no download."""

import io
import string

import numpy as np
import sentencepiece
import torch
import transformers as tf
from PIL import Image

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments
from hf_ood_prompt.backbones.precision import best_device

TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = {**TOWER, "image_size": 32, "patch_size": 8}
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
KNOWN = {"blue_sky": (40, 60, 220), "green": (40, 200, 60), "red": (220, 40, 40)}
UNKNOWN = {"grey": (128, 128, 128), "black": (10, 10, 10)}


def save_clip(folder, seed=0, legacy_eos=False):
    tokens = [*CHARACTERS, *(f"{character}</w>" for character in CHARACTERS), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = tf.CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": 2 if legacy_eos else len(tokens) - 1}
    text = {**TOWER, **ends, "vocab_size": len(tokens)}
    torch.manual_seed(seed)
    tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=VISION, projection_dim=24)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def save_siglip(folder, seed=0):
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(CHARACTERS)]),
        model_writer=pieces,
        model_type="char",
        vocab_size=len(CHARACTERS) + 4,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    tokenizer = tf.SiglipTokenizer(str(folder / "spiece.model"))
    text = {**TOWER, "vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": 1}
    torch.manual_seed(seed)
    model = tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=VISION))
    model.logit_scale.data.fill_(3.0)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tf.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def photo(colour, rng, size=(48, 40)):
    """A patch of the colour on a noisy tint of it."""
    pixels = rng.normal(np.array(colour) * 0.7 + 30, 25, (size[1], size[0], 3))
    top, left = rng.integers(0, 12, 2)
    pixels[top : top + 26, left : left + 30] = colour
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def save_photos(folder, colours, count, seed):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            photo(colour, rng).save(folder / name / f"{index}.png")
    return folder


def make_trainer(backbone, photos, output, config=None, trainer=None, **arguments):
    config = IDLikeConfig(class_names=photos.features["label"].names, **(config or {}))
    defaults = {"shots": 4, "save_strategy": "no", "disable_tqdm": True, "use_cpu": best_device().type == "cpu"}
    args = IDLikeTrainingArguments(str(output), **defaults | arguments)
    model = IDLikeCLIP.from_backbone(backbone, config)
    return IDLikeTrainer(model=model, args=args, train_dataset=photos, **(trainer or {}))


def train(*args, **kwargs):
    trainer = make_trainer(*args, **kwargs)
    trainer.train()
    return trainer.model


def learned(model):
    return {name: value.detach().clone() for name, value in model.named_parameters() if "idlike_" in name}


def assert_same_predictions(found, expected):
    """Up to the rounding that another batching brings."""
    assert [(p.label, p.is_ood) for p in found] == [(p.label, p.is_ood) for p in expected]
    np.testing.assert_allclose([p.id_score for p in found], [p.id_score for p in expected], atol=1e-3)
