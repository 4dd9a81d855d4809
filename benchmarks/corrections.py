"""Prints what a model gains from its owner's answers and new classes, and plots the curve of answers."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from tasks import Table, Task, parser, trained

from hf_ood_prompt import IDLikeCLIP, load_images
from hf_ood_prompt.fewshot.examples import Photo
from hf_ood_prompt.fewshot.fit import fit_terms
from hf_ood_prompt.images.sources import image_sources
from hf_ood_prompt.metrics import auroc

COUNTS = (5, 10, 20, 40, 80)


class Pool:
    """A random half of the test and near photos is the unlabelled pool, and the other half is measured."""

    def __init__(self, task: Task, class_names: list[str], seed: int) -> None:
        rng = np.random.default_rng(seed)
        known, near = (np.array_split(rng.permutation(len(rows)), 2) for rows in (task.test, task.near))
        test_photos, near_photos = (image_sources(task.photos[split]) for split in ("test", "near"))
        self.photos = [*(test_photos[row] for row in known[0]), *(near_photos[row] for row in near[0])]
        self.answers = [class_names[label] for label in task.labels[known[0]]] + [None] * len(near[0])
        self.known, self.near = task.test[known[1]], task.near[near[1]]
        self.features = torch.cat([task.test[known[0]], task.near[near[0]]])

    def measure(self, model: IDLikeCLIP) -> list[float]:
        """Near AUROC, known photos kept, look-alikes accepted."""
        known, near = model.head.score(self.known), model.head.score(self.near)
        return [auroc(known, near), *((each >= model.threshold).double().mean().item() for each in (known, near))]

    def answer(self, model: IDLikeCLIP, rows: list[int]) -> int:
        """Returns how many are then not decided as answered."""
        add: dict[str | None, list] = {None: []}
        for row in rows:
            add.setdefault(self.answers[row], []).append(self.photos[row])
        model.update(unknown=add.pop(None), add=add)
        decided = [None if p.is_ood else p.label for p in model.predict_embeddings(self.features[rows])]
        return sum(decision != self.answers[row] for decision, row in zip(decided, rows, strict=True))


def learn_from_answers(task: Task, model: IDLikeCLIP, name: str, seed: int, table: Table, counts: Counter) -> None:
    pool = Pool(task, model.class_names, seed)
    start = model._adapter.fitted("Answering")
    table.add("No answers", name, *pool.measure(model))
    for group in model.review(pool.photos).groups:
        folders = Counter(Path(each).parent.name for each in group)
        counts.update(groups=1, grouped=len(group), pure=max(folders.values()))
    for count in COUNTS:
        chosen = [question.index for question in model.review(pool.photos, count=count)]
        drawn = np.random.default_rng(seed).permutation(len(pool.photos))[:count].tolist()
        for how, rows in (("from `review`", chosen), ("at random", drawn)):
            counts.update(answers=len(rows), wrong=pool.answer(model, rows))
            table.add(f"{count} {how}", name, *pool.measure(model))
            model._adapter.take(start)


def add_two_classes(task: Task, whole: IDLikeCLIP, folder: Path, seed: int) -> list[list[float]]:
    """Figures for training on all classes and for adding two later, from the same shots."""
    photos, names = task.photos["train"], whole.class_names
    late = np.random.default_rng(seed).choice(names, 2, replace=False).tolist()
    labels = [names[label] for label in task.train_labels]
    first = photos.select([row for row, label in enumerate(labels) if label not in late])
    first = first.remove_columns("label").add_column("label", [label for label in labels if label not in late])
    model, sources = trained(load_images(first), folder, seed), image_sources(photos)
    shots = np.flatnonzero(whole._memory.seen(sources, task.train).trained_on).tolist()
    for name in late:
        model.update(add={name: [sources[row] for row in shots if labels[row] == name]})

    def measure(each: IDLikeCLIP) -> list[float]:
        right = [p.label == names[k] for p, k in zip(each.predict_embeddings(task.test), task.labels, strict=True)]
        return [auroc(each.head.score(task.test), each.head.score(task.near)), float(np.mean(right))]

    return [measure(whole), measure(model)]


def with_a_class_of_one_photo(task: Task, model: IDLikeCLIP, seed: int) -> list[float]:
    """Each class in turn has 1 shot and the others 12: what the worst-hit other class loses, and its own accuracy."""
    names, rng = model.class_names, np.random.default_rng(seed)
    order = [rng.permutation(np.flatnonzero(task.train_labels == k))[:12] for k in range(len(names))]

    def accuracies(small: int | None) -> np.ndarray:
        rows = [(row, names[k]) for k, own in enumerate(order) for row in own[: 1 if k == small else None]]
        head = fit_terms(model.examples.with_photos(Photo(task.train[row], name) for row, name in rows))
        return np.bincount(task.labels, head.predict(task.test).labels == task.labels) / np.bincount(task.labels)

    even, uneven = accuracies(None), [accuracies(k) for k in range(len(names))]
    return np.mean([(np.delete(even - each, k).max(), each[k]) for k, each in enumerate(uneven)], axis=0).tolist()


def plot(table: Table, file: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for how in ("from `review`", "at random"):
        rows = [table.rows[row] for row in ("No answers", *(f"{count} {how}" for count in COUNTS))]
        means = [100 * np.mean([run[0] for runs in row.values() for run in runs]) for row in rows]
        axes.plot([0, *COUNTS], means, marker="o", label=how.replace("`", ""))
    axes.set(xlabel="Answers", ylabel="Mean near AUROC, %")
    axes.legend(frameon=False)
    axes.grid(alpha=0.3)
    figure.savefig(file, metadata={"Date": None})


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--plot", type=Path, default=Path("answers.svg"))
    options = arguments.parse_args()
    answers, classes, uneven, counts = Table(), Table(), Table(), Counter()
    for name in options.sets:
        photos, task = load_images(options.data / name / "train"), None
        for seed in range(options.seeds):
            model = trained(photos, options.work / f"{name}-{seed}", seed)
            task = task or Task(options.data, name, model)
            learn_from_answers(task, model, name, seed, answers, counts)
            uneven.add("1 shot beside 12", name, *with_a_class_of_one_photo(task, model, seed))
            if seed:
                continue  # The rest needs a training of its own.
            figures = add_two_classes(task, model, options.work / f"{name}-{seed}-less-two", seed)
            for title, each in zip(("Trained on all classes", "Two classes added later"), figures, strict=True):
                classes.add(title, name, *each)
    answers.show("Near AUROC / known kept / look-alikes accepted")
    classes.show("Near AUROC / accuracy")
    uneven.show("Points that the worst-hit other class loses / accuracy of the small class")
    plot(answers, options.plot)
    print(f"Answers that were then decided otherwise: {counts['wrong']} of {counts['answers']}")
    print(f"{counts['groups']} groups of {counts['grouped']} photos, of which {counts['pure']} are of their main class")


if __name__ == "__main__":
    main()
