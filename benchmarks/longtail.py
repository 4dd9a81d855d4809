"""Prints the long-tail detector's table.

    python benchmarks/longtail.py DATA

DATA holds `far/`, and `grocery-longtail/` with `train/`, `test/`, `outliers/` and `near/`.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hf_ood_prompt import LongTailConfig, LongTailDetector, LongTailTrainer, LongTailTrainingArguments, load_images
from hf_ood_prompt.backbones.loading import DEFAULT_BACKBONE, open_backbone

PLAIN, NO_MARGINS = {"outlier_class": False, "tau": 0}, {"alpha": 0, "beta": 0}
# Title: (config, arguments, whether outliers are given)
VARIANTS: dict[str, tuple[dict[str, Any], dict[str, Any], bool]] = {
    "**COCL, given outliers**": ({}, {}, True),
    "without the outlier class": ({"outlier_class": False}, {}, True),
    "without the tail loss": ({}, {"alpha": 0}, True),
    "without the head loss": ({}, {"beta": 0}, True),
    "without logit calibration": ({"tau": 0}, {}, True),
    "without the warm start": ({}, {"warm_start": False}, True),
    "outlier exposure": (PLAIN, {**NO_MARGINS, "outlier_exposure": 0.5}, True),
    "plain cross-entropy": (PLAIN, NO_MARGINS, False),
    "COCL, mined outliers": ({}, {}, False),
}
COLUMNS = [
    "Accuracy",
    "head",
    "middle",
    "tail",
    "Near AUROC",
    "Near FPR95",
    "Far AUROC",
    "Test rejected",
    "Tail rejected",
    "Near accepted",
]


def figures(results: dict[str, Any]) -> list[float]:
    near, far = (results["ood"][name]["scores"]["default"] for name in ("near", "far"))
    accuracies = [results["id"]["accuracy"], *(group["accuracy"] for group in results["groups"].values())]
    rejected = [1 - results["id"]["accepted"], results["groups"]["tail"]["rejected"]]
    return [*accuracies, near["auroc"], near["fpr_at_tpr"], far["auroc"], *rejected, near["ood_accepted"]]


def cell(column: str, seeds: np.ndarray) -> str:
    spread = f" ({seeds.min():.0f}-{seeds.max():.0f})" if column.endswith("rejected") else ""
    return f"{seeds.mean():.1f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    train, test, outliers, near = (
        load_images(options.data / "grocery-longtail" / name) for name in ("train", "test", "outliers", "near")
    )
    evaluation = {"eval_dataset": test, "eval_ood_datasets": {"near": near, "far": options.data / "far"}}
    backbone = open_backbone(DEFAULT_BACKBONE)
    print(f"| | {' | '.join(COLUMNS)} |\n|{'---|' * (1 + len(COLUMNS))}")
    for title, (settings, arguments, given) in VARIANTS.items():
        runs = []
        for seed in range(options.seeds):
            config = LongTailConfig(train.features["label"].names, init_seed=seed, **settings)
            model = LongTailDetector(backbone, config.on(backbone))
            with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
                args = LongTailTrainingArguments(folder, seed=seed, save_strategy="no", disable_tqdm=True, **arguments)
                LongTailTrainer(
                    model, args, train_dataset=train, outlier_dataset=outliers if given else None, **evaluation
                ).train()
            assert model.head.results
            runs.append(figures(model.head.results))
        print(f"| {title} | {' | '.join(map(cell, COLUMNS, 100 * np.transpose(runs)))} |", flush=True)
    assert model.head.results
    print()
    for title, score in (("MCM", "mcm"), ("max logit", "zero_shot_max_logit")):
        aurocs = {name: 100 * each["scores"][score]["auroc"] for name, each in model.head.results["ood"].items()}
        print(f"Zero-shot {title}: near AUROC {aurocs['near']:.1f}, far AUROC {aurocs['far']:.1f}")


if __name__ == "__main__":
    main()
