"""Prints how many bad training photos `suspects` finds, how many good ones it names, and what mending them gains."""

import shutil
import sys
from collections import Counter, defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tasks import Table, Task, parser

from hf_ood_prompt import IDLikeCLIP, fit
from hf_ood_prompt.images.files import iter_image_paths
from hf_ood_prompt.metrics import auroc

WRONG_LABELS = 2


def trained(folder: Path) -> IDLikeCLIP:
    """On every photo. Without crops, since the search for suspects reads no learned prompts."""
    with redirect_stdout(sys.stderr):
        return fit(folder, crops=0, words=0)


def spoil(source: Path, copy: Path, clean: IDLikeCLIP, seed: int) -> dict[Path, str | None]:
    """Move photos to other classes, and add a look-alike to the class that it is closest to. Returns their truth."""
    rng = np.random.default_rng(seed)
    shutil.copytree(source / "train", copy, copy_function=shutil.copyfile)
    for folder in copy.iterdir():
        folder.chmod(0o755)
    photos = sorted(iter_image_paths([copy]))
    truth: dict[Path, str | None] = {}
    for row in rng.choice(len(photos), WRONG_LABELS, replace=False):
        photo = photos[row]
        other = rng.choice([name for name in clean.class_names if name != photo.parent.name])
        truth[photo.rename(copy / other / f"moved-{row}{photo.suffix}")] = photo.parent.name
    near = sorted(iter_image_paths([source / "near"]))
    look_alike = near[rng.integers(len(near))]
    closest = clean.class_names[int(clean.head.predict(clean.embed([look_alike])).labels)]
    truth[shutil.copyfile(look_alike, copy / closest / f"look-alike{look_alike.suffix}")] = None
    return truth


def measure(model: IDLikeCLIP, task: Task) -> list[float]:
    known = model.head.score(task.test)
    near = model.head.score(task.near)
    return [auroc(known, near), *((each >= model.threshold).double().mean().item() for each in (known, near))]


def count_and_mend(model: IDLikeCLIP, truth: dict[Path, str | None], counts: Counter) -> None:
    """Every suspect is answered with its true class."""
    answers = defaultdict(list)
    for suspect in model.suspects():
        path = Path(suspect)
        answer = truth.get(path, suspect.label)
        answers[answer].append(path)
        kind = "good" if path not in truth else "wrong label" if answer else "look-alike"
        counts[kind, "listed"] += 1
        counts[kind, "named"] += suspect.is_clear
    if answers:
        model.update(unknown=answers.pop(None, []), add=answers)


def main() -> None:
    options = parser(__doc__).parse_args()
    figures = Table()
    counts: dict[str, Counter] = defaultdict(Counter)
    for name in options.sets:
        clean = trained(options.data / name / "train")
        task = Task(options.data, name, clean)
        figures.add("Clean", name, *measure(clean, task))
        suspects = clean.suspects()
        counts[name]["clean", "listed"] = len(suspects)
        counts[name]["clean", "named"] = sum(suspect.is_clear for suspect in suspects)
        for seed in range(options.seeds):
            with TemporaryDirectory() as scratch:
                truth = spoil(options.data / name, Path(scratch, "train"), clean, seed)
                model = trained(Path(scratch, "train"))
                figures.add("With three bad photos", name, *measure(model, task))
                count_and_mend(model, truth, counts[name])
                figures.add("After answering the sheet", name, *measure(model, task))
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
