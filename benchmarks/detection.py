"""Prints the default detector's tables: its results, its ablation, and how steady it is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from tasks import Table, Task, parser, trained
from torch import Tensor

from hf_ood_prompt import IDLikeCLIP, load_images
from hf_ood_prompt.data.sampling import split_shots
from hf_ood_prompt.idlike.calibration import fit_thresholds
from hf_ood_prompt.idlike.evidence.fitting import LEARNED, TERMS
from hf_ood_prompt.idlike.head import IDLikeHead
from hf_ood_prompt.idlike.words import with_mined_words
from hf_ood_prompt.metrics import auroc

ABLATIONS = {
    "without the OOD prompts and their words": ["ood_prompts", "words"],
    "without the words": ["words"],
    "without learned prompts (`--crops 0`)": LEARNED,
    "without the middle layer": ["middle_layer"],
    "without the last layer": ["last_layer"],
    "without names, prompts and words": ["names"],
}
PLAIN, UNLEARNED = ["last_layer"], [name for name in TERMS if name not in LEARNED]
DRAWS = 20


def near_auroc(task: Task, head: IDLikeHead) -> float:
    return auroc(head.score(task.test), head.score(task.near))


def measure(task: Task, head: IDLikeHead) -> tuple[float, float]:
    return near_auroc(task, head), share(head.classify(task.test)[0] == task.labels)


def share(flags: Tensor) -> float:
    return flags.double().mean().item()


def redrawn(task: Task, model: IDLikeCLIP, shots: int, seed: int) -> IDLikeHead:
    """Other shots, without words and without the prompts that were learned on the first ones."""
    rows = split_shots(task.train_labels.numpy(), model.class_names, shots, seed).shots
    head = model.head.changed(shots=task.train[rows], shot_labels=task.train_labels[rows], terms=UNLEARNED)
    return head.changed(mined=head.mined[:0], held_out=head.held_out[:0], held_out_labels=head.held_out_labels[:0])


def cut_to(head: IDLikeHead, classes: Tensor) -> IDLikeHead:
    rows = torch.isin(head.shot_labels, classes)
    labels = torch.searchsorted(classes, head.shot_labels[rows])
    return head.changed(names=head.names[classes], shots=head.shots[rows], shot_labels=labels)


def lead_over_plain(task: Task, head: IDLikeHead, classes: Tensor) -> float:
    known, head = task.test[torch.isin(task.labels, classes)], cut_to(head, classes)
    ours, plain = (auroc(each.score(known), each.score(task.near)) for each in (head, head.changed(terms=PLAIN)))
    return ours - plain


def variants(task: Task, model: IDLikeCLIP, seed: int) -> Iterator[tuple[str, IDLikeHead]]:
    head, owner = model.head, model.head_owner
    yield "**Default**", head
    for title, dropped in ABLATIONS.items():
        yield title, head.changed(terms=[name for name in TERMS if name not in dropped])
    if "encoder" in head.parts:
        yield "without the second encoder", head.changed(terms=[name for name in TERMS if name != "encoder"])
    yield "Plain whitened prototypes", head.changed(terms=PLAIN)
    codes = owner.embed_names([f"sku {417 + 13 * index:04d}" for index in range(len(head.names))])[1]
    yield "Codes for names, `--crops 0`", head.changed(names=codes, mined=head.mined[:0], terms=UNLEARNED)
    for shots in (1, 2, 8):
        fewer = with_mined_words(redrawn(task, model, shots, seed), model.backbone, owner.config.class_texts, None)
        yield f"`--shots {shots} --crops 0`", fewer
    model.add_negatives(task.photos["near"].features["label"].names)
    yield "The near classes' names as negatives", model.head


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--encoder", help="A second image encoder. Give it a work folder of its own.")
    options = arguments.parse_args()
    results, decisions, leads = Table(), Table(), {"all classes": [], "three classes": []}
    for name in options.sets:
        photos, task = load_images(options.data / name / "train"), None
        for seed in range(options.seeds):
            model = trained(photos, options.work / f"{name}-{seed}", seed, options.encoder)
            task, head = task or Task(options.data, name, model), model.head
            alone = replace(head, held_out=head.held_out[:0])
            rules = {
                "": model.threshold,
                ", threshold from the shots alone": fit_thresholds(alone, 0.95)["default"].value,
            }
            for rule, threshold in rules.items():
                decisions.add(f"Known photos kept{rule}", name, share(head.score(task.test) >= threshold))
                decisions.add(f"Look-alikes accepted{rule}", name, share(head.score(task.near) >= threshold))
            decisions.add("Far images accepted", name, share(head.score(task.far) >= model.threshold))
            decisions.add("Far AUROC", name, auroc(head.score(task.test), head.score(task.far)))
            decisions.add("Near AUROC as `train` estimates it", name, head.training["quality"]["lookalike_auroc"])
            for title, variant in variants(task, model, seed):
                results.add(title, name, *measure(task, variant))
        classes = len(model.class_names)
        for draw in range(DRAWS):
            head, three = redrawn(task, model, 4, draw), np.random.default_rng(draw).choice(classes, 3, replace=False)
            head = head.changed(negatives=head.negatives[:0])
            leads["all classes"].append(lead_over_plain(task, head, torch.arange(classes)))
            leads["three classes"].append(lead_over_plain(task, head, torch.tensor(sorted(three))))
    results.show("Near AUROC / accuracy")
    decisions.show("The default")
    for title, each in leads.items():
        bad = sum(lead < -0.05 for lead in each)
        print(f"{title}: {bad} of {len(each)} draws over 5 points under plain prototypes; worst {100 * min(each):+.1f}")


if __name__ == "__main__":
    main()
