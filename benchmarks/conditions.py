"""Prints what keeping known photos under other conditions gains and costs, and two plain classifiers beside it.

A set that also has `shifted/` and `shifted_near/` is measured on those too."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from tasks import Table, Task, parser
from torch import Tensor

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, load_images
from hf_ood_prompt.backbones.loading import open_backbone
from hf_ood_prompt.data.labels import label_ids
from hf_ood_prompt.detection.head import DEFAULT
from hf_ood_prompt.detection.policy import threshold_for
from hf_ood_prompt.fewshot.head import FewShotHead
from hf_ood_prompt.fewshot.samples import threshold_samples
from hf_ood_prompt.fewshot.validation import Validation
from hf_ood_prompt.images.sources import image_sources
from hf_ood_prompt.metrics import auroc

SHOTS = {"4 shots": 4, "All photos": None}
ANSWERS_A_CLASS = 2
Variants = dict[str, tuple[FewShotHead, float]]


def quickly_trained(backbone: Any, photos: Any, shots: int | None, seed: int, folder: Path) -> IDLikeCLIP:
    config = IDLikeConfig(class_names=photos.features["label"].names, init_seed=seed)
    model = IDLikeCLIP.from_backbone(backbone, config)
    args = IDLikeTrainingArguments(folder, shots=shots, seed=seed, crops=0, save_strategy="no")
    with redirect_stdout(sys.stderr):
        IDLikeTrainer(model, args, train_dataset=photos).train()
    return model


def variants_of(model: IDLikeCLIP) -> Variants:
    """Each head with its threshold."""

    def without_gap(head: FewShotHead) -> tuple[FewShotHead, float]:
        validation = Validation.of(head, model.examples, head.policy.tpr, default_only=True)
        sample = threshold_samples(head, model.examples, validation, None)[DEFAULT]
        return head, threshold_for(DEFAULT, head.policy, replace(sample, look_alikes=[])).value

    plain = replace(model.head, fusion=replace(model.head.fusion, conditions=None))
    return {
        "neither": without_gap(plain),
        "relief alone": without_gap(model.head),
        "default": (model.head, model.threshold),
    }


def accepted(head: FewShotHead, threshold: float, *sets: Tensor) -> list[float]:
    return [(head.score(features) >= threshold).double().mean().item() for features in sets]


def classifiers(task: Task, model: IDLikeCLIP, shots: int | None) -> dict[str, tuple[float, float]]:
    """Near AUROC and accuracy. The plain ones need no threshold, so with all photos they also learn the held-out."""
    head, examples = model.head, model.examples
    photos = examples.shots if shots else [*examples.shots, *examples.calibration]
    train = examples.embeddings_of(photos).numpy()
    labels = examples.labels_of(photos).numpy()
    test, near = (head.embeddings(features).numpy() for features in (task.test, task.near))
    regression = LogisticRegression(C=100, max_iter=1000).fit(train, labels)
    neighbour = KNeighborsClassifier(1).fit(train, labels)
    confidences = [regression.predict_proba(each).max(1) for each in (test, near)]
    closeness = [-neighbour.kneighbors(each)[0][:, 0] for each in (test, near)]
    own = head.predict(task.test)
    return {
        "default": (auroc(own.scores, head.score(task.near)), (own.labels == task.labels).double().mean().item()),
        "logistic regression": (auroc(*confidences), regression.score(test, task.labels.numpy())),
        "nearest neighbour": (auroc(*closeness), neighbour.score(test, task.labels.numpy())),
    }


def under_other_conditions(folder: Path, model: IDLikeCLIP, variants: Variants, seed: int) -> dict[str, list[float]]:
    """`review` sees a random half of the photos, and every row is measured on the other half. It changes the model."""
    rng = np.random.default_rng(seed)
    known = load_images(folder / "shifted")
    names = [model.class_names[label] for label in label_ids(known, model.class_names)]
    near = image_sources(folder / "shifted_near")
    pool, answers, measured = [], [], []
    for photos, truth in ((image_sources(known), names), (near, [None] * len(near))):
        seen, unseen = np.array_split(rng.permutation(len(photos)), 2)
        pool += [photos[row] for row in seen.tolist()]
        answers += [truth[row] for row in seen]
        measured.append(model.embed([photos[row] for row in unseen.tolist()]))

    def measure(head: FewShotHead, threshold: float) -> list[float]:
        return [auroc(*map(head.score, measured)), *accepted(head, threshold, *measured)]

    rows = {title: measure(*variant) for title, variant in variants.items()}
    add: dict[str | None, list] = {None: []}
    for question in model.review(pool, count=ANSWERS_A_CLASS * len(model.class_names)):
        add.setdefault(answers[question.index], []).append(pool[question.index])
    unknown = add.pop(None)
    model.update(add=add or None, unknown=unknown or None)
    return rows | {"default, after the answers": measure(model.head, model.threshold)}


def main() -> None:
    options = parser(__doc__).parse_args()
    backbone = open_backbone(IDLikeConfig(class_names=["any"]).method.backbone).model
    usual, shifted, plain = Table(), Table(), Table()
    for name in options.sets:
        folder = options.data / name
        photos = load_images(folder / "train")
        task = None
        for title, shots in SHOTS.items():
            # With all photos there is no draw of shots, so only the halves of the shifted photos call for more seeds.
            is_shifted = (folder / "shifted").is_dir()
            for seed in range(options.seeds if shots or is_shifted else 1):
                model = quickly_trained(backbone, photos, shots, seed, options.work / "conditions")
                task = task or Task(options.data, name, model)
                variants = variants_of(model)
                for variant, (head, threshold) in variants.items():
                    ranking = auroc(head.score(task.test), head.score(task.near))
                    shares = accepted(head, threshold, task.test, task.near, task.far)
                    usual.add(f"{title}, {variant}", name, ranking, *shares)
                for classifier, figures in classifiers(task, model, shots).items():
                    plain.add(f"{title}, {classifier}", name, *figures)
                if is_shifted:
                    for variant, figures in under_other_conditions(folder, model, variants, seed).items():
                        shifted.add(f"{title}, {variant}", name, *figures)
                backbone = model.unload()
                print(f"Measured {name}: {title}, seed {seed}", file=sys.stderr)
    usual.show("Near AUROC / known kept / look-alikes accepted / far accepted")
    if shifted.rows:
        shifted.show("Under other conditions: AUROC / known kept / look-alikes accepted")
    plain.show("Near AUROC / accuracy")


if __name__ == "__main__":
    main()
