"""Prints the default detector's tables: its results, its ablation, and how steady it is."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tasks import Table, Task, parser, trained
from torch import Tensor

from hf_ood_prompt import IDLikeCLIP, load_images
from hf_ood_prompt.data.sampling import split_shots
from hf_ood_prompt.detection.thresholds import photos_needed
from hf_ood_prompt.fewshot.examples import Examples, Photo, WordSearch
from hf_ood_prompt.fewshot.fit import fit_head, fit_terms
from hf_ood_prompt.fewshot.head import FewShotHead
from hf_ood_prompt.fewshot.weights import LEARNED, TERMS
from hf_ood_prompt.fewshot.words import with_searches
from hf_ood_prompt.metrics import auroc

ABLATIONS = {
    "without the centre": ["centre"],
    "without the focus": ["focus"],
    "without both, on the whole photo alone": ["centre", "focus"],
    "without the OOD prompts and their words": ["ood_prompts", "words"],
    "without the words": ["words"],
    "without learned prompts (`--crops 0`)": LEARNED,
    "without the middle layer": ["middle_layer"],
    "without the last layer": ["last_layer"],
    "without names, prompts and words": ["names"],
}
PLAIN, UNLEARNED = ["last_layer"], [name for name in TERMS if name not in LEARNED]
DRAWS = 20
# The most that --off-centre moves a photo along each axis, as a share of its side.
SHIFT = 0.25


def near_auroc(task: Task, head: FewShotHead) -> float:
    return auroc(head.score(task.test), head.score(task.near))


def measure(task: Task, head: FewShotHead) -> tuple[float, float]:
    return near_auroc(task, head), share(head.predict(task.test).labels == task.labels)


def share(flags: Tensor) -> float:
    return flags.double().mean().item()


def redrawn(task: Task, model: IDLikeCLIP, shots: int | None, seed: int) -> Examples:
    """Other shots, without words and without the prompts that were learned on the first ones."""
    needed = photos_needed(model.head.policy.tpr)
    rows = split_shots(task.train_labels.numpy(), model.class_names, shots, seed, fewest_held_out=needed).shots
    photos = (Photo(task.train[row], model.class_names[task.train_labels[row]], guides_words=True) for row in rows)
    examples = model.examples
    no_words = examples.candidates.at([])
    return examples.with_photos(photos, terms=UNLEARNED, candidates=no_words, negatives=no_words)


def cut_to(examples: Examples, classes: Tensor) -> FewShotHead:
    examples = examples.without_classes([name for k, name in enumerate(examples.classes) if k not in classes])
    return fit_terms(examples.with_photos(examples.shots))


def lead_over_plain(task: Task, examples: Examples, classes: Tensor) -> float:
    known = task.test[torch.isin(task.labels, classes)]
    head = cut_to(examples, classes)
    ours, plain = (auroc(each.score(known), each.score(task.near)) for each in (head, head.changed(terms=PLAIN)))
    return ours - plain


def variants(task: Task, model: IDLikeCLIP, seed: int) -> Iterator[tuple[str, FewShotHead]]:
    head = model.head
    yield "**Default**", head
    for title, dropped in ABLATIONS.items():
        yield title, head.changed(terms=[name for name in TERMS if name not in dropped])
    yield "without the relief for other conditions", replace(head, fusion=replace(head.fusion, conditions=None))
    if "encoder" in head.parts:
        yield "without the second encoder", head.changed(terms=[name for name in TERMS if name != "encoder"])
    yield "Plain whitened prototypes", head.changed(terms=PLAIN)
    codes = model._adapter.embed_names([f"sku {417 + 13 * index:04d}" for index in range(len(head.zero_shot))])[1]
    coded = model.examples.changed(names=codes, candidates=model.examples.candidates.at([]), terms=UNLEARNED)
    yield "Codes for names, `--crops 0`", fit_terms(coded)
    for shots in (1, 2, 8, None):
        fewer = redrawn(task, model, shots, seed)
        fewer = with_searches(
            fewer, [WordSearch(fewer.classes, None)], model._adapter.config.class_texts, model.backbone
        )
        title = f"`--shots {shots} --crops 0`" if shots else "All photos, `--crops 0`"
        yield title, fit_terms(fewer)
    model.update(negatives=task.photos["near"].features["label"].names)
    yield "The near classes' names as negatives", model.head


def off_centre(data: Path, sets: list[str], target: Path) -> Path:
    """A copy of the sets in which each photo has moved by its own random amount. Its mean colour fills the gap."""
    shutil.copytree(data / "far", target / "far", dirs_exist_ok=True)
    for name in sets:
        rng = np.random.default_rng(0)
        for file in sorted((data / name).glob("*/*/*.*")):
            image, copy = Image.open(file).convert("RGB"), target / file.relative_to(data).with_suffix(".png")
            move = (rng.uniform(-SHIFT, SHIFT, 2) * image.size).round().tolist()
            copy.parent.mkdir(parents=True, exist_ok=True)
            image.rotate(0, translate=move, fillcolor=image.resize((1, 1), Image.BOX).getpixel((0, 0))).save(copy)
    return target


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--encoder", help="A second image encoder. Give it a work folder of its own.")
    arguments.add_argument("--off-centre", action="store_true", help="Move each photo's object out of its middle.")
    options = arguments.parse_args()
    if options.off_centre:
        options.work /= "off-centre"
        options.data = off_centre(options.data, options.sets, options.work / "data")
    results, decisions, leads = Table(), Table(), {"all classes": [], "three classes": []}
    for name in options.sets:
        photos, task = load_images(options.data / name / "train"), None
        for seed in range(options.seeds):
            model = trained(photos, options.work / f"{name}-{seed}", seed, options.encoder)
            task, head = task or Task(options.data, name, model), model.head
            alone = fit_head(model.examples.with_photos(model.examples.shots)).head
            rules = {
                "": model.threshold,
                ", threshold from the shots alone": alone.threshold_value("default"),
            }
            for rule, threshold in rules.items():
                decisions.add(f"Known photos kept{rule}", name, share(head.score(task.test) >= threshold))
                decisions.add(f"Look-alikes accepted{rule}", name, share(head.score(task.near) >= threshold))
            decisions.add("Far images accepted", name, share(head.score(task.far) >= model.threshold))
            decisions.add("Far AUROC", name, auroc(head.score(task.test), head.score(task.far)))
            for title, variant in variants(task, model, seed):
                results.add(title, name, *measure(task, variant))
        classes = len(model.class_names)
        for draw in range(DRAWS):
            examples = redrawn(task, model, 4, draw)
            three = np.random.default_rng(draw).choice(classes, 3, replace=False)
            leads["all classes"].append(lead_over_plain(task, examples, torch.arange(classes)))
            leads["three classes"].append(lead_over_plain(task, examples, torch.tensor(sorted(three))))
    results.show("Near AUROC / accuracy")
    decisions.show("The default")
    for title, each in leads.items():
        bad = sum(lead < -0.05 for lead in each)
        print(f"{title}: {bad} of {len(each)} draws over 5 points under plain prototypes; worst {100 * min(each):+.1f}")


if __name__ == "__main__":
    main()
