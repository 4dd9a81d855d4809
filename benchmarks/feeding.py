"""Prints what it takes to keep an accelerator busy.

    python benchmarks/feeding.py host            # anywhere: the host's CPU time for a crop and for a photo
    python benchmarks/feeding.py mining recipe   # on a GPU: mining against the bare tower; the paper's whole recipe

The model is CLIP ViT-B/16 with random weights, and the photos are 500x375 JPEGs. The embedding cache starts empty.
"""

import argparse
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from speed import clip_model, seconds, trainer_for
from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel
from workloads import random_clip, write_photos

from hf_ood_prompt import CropMiner, load_images
from hf_ood_prompt.backbones.features import FeatureExtractor
from hf_ood_prompt.backbones.loading import backbone_of
from hf_ood_prompt.backbones.precision import best_device
from hf_ood_prompt.embedding.cutter import DeviceCutter
from hf_ood_prompt.embedding.embedder import ImageEmbedder
from hf_ood_prompt.images.views import View
from hf_ood_prompt.mining.miner import mine_crops

CROPS, KEEP, ROUNDS = 256, 32, 5


def host(work: Path) -> None:
    """CPU time of all threads, with the tower replaced by zeros.

    The accelerator's operations are issued on 2x2 pixels, so that calling them counts and their arithmetic does not.
    A real driver's launches and pinned memory are not counted.
    """
    torch.set_num_threads(1)
    config = CLIPConfig(vision_config={"num_hidden_layers": 0}, text_config={"num_hidden_layers": 0})
    backbone, cut = backbone_of(CLIPModel(config)), DeviceCutter.__call__
    backbone.image_processor, backbone.asked_dtype = CLIPImageProcessorPil(), "float32"
    texts = torch.randn(1, backbone.embedding_size)

    def issue_only(cutter: DeviceCutter, photo: torch.Tensor, crops: Sequence[View] | None) -> torch.Tensor:
        return cut(replace(cutter, size=2), photo[:2, :2], crops)

    def milliseconds(files: list[Path], crops: int, on_device: bool) -> float:
        # Like training, mining uses the cache; like `predict`, whole photos do not.
        embedder = ImageEmbedder(backbone, batch_size=128, use_cache=bool(crops))
        embedder.cuts_on_device, start = on_device, time.process_time()
        if crops:
            mine_crops(embedder, files, np.zeros(len(files), int), texts, crops, KEEP, seed=0)
        else:
            embedder.embed(files)
        return 1000 * (time.process_time() - start) / (len(files) * (crops or 1))

    times: dict[tuple[int, bool], list[float]] = {case: [] for case in product((CROPS, 0), (False, True))}
    with (
        patch.object(DeviceCutter, "__call__", issue_only),
        patch.object(FeatureExtractor, "__call__", lambda self, pixels: torch.zeros(len(pixels), self.width)),
    ):
        for round_ in range(1 + ROUNDS):  # the first warms up
            files = sorted(write_photos(work / f"host-{round_}", ["a"], 128, seed=round_).glob("*/*"))
            for (crops, on_device), found in times.items():
                found.append(milliseconds(files[:2] if crops else files, crops, on_device))
    for name, crops in (("crop", CROPS), ("photo", 0)):
        pillow, device = (median(times[crops, on_device][1:]) for on_device in (False, True))
        print(f"Host CPU time a {name}: Pillow {pillow:.2f} ms, accelerator {device:.2f} ms ({device / pillow:.1%})")


def mining(work: Path) -> None:
    model, rates, photos = clip_model(1), [], 64
    device, dtype, images = model.backbone.device, model.backbone.dtype, photos * (1 + CROPS)
    tower, miner = random_clip()[0].to(dtype), CropMiner(model, model.class_names, crops=CROPS, keep=KEEP)

    @torch.no_grad()
    def bare(batch: int) -> float:
        pixels, passes = torch.randn(batch, 3, 224, 224, device=device, dtype=dtype), images // batch
        return passes * batch / seconds(lambda: [tower.get_image_features(pixels).pooler_output for _ in range(passes)])

    batch = max((64, 128, 256, 512), key=bare)
    for round_ in range(1 + ROUNDS):  # the first warms up
        dataset = load_images(write_photos(work / f"mine-{round_}", model.class_names, photos, seed=round_))
        rates.append([bare(batch), images / seconds(lambda: miner.transform(dataset))])  # noqa: B023
    alone, mined = np.median(rates[1:], axis=0)
    print(f"Images a second in {dtype}: bare tower {alone:.0f} at its best batch size of {batch}")
    print(f"Mining {mined:.0f} ({mined / alone:.0%}; the aim is 70%)")


def recipe(work: Path) -> None:
    """K=1,000 and 4 shots. A fifth photo of each class sets the threshold."""
    model = clip_model(1000)
    photos = write_photos(work / "recipe", model.class_names, 5, seed=100)
    minutes = seconds(lambda: trainer_for(model, photos, shots=4).train()) / 60
    print(f"The paper's recipe at K=1,000 and 4 shots: {minutes:.1f} minutes (the aim is 10 on an H100)")


PARTS = {part.__name__: part for part in (host, mining, recipe)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parts = parser.parse_args().parts
    if best_device().type == "cpu" and set(parts) != {"host"}:
        parser.error("mining and recipe need a GPU. On a CPU, use speed.py.")
    for name in parts:
        with TemporaryDirectory() as folder:
            os.environ["HF_OOD_PROMPT_CACHE"] = folder
            PARTS[name](Path(folder))
