"""Prints how many bad training photos `suspects` finds, how many good ones it names, and what mending them gains."""

import sys
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
from tasks import Table, Task, parser

from hf_ood_prompt import IDLikeCLIP, fit
from hf_ood_prompt.fewshot.examples import Photo
from hf_ood_prompt.fewshot.fit import fit_head
from hf_ood_prompt.images.decoding import content_digest
from hf_ood_prompt.images.sources import image_sources
from hf_ood_prompt.metrics import auroc

WRONG_LABELS = 2


def trained(folder: Path) -> IDLikeCLIP:
    """On every photo. Without crops, since the search for suspects reads no learned prompts."""
    with redirect_stdout(sys.stderr):
        return fit(folder, crops=0, words=0)


def spoil(model: IDLikeCLIP, task: Task, seed: int) -> dict[str, str | None]:
    """Move photos to other classes, and add a look-alike to the class that it is closest to. Returns their truth."""
    rng = np.random.default_rng(seed)
    photos = list(model.examples.photos)
    truth: dict[str, str | None] = {}
    for row in rng.choice(len(photos), WRONG_LABELS, replace=False):
        photo = photos[row]
        other = rng.choice([name for name in model.class_names if name != photo.label])
        photos[row] = replace(photo, label=str(other))
        truth[photo.digest] = photo.label
    row = int(rng.integers(len(task.near)))
    digest = content_digest(image_sources(task.photos["near"])[row])
    closest = model.class_names[int(model.head.predict(task.near[row, None]).labels)]
    photos.append(Photo(task.near[row], closest, digest))
    truth[digest] = None
    model._adapter.take(fit_head(model.examples.with_photos(photos), model.head.policy))
    return truth


def measure(model: IDLikeCLIP, task: Task) -> list[float]:
    known = model.head.score(task.test)
    near = model.head.score(task.near)
    return [auroc(known, near), *((each >= model.threshold).double().mean().item() for each in (known, near))]


def count_and_mend(model: IDLikeCLIP, task: Task, truth: dict[str, str | None], counts: Counter) -> None:
    """Every suspect is answered with its true class."""
    answers = defaultdict(list)
    for suspect in model.suspects([*image_sources(task.photos["train"]), *image_sources(task.photos["near"])]):
        answer = truth.get(suspect.digest, suspect.label)
        answers[answer].append(suspect.image)
        kind = "good" if suspect.digest not in truth else "wrong label" if answer else "look-alike"
        counts[kind, "listed"] += 1
        counts[kind, "named"] += suspect.is_clear
    if answers:
        model.update(unknown=answers.pop(None, []), add=answers)


def main() -> None:
    options = parser(__doc__).parse_args()
    figures = Table()
    counts: dict[str, Counter] = defaultdict(Counter)
    for name in options.sets:
        model = trained(options.data / name / "train")
        clean = model._adapter.fitted("Spoiling")
        task = Task(options.data, name, model)
        figures.add("Clean", name, *measure(model, task))
        suspects = model.suspects()
        counts[name]["clean", "listed"] = len(suspects)
        counts[name]["clean", "named"] = sum(suspect.is_clear for suspect in suspects)
        for seed in range(options.seeds):
            truth = spoil(model, task, seed)
            figures.add("With three bad photos", name, *measure(model, task))
            count_and_mend(model, task, truth, counts[name])
            figures.add("After answering the sheet", name, *measure(model, task))
            model._adapter.take(clean)
    counts["all"] = sum(counts.values(), Counter())
    titles = {
        "wrong label": f"Wrong labels, of {WRONG_LABELS * options.seeds} a set",
        "look-alike": f"Look-alikes, of {options.seeds} a set",
        "good": f"Good photos beside them, in {options.seeds} runs",
        "clean": "Photos of the clean set",
    }
    print(f"| Named by `train` / listed | {' | '.join(counts)} |\n|{'---|' * (len(counts) + 1)}")
    for kind, title in titles.items():
        cells = (f"{each[kind, 'named']} / {each[kind, 'listed']}" for each in counts.values())
        print(f"| {title} | {' | '.join(cells)} |")
    print()
    figures.show("Near AUROC / known kept / look-alikes accepted")


if __name__ == "__main__":
    main()
