"""Prints the tables of docs/detector.md: the default recipe, its baselines and its ablation.

    python benchmarks/detection.py DATA [--work DIR]

DATA holds `far/`, and a folder for each data set with `train/`, `test/` and `near/`. Trained models are kept in the
work folder, so that an interrupted run carries on; empty it after a change to training.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import normalize

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, load_images
from hf_ood_prompt.data.embedding import ImageEmbedder
from hf_ood_prompt.data.labels import label_ids
from hf_ood_prompt.data.sources import image_sources
from hf_ood_prompt.idlike import fusion
from hf_ood_prompt.idlike import head as head_module
from hf_ood_prompt.idlike.calibration import fit_thresholds
from hf_ood_prompt.idlike.head import IDLikeHead
from hf_ood_prompt.metrics import auroc, fpr_at_tpr

ABLATIONS = {
    "without the learned prompts": patch.object(head_module, "PROMPT_WEIGHT", 0.0),
    "without the names": patch.object(fusion, "name_trust", lambda lead, _: torch.zeros_like(lead)),
    "without the shots": patch.multiple(fusion, WEIGHTS=(0.0,), NAMELESS_WEIGHT=0.0),
    "with a fixed weight of 0.5": patch.object(fusion, "WEIGHTS", (0.5,)),
    "trusting every name": patch.object(fusion, "name_trust", lambda lead, _: torch.ones_like(lead)),
    "without whitening": patch.object(fusion, "SHRINKAGE", 1e9),
    "without the contrast": patch.object(fusion, "CONTRAST", 0.0),
}
BASELINES = {"mcm": "zero-shot MCM", "zero_shot_max_logit": "zero-shot max logit", "prototype": "plain prototypes"}
OTHER_SCORES = ("idlike", "msp", "max_logit", "energy", "logit_gap", "knn")


@dataclass(frozen=True)
class Setting:
    title: str
    shots: int | None = 4
    codes: bool = False
    classes: int | None = None
    most_seeds: int | None = None


MAIN = Setting("4 shots")
SETTINGS = [
    MAIN,
    Setting("1 shot", shots=1),
    Setting("names as codes", codes=True),
    Setting("2 classes", classes=2),
    Setting("1 class", classes=1),
    Setting("no --shots, seed 0", shots=None, most_seeds=1),
]


class Run:
    """One trained model, with its embedded test sets."""

    def __init__(self, data: Path, name: str, setting: Setting, seed: int, work: Path, backbone: str | None) -> None:
        train, test, self.near_photos = (load_images(data / name / split) for split in ("train", "test", "near"))
        names = train.features["label"].names
        if setting.classes:
            names = sorted(np.random.default_rng(seed).choice(names, setting.classes, replace=False).tolist())
            train, test = (
                photos.select(np.flatnonzero(np.isin(photos.features["label"].int2str(list(photos["label"])), names)))
                for photos in (train, test)
            )
        folder = work / f"{name} {setting.title} {seed}"
        finished = (folder / "detector.safetensors").exists()
        codes = {name: f"sku {417 + 13 * index:04d}" for index, name in enumerate(names)} if setting.codes else {}
        config = IDLikeConfig(class_names=names, readable_names=codes, init_seed=seed)
        self.model = IDLikeCLIP.from_pretrained(folder) if finished else IDLikeCLIP.from_backbone(backbone, config)
        args = IDLikeTrainingArguments(folder, shots=setting.shots, seed=seed, save_strategy="no")
        self.trainer = IDLikeTrainer(self.model, args, train_dataset=train)
        if not finished:
            self.trainer.train()
            self.model.save_pretrained(folder)
        embedder = ImageEmbedder(self.model.backbone)
        self.test, self.near, self.far = (
            embedder.embed(image_sources(x)) for x in (test, self.near_photos, data / "far")
        )
        self.labels = torch.from_numpy(label_ids(test, names))

    def measure(self, head: IDLikeHead, score: str = "default") -> list[float]:
        class_scores = {
            "default": head.class_logits(self.test),
            "mcm": self.test @ head.zero_shot.T,
            "zero_shot_max_logit": self.test @ head.zero_shot.T,
            "prototype": self.test @ head.class_means.T,
            "knn": None,
        }.get(score, head.softmax_logits(self.test))
        accuracy = np.nan if class_scores is None else (class_scores.argmax(-1) == self.labels).double().mean().item()
        return [accuracy, *detection(*(head.score(rows, score) for rows in (self.test, self.near, self.far)))]

    def rows(self, setting: Setting) -> Iterator[tuple[str, list[float]]]:
        head = self.model.head
        yield "**default**", self.measure(head)
        yield from ((title, self.measure(head, score)) for score, title in BASELINES.items())
        if setting != MAIN:
            return
        yield (
            "logistic regression on four cosines",
            [np.nan, *detection(*leave_class_out(head, self.test, self.near, self.far))],
        )
        yield from ((f"`{score}`", self.measure(head, score)) for score in OTHER_SCORES)
        for title, change in ABLATIONS.items():
            with change:
                figures = self.measure(head.with_shots(head.shots, head.shot_labels))
            yield f"default {title}", figures
        self.model.add_negatives(self.near_photos.features["label"].names)
        yield "default with the near classes' names as negatives", self.measure(self.model.head)

    def threshold_rows(self, setting: Setting) -> Iterator[tuple[str, list[float]]]:
        head, data = self.model.head, self.trainer.data
        thresholds = {"": head.thresholds["default"]}
        if setting.classes is None and setting.shots:
            thresholds[", no other photos"] = fit_thresholds(head, data.held_out[:0], data.mined, 0.95)["default"]
        for title, threshold in thresholds.items():
            accepted = [
                (head.score(rows) >= threshold.value).double().mean().item()
                for rows in (self.test, self.near, self.far)
            ]
            yield f"{setting.title}{title} | {'conformal' if threshold.guaranteed else 'cross-validated'}", accepted


def detection(known: Tensor, near: Tensor, far: Tensor) -> list[float]:
    return [auroc(known, near), fpr_at_tpr(known, near), auroc(known, far)]


def leave_class_out(head: IDLikeHead, *sets: Tensor) -> list[Tensor]:
    """A rival design: a logistic regression that tells each shot from itself with its class removed."""

    def features(text: Tensor, photo: Tensor) -> Tensor:
        best = (text + 0.25 * photo).nan_to_num(-9).argmax(-1, keepdim=True)
        return torch.stack(
            [text.gather(1, best)[:, 0], photo.gather(1, best)[:, 0], text.nanmean(1), photo.nanmean(1)], 1
        )

    shots, own = head.shots, (torch.arange(len(head.shots)), head.shot_labels)
    text, photo = shots @ head.names.T, shots @ head.class_means.T
    others = fusion.class_sums(shots, head.shot_labels, len(head.names))[head.shot_labels] - shots
    photo[own] = (shots * normalize(others, dim=-1)).sum(-1)
    present = features(text, photo)
    text[own] = photo[own] = torch.nan
    fit = make_pipeline(StandardScaler(), LogisticRegression())
    fit.fit(torch.cat([present, features(text, photo)]), [1] * len(shots) + [0] * len(shots))
    return [torch.tensor(fit.decision_function(features(x @ head.names.T, x @ head.class_means.T))) for x in sets]


def print_table(first: list[str], columns: list[str], rows: dict[str, dict[str, list[list[float]]]]) -> None:
    sets = list(next(iter(rows.values())))
    header = [*first, *(f"{name}: {columns[0]} | {' | '.join(columns[1:])}" for name in sets)]
    print(f"| {' | '.join(header)} |\n|{'---|' * (len(first) + len(sets) * len(columns))}")
    for title, by_set in rows.items():
        means = np.concatenate([np.mean(runs, axis=0) for runs in by_set.values()])
        print(f"| {title} | {' | '.join('-' if np.isnan(mean) else f'{100 * mean:.1f}' for mean in means)} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("out/detection"))
    parser.add_argument("--sets", nargs="+", default=["pets", "grocery"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--backbone")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Only .* photos are left")
    rates: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for setting in SETTINGS:
        figures: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
        with redirect_stdout(sys.stderr):
            for name in options.sets:
                for seed in range(options.seeds)[: setting.most_seeds]:
                    run = Run(options.data, name, setting, seed, options.work, options.backbone)
                    for table, rows in ((rates, run.threshold_rows(setting)), (figures, run.rows(setting))):
                        for title, values in rows:
                            table[title][name].append(values)
                    print(name, setting.title, seed, np.round(figures["**default**"][name][-1], 3))
        print_table([setting.title], ["accuracy", "near AUROC", "near FPR95", "far AUROC"], figures)
    print_table(["Setting", "Threshold"], ["test accepted", "near", "far"], rates)


if __name__ == "__main__":
    main()
