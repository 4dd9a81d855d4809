"""Prints the segmenter's tables.

    python benchmarks/segmentation.py DATA

DATA holds `streets/`, with `train/`, `test/` and `classes.txt`. For times without the cache, set HF_OOD_PROMPT_CACHE to
an empty folder.
"""

import argparse
import resource
import sys
import time
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, interpolate, normalize

from hf_ood_prompt import (
    FewShotSegmenter,
    SegmenterConfig,
    SegmenterTrainer,
    SegmenterTrainingArguments,
    load_masked_images,
)
from hf_ood_prompt.metrics import segmentation_metrics
from hf_ood_prompt.segmentation.photos import MaskedPhotos
from hf_ood_prompt.segmentation.shots import choose_support

NOVEL, SHOTS = ["sign", "car", "pedestrian"], (1, 5)
OURS = "**Default**"
VARIANTS: dict[str, dict[str, Any]] = {
    OURS: {},
    "without novel-to-base attention": {"novel_to_base": False},
    "The paper's adaptation": {"recipe": "paper"},
    "the same, without novel-to-base attention": {"recipe": "paper", "novel_to_base": False},
}


class LinearAndPrototypes:
    """A linear head on the backbone's last map. What it calls background goes to the nearest novel class mean."""

    def __init__(self, model: FewShotSegmenter, train: MaskedPhotos, test: MaskedPhotos, epochs: int = 10) -> None:
        self.config, self.train, self.test = model.config, train, test
        self.train_maps, self.test_maps = (
            [features.maps[-1].float().cpu() for features in model._reader().read(photos.images)]
            for photos in (train, test)
        )
        torch.manual_seed(0)
        self.head = torch.nn.Conv2d(self.train_maps[0].shape[1], len(self.config.output_ids), 1)
        optimizer = torch.optim.AdamW(self.head.parameters(), 3e-3)
        targets = [torch.from_numpy(self.config.target_table[train.mask(row)]) for row in range(len(train))]
        for _ in range(epochs):
            for rows in torch.randperm(len(train)).split(4):
                logits = self.head(torch.cat([self.train_maps[row] for row in rows]))
                wanted = torch.stack([targets[row] for row in rows])
                cross_entropy(enlarged(logits, wanted.shape[1:]), wanted, ignore_index=-1).backward()
                optimizer.step()
                optimizer.zero_grad()

    @torch.no_grad()
    def figures(self, shots: int, seed: int) -> dict[str, Any]:
        novel, base = self.config.ids(self.config.novel), self.config.ids(self.config.base)
        sums = 0
        for row in choose_support(self.train, dict(zip(self.config.novel, novel, strict=True)), shots, seed):
            masks = torch.from_numpy(self.train.mask(row)) == torch.tensor(novel)[:, None, None]
            sums = sums + torch.einsum("khw,chw->kc", masks.float(), enlarged(self.train_maps[row], masks.shape[1:])[0])
        references, predictions = [self.test.mask(row) for row in range(len(self.test))], []
        for maps, reference in zip(self.test_maps, references, strict=True):
            cosines = torch.einsum("kc,nchw->nkhw", normalize(sums), normalize(maps))
            best, nearest = (enlarged(each, reference.shape)[0].argmax(0) for each in (self.head(maps), cosines))
            predictions.append(torch.tensor(base + novel)[best + nearest * (best == len(base))].numpy())
        return segmentation_metrics(predictions, references, len(self.config.class_names), novel)


def enlarged(maps: Tensor, shape: Any) -> Tensor:
    return interpolate(maps, tuple(shape), mode="bilinear")


def print_table(rows: dict[str, dict[int, list[dict[str, Any]]]]) -> None:
    print(f"\n| | {' | '.join(f'{shots}-shot base | novel | mean' for shots in SHOTS)} |\n|{'---|' * 7}")
    for title, by_shots in rows.items():
        cells = []
        for runs in by_shots.values():
            base, novel, mean = (
                100 * np.array([run[f"{key}_iou"] for run in runs]) for key in ("base", "novel", "mean")
            )
            cells += [f"{base.mean():.1f}", f"{novel.mean():.1f} ± {novel.std():.1f}", f"{mean.mean():.1f}"]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--every", type=int, default=6, help="Transduction runs on every so many test photos.")
    options = parser.parse_args()
    streets, start = options.data / "streets", time.perf_counter()
    train, test = load_masked_images(streets / "train"), load_masked_images(streets / "test")
    base = FewShotSegmenter.from_backbone(None, SegmenterConfig(streets / "classes.txt", NOVEL))
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        SegmenterTrainer(base, SegmenterTrainingArguments(folder, save_strategy="no"), train_dataset=train).train()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Base training: {time.perf_counter() - start:.0f} s, peak {peak:.1f} GB")
    print(f"Base mIoU before adaptation: {100 * base.evaluate(test).summary()['base_iou']:.1f}", flush=True)

    baseline = LinearAndPrototypes(base, *(MaskedPhotos.of(data, base.config.legend) for data in (train, test)))
    subset = test.select(range(0, len(test), options.every))
    whole, part = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
    seconds = defaultdict(list)
    for shots in SHOTS:
        for seed in range(options.draws):
            for title, settings in VARIANTS.items():
                start = time.perf_counter()
                model = base.adapt(train, shots=shots, seed=seed, **settings)
                seconds[f"Adaptation, {shots}-shot"].append(time.perf_counter() - start)
                whole[title][shots].append(model.evaluate(test).summary())
                if "novel_to_base" not in settings:
                    part[title][shots].append(model.evaluate(subset).summary())
                    start = time.perf_counter()
                    part[f"{title}, with transduction"][shots].append(
                        model.evaluate(subset, transductive=True).summary()
                    )
                    seconds[f"Transduction a photo, {shots}-shot"].append((time.perf_counter() - start) / len(subset))
            whole["Linear head and prototypes"][shots].append(baseline.figures(shots, seed))
    print_table(whole)
    print(f"\nOn {len(subset)} of the test photos:")
    print_table(part)
    for what, times in seconds.items():
        print(f"{what}: {np.mean(times):.1f} s")


if __name__ == "__main__":
    main()
