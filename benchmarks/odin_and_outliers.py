"""Prints what `--outliers` adds, and ODIN beside the softmax that it builds on."""

import sys
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

import numpy as np
from tasks import Table, Task, parser, trained

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, load_images
from hf_ood_prompt.metrics import auroc

OUTLIERS_A_CLASS, ODIN_PHOTOS = 4, 40


def with_outliers(task: Task, plain: IDLikeCLIP, seed: int) -> list[list[float]]:
    """Some photos of half the near classes are the outliers. Measured on their other photos, and on the other half."""
    rng, near = np.random.default_rng(seed), task.photos["near"]
    labels = np.array(near["label"])
    shown = rng.permutation(np.unique(labels))[: len(set(labels)) // 2]
    given = np.concatenate([rng.permutation(np.flatnonzero(labels == k))[:OUTLIERS_A_CLASS] for k in shown])
    model = IDLikeCLIP.from_backbone(None, IDLikeConfig(class_names=plain.class_names, init_seed=seed))
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        args = IDLikeTrainingArguments(folder, shots=4, seed=seed, economical=True, save_strategy="no")
        IDLikeTrainer(model, args, train_dataset=task.photos["train"], outlier_dataset=near.select(given)).train()
    parts = np.setdiff1d(np.flatnonzero(np.isin(labels, shown)), given), np.flatnonzero(~np.isin(labels, shown))
    return [[auroc(m.head.score(task.test), m.head.score(task.near[rows])) for rows in parts] for m in (plain, model)]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--odin", action="store_true", help="Add ODIN, which takes three passes a photo.")
    options = arguments.parse_args()
    outliers, odin = Table(), Table()
    for name in options.sets:
        for seed in reversed(range(options.seeds)):
            model = trained(load_images(options.data / name / "train"), options.work / f"{name}-{seed}", seed)
            task = Task(options.data, name, model)
            for title, figures in zip(("Default", "With `--outliers`"), with_outliers(task, model, seed), strict=True):
                outliers.add(title, name, *figures)
        if not options.odin:
            continue
        both = [task.photos[split].shuffle(seed=0) for split in ("test", "near")]
        known, near = (photos.take(min(ODIN_PHOTOS, len(photos))) for photos in both)
        scores = model.evaluate(known, {"near": near}, score=["default", "msp", "odin"]).summary()["ood"]["near"]
        for score in ("default", "msp", "odin"):
            odin.add(f"`{score}`", name, scores["scores"][score]["auroc"])
    outliers.show("AUROC on the classes shown / on the other near classes")
    if options.odin:
        odin.show(f"Near AUROC on {ODIN_PHOTOS} + {ODIN_PHOTOS} photos")
