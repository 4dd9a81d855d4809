"""Prints the speed and memory of training.

    python benchmarks/speed.py PART...

CLIP is ViT-B/16 with random weights; SigLIP is the real google/siglip-base-patch16-224. Each part runs in a process of
its own, with an empty embedding cache. Run it on an idle machine.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from workloads import AuthorsManner, class_names, random_clip, write_photos

from hf_ood_prompt import (
    CropMiner,
    IDLikeCLIP,
    IDLikeConfig,
    IDLikeTrainer,
    IDLikeTrainingArguments,
    load_images,
)
from hf_ood_prompt.backbones.precision import autocast
from hf_ood_prompt.idlike.losses import diversity_loss, in_loss, out_loss

SIGLIP = "google/siglip-base-patch16-224"


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        with redirect_stdout(sys.stderr):
            work()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter() - start

    return median(once() for _ in range(repeats))


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def clip_model(classes: int, recipe: str = "paper") -> IDLikeCLIP:
    clip, companions = random_clip()
    return IDLikeCLIP.from_backbone(clip, IDLikeConfig(class_names=class_names(classes), recipe=recipe), **companions)


def text_step(model: IDLikeCLIP, dtype: torch.dtype = torch.float32) -> Callable[[], None]:
    """One optimiser step on 32 ID and 32 outlier embeddings."""
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad])
    device, classes = model.backbone.device, len(model.class_names)
    crops = torch.nn.functional.normalize(torch.randn(64, model.backbone.embedding_size, device=device), dim=-1)

    def step() -> None:
        with autocast(device, dtype):
            output = model(image_embeds=crops)
        loss = in_loss(output.logits[:32], torch.zeros(32, dtype=torch.long, device=device))
        loss += 0.3 * out_loss(output.logits[32:], classes, "eq5") + 0.2 * diversity_loss(
            output.prompt_embeds[classes:]
        )
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def trainer_for(model: IDLikeCLIP, photos: Path, **arguments: Any) -> IDLikeTrainer:
    args = IDLikeTrainingArguments(photos.with_name("out"), save_strategy="no", **arguments)
    return IDLikeTrainer(model, args, train_dataset=load_images(photos))


def recipe(work: Path) -> None:
    """The paper recipe at K=100, C=100 and 4 shots, extrapolated from measured steps and photos."""
    model, photos, steps = clip_model(100), 400, 1200
    dtype = model.backbone.dtype
    ours = {each: seconds(text_step(model, each), 7) for each in dict.fromkeys([torch.float32, dtype])}
    memory = peak_gb()
    miner = CropMiner(model, model.class_names, crops=256, keep=32)
    one_photo = load_images(write_photos(work / "photos", model.class_names[:1], 1))
    mining = seconds(lambda: miner.transform(one_photo))
    larger = seconds(text_step(clip_model(1000)), 3)
    baseline = AuthorsManner(model.class_names, 100)
    plain_mining = seconds(lambda: baseline.mine(one_photo[0]["image"]))
    plain_step = min(seconds(baseline.text_step) for _ in range(2))  # the first also pays for fresh memory
    print(f"Baseline: text step {plain_step:.1f} s; 256 crops {plain_mining:.1f} s")
    for each, step in ours.items():
        print(f"Text step in {each}: {step:.2f} s, {plain_step / step:.1f} times as fast; peak {memory:.1f} GB")
    print(f"Text step at K=1,000: {larger:.1f} s, {larger / ours[torch.float32]:.1f} times that at K=100")
    plain_run, run = steps * (plain_mining + plain_step), photos * mining + steps * ours[dtype]
    print(f"256 crops in {dtype}: {mining:.1f} s")
    print(
        f"Whole recipe, extrapolated: {run / 3600:.1f} h against {plain_run / 3600:.1f} h, "
        f"{plain_run / run:.1f} times as fast"
    )


class PassThrough(torch.nn.Module):
    def forward(self, states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return states


def without_vision_layers(model: IDLikeCLIP) -> IDLikeCLIP:
    """Their weights are held but not run. That leaves all other work in view, and makes large runs affordable."""
    encoder = model.get_base_model().vision_model.encoder
    encoder.idle_layers, encoder.layers = encoder.layers, torch.nn.ModuleList([PassThrough()])
    return model


def clip_memory(work: Path) -> None:
    """The paper recipe at K=1,000 and C=100, cut to one shot, M=2, Q=1 and two steps."""
    model = without_vision_layers(clip_model(1000))
    photos = write_photos(work / "photos", model.class_names, 1)
    seconds(trainer_for(model, photos, shots=1, crops=2, keep=1, max_steps=2).train)
    print(f"CLIP, K=1,000, C=100, training: peak {peak_gb():.2f} GB")


def siglip_memory(_: Path) -> None:
    model = IDLikeCLIP.from_backbone(SIGLIP, IDLikeConfig(class_names=class_names(1000)))
    with torch.no_grad():
        model.backbone.embed_pixels(torch.zeros(4, 3, *[model.backbone.image_size] * 2))  # pages the vision weights in
    step = seconds(text_step(model, model.backbone.dtype))
    print(f"SigLIP, K=1,000, C=4, one step: {step:.0f} s, peak {peak_gb():.2f} GB")


def throughput(work: Path) -> None:
    """Rounds alternate, so that drift in the machine's speed falls on all three alike."""
    model = clip_model(1000, "default")
    backbone, rates, names = model.backbone, [], model.class_names[:1]
    tower = random_clip()[0].to(backbone.dtype)
    images = 48 if backbone.device.type == "cpu" else 4608
    model._current_head()  # fitted before the clock starts

    @torch.no_grad()
    def bare(batch: int) -> float:
        pixels = torch.randn(batch, 3, 224, 224, device=backbone.device, dtype=backbone.dtype)
        return images / seconds(lambda: [tower.get_image_features(pixel_values=pixels) for _ in range(images // batch)])

    best_batch = max((2, 4, 8, 16) if images == 48 else (64, 128, 256), key=bare)
    miner = CropMiner(model, names, crops=7, keep=2)
    for round_ in range(3):
        many = write_photos(work / str(round_), names, images, seed=round_)
        few = load_images(many).select(range(images // 8))
        mining, predicting = seconds(lambda: miner.transform(few)), seconds(lambda: model.predict(many))  # noqa: B023
        rates.append([bare(best_batch), images / mining, images / predicting])
    tower, mining, predicting = np.median(rates, axis=0)
    print(f"Images a second in {backbone.dtype}: bare tower {tower:.2f} at its best batch size of {best_batch}")
    print(f"Mining {mining:.2f} ({mining / tower:.0%}), predict {predicting:.2f} ({predicting / tower:.0%})")


def scaling(work: Path) -> None:
    """The vision layers cost the same for every crop, so they are left out: they would hide any faster growth."""
    model = without_vision_layers(clip_model(1))
    miner, mining, runs = CropMiner(model, model.class_names, crops=8, keep=2), [], []
    for count in (4, 50, 500):  # the first warms up
        photos = load_images(write_photos(work / f"mine-{count}", model.class_names, count, seed=count))
        mining.append((seconds(lambda: miner.transform(photos)), peak_gb()))  # noqa: B023
    (small, small_peak), (large, large_peak) = mining[1:]
    print(f"Mining 50 and 500 photos: {small:.1f} s and {large:.1f} s, {large / small:.1f} times")
    print(f"Peak after each: {small_peak:.2f} GB and {large_peak:.2f} GB")
    for classes in (100, 1000):
        photos = write_photos(work / f"run-{classes}", class_names(classes), 1, seed=classes)
        runs.append(seconds(trainer_for(without_vision_layers(clip_model(classes, "default")), photos, shots=1).train))
    print(
        f"Default recipe on CLIP, 1 shot, K=100 and 1,000: "
        f"{runs[0]:.0f} s and {runs[1]:.0f} s, {runs[1] / runs[0]:.1f} times"
    )


PARTS = {part.__name__: part for part in (recipe, clip_memory, siglip_memory, throughput, scaling)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    options = parser.parse_args()
    for name in options.parts:
        with TemporaryDirectory() as folder:
            os.environ["HF_OOD_PROMPT_CACHE"] = folder
            child = multiprocessing.get_context("spawn").Process(target=PARTS[name], args=(Path(folder),))
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"{name} failed")
