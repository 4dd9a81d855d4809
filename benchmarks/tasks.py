"""The real data sets, and models trained on them, for the benchmarks of detection."""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hf_ood_prompt import (
    IDLikeCLIP,
    IDLikeConfig,
    IDLikeTrainer,
    IDLikeTrainingArguments,
    OODPromptWarning,
    load_images,
    load_model,
)
from hf_ood_prompt.data.labels import label_ids

SETS = ["pets", "grocery", "leaves", "signs", "textures", "blood", "pcb", "seedlings", "hands", "office"]
USAGE = """

DATA holds `far/`, and a folder for each data set with `train/`, `test/` and `near/`. Trained models are kept in the
work folder, so that an interrupted run carries on; empty it after a change to training."""


def parser(description: str) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore", OODPromptWarning)
    made = argparse.ArgumentParser(description=description + USAGE)
    made.add_argument("data", type=Path)
    made.add_argument("--work", type=Path, default=Path("out/models"))
    made.add_argument("--sets", nargs="+", default=SETS)
    made.add_argument("--seeds", type=int, default=3)
    return made


def trained(photos: Any, folder: Path, seed: int, encoder: str | None = None, **arguments: Any) -> IDLikeCLIP:
    """The default recipe with 4 shots."""
    if not (folder / "detector.safetensors").exists():
        config = IDLikeConfig(class_names=photos.features["label"].names, init_seed=seed, encoder=encoder)
        model = IDLikeCLIP.from_backbone(None, config)
        args = IDLikeTrainingArguments(folder, shots=4, seed=seed, economical=True, save_strategy="no", **arguments)
        with redirect_stdout(sys.stderr):
            IDLikeTrainer(model, args, train_dataset=photos).train()
        model.save_pretrained(folder)
    return load_model(folder)


class Task:
    """One data set's photos, and their features for any model on the same backbone as `model`."""

    def __init__(self, data: Path, name: str, model: IDLikeCLIP) -> None:
        self.photos = {split: load_images(data / name / split) for split in ("train", "test", "near")}
        self.train, self.test, self.near = map(model.embed, self.photos.values())
        self.far = model.embed(data / "far")
        self.train_labels, self.labels = (
            torch.from_numpy(label_ids(self.photos[split], model.class_names)) for split in ("train", "test")
        )


class Table:
    """Figures from 0 to 1 by row, data set and run. It prints their means over the runs, in percent."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, list[Sequence[float]]]] = defaultdict(lambda: defaultdict(list))

    def add(self, row: str, data_set: str, *figures: float) -> None:
        self.rows[row][data_set].append(figures)

    def show(self, title: str) -> None:
        sets = list(next(iter(self.rows.values())))
        print(f"| {title} | {' | '.join(sets)} | mean |\n|{'---|' * (len(sets) + 2)}")
        for row, by_set in self.rows.items():
            means = [np.nanmean(by_set[name], axis=0) for name in sets]
            cells = (" / ".join(f"{100 * mean:.1f}" for mean in each) for each in [*means, np.nanmean(means, axis=0)])
            print(f"| {row} | {' | '.join(cells)} |")
        print(flush=True)
