"""Small random vision backbones, and scenes of coloured boxes with their masks."""

import numpy as np
import torch
import transformers as tf
from PIL import Image

from hf_ood_prompt import FewShotSegmenter, SegmenterConfig, SegmenterTrainer, SegmenterTrainingArguments

COLOURS = {
    "water": (40, 60, 220),
    "grass": (40, 200, 60),
    "brick": (220, 40, 40),
    "sand": (230, 220, 120),
    "plum": (150, 30, 170),
}
CLASSES, NOVEL = list(COLOURS), ["brick", "plum"]
SIZES = {"pixels": 64 * 48, "width": 16, "heads": 2, "feed_forward": 32}


def save_dinov2(folder, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "mlp_ratio": 1}
    tf.Dinov2Model(tf.Dinov2Config(**sizes, image_size=32, patch_size=4)).save_pretrained(folder)
    tf.BitImageProcessorPil().save_pretrained(folder)
    return folder


def save_resnet(folder):
    torch.manual_seed(0)
    config = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1], layer_type="basic")
    tf.ResNetForImageClassification(config).save_pretrained(folder)
    tf.ConvNextImageProcessorPil().save_pretrained(folder)
    return folder


def scene(rng, size=(64, 48)):
    """Water, grass and sand in bands, a box of each novel class, and an ignored top row."""
    width, height = size
    mask = np.zeros((height, width), dtype=np.uint8)
    mask[rng.integers(height // 4, height // 2) :] = 1
    mask[rng.integers(2 * height // 3, 5 * height // 6) :] = 3
    for value, left in zip(rng.permutation([2, 4]), (rng.integers(4), width // 2 + rng.integers(4)), strict=True):
        top = rng.integers(height // 2)
        mask[top : top + rng.integers(height // 3, height // 2), left : left + width // 3] = value
    pixels = rng.normal(np.array(list(COLOURS.values()))[mask], 8).clip(0, 255).astype(np.uint8)
    mask[0] = 255
    return Image.fromarray(pixels), Image.fromarray(mask)


def save_scenes(folder, count, seed, sizes=((64, 48),)):
    rng = np.random.default_rng(seed)
    for index in range(count):
        for kind, image in zip(("images", "masks"), scene(rng, sizes[index % len(sizes)]), strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            image.save(folder / kind / f"{index}.png")
    return folder


def make_trainer(backbone, data, output, config=None, trainer=None, **arguments):
    model = FewShotSegmenter.from_backbone(
        backbone, SegmenterConfig(**SIZES | {"class_names": CLASSES, "novel": NOVEL} | (config or {}))
    )
    defaults = {"save_strategy": "no", "disable_tqdm": True, "num_train_epochs": 1, "learning_rate": 0.01}
    args = SegmenterTrainingArguments(str(output), **defaults | arguments)
    return SegmenterTrainer(model, args, train_dataset=data, **(trainer or {}))


def train(*args, **kwargs):
    trainer = make_trainer(*args, **kwargs)
    trainer.train()
    return trainer.model


def masks_of(model, images, **options):
    return [np.array(mask).tolist() for mask in model.predict(images, **options)]
