"""Prints the table of the selective method.

    python benchmarks/selective.py DATA

DATA holds `birds/`, with `seen/`, `unseen/` and `attributes.csv`.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from hf_ood_prompt import SelectiveZeroShot, load_images
from hf_ood_prompt.embedding.embedder import ImageEmbedder
from hf_ood_prompt.images.sources import image_sources
from hf_ood_prompt.metrics import aurcc
from hf_ood_prompt.selective.attributes import read_attributes

TITLES = {
    "mix": "**Default: names and attributes**",
    "attributes": "Attributes alone (`--recipe paper`)",
    "defined": "Defined confidence alone (lambda = 0)",
    "residual": "Residual confidence alone (lambda = 1)",
    "zero_shot": "The backbone's zero-shot, from the names",
}


def ridge_regression(model: SelectiveZeroShot, birds: Path) -> tuple[float, float]:
    """From features to attributes, both centred and scaled as the model's are; the confidence is the best cosine."""
    table, embedder = read_attributes(birds / "attributes.csv"), ImageEmbedder(model.backbone)
    seen, unseen = load_images(birds / "seen"), load_images(birds / "unseen")
    train, test = (
        embedder.embed(image_sources(photos))[:, : model.backbone.embedding_size].numpy() for photos in (seen, unseen)
    )
    known, candidates = (table.values[table.rows_of(photos.features["label"].names)] for photos in (seen, unseen))
    fit = Ridge(alpha=1, fit_intercept=False)
    fit.fit(normalize(train - train.mean(0)), normalize(known - known.mean(0))[list(seen["label"])])
    cosines = normalize(fit.predict(normalize(test - train.mean(0)))) @ normalize(candidates - known.mean(0)).T
    correct = cosines.argmax(1) == list(unseen["label"])
    return correct.mean(), aurcc(cosines.max(1), correct)


def with_codes(birds: Path, coded: list[str], folder: Path) -> tuple:
    """The two splits and the table, with a code for the name of each class in the `coded` splits."""
    table, splits = read_attributes(birds / "attributes.csv"), {n: load_images(birds / n) for n in ("seen", "unseen")}
    for split in coded:
        rows = table.rows_of(splits[split].features["label"].names)
        for row in rows:
            table.classes[row] = f"c{row:03d}"
        labels = [table.classes[rows[label]] for label in splits[split]["label"]]
        splits[split] = load_images(splits[split].remove_columns("label").add_column("label", labels))
    with (folder / "table.csv").open("w", newline="") as file:
        lines = ([name, *values] for name, values in zip(table.classes, table.values.tolist(), strict=True))
        csv.writer(file).writerows([["class", *table.attributes], *lines])
    return *splits.values(), folder / "table.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    birds, rows = options.data / "birds", defaultdict(list)
    for seed in range(options.seeds):
        model = SelectiveZeroShot.fit(birds / "seen", birds / "attributes.csv", seed=seed)
        summary = model.evaluate(birds / "unseen", birds / "attributes.csv").summary()
        print(f"Seed {seed}. {model.validation_text()}")
        print(
            f"On unseen classes it answers {summary['coverage']:.1%}, of which {summary['selective_risk']:.1%} wrongly."
        )
        for kind, figures in summary["confidences"].items():
            rows[TITLES[kind]].append((figures["accuracy"], figures["aurcc"]))
        with TemporaryDirectory() as folder:
            for title, coded in (("all classes", ["seen", "unseen"]), ("the unseen classes alone", ["unseen"])):
                seen, unseen, table = with_codes(birds, coded, Path(folder))
                figures = SelectiveZeroShot.fit(seen, table, seed=seed).evaluate(unseen, table).summary()
                rows[f"Default, with codes for {title}"].append((figures["accuracy"], figures["aurcc"]))
    rows["Ridge regression to the attributes"].append(ridge_regression(model, birds))
    print("\n| | Accuracy | AURCC |\n|---|---|---|")
    for title, runs in rows.items():
        accuracy, area = np.mean(runs, axis=0)
        print(f"| {title} | {100 * accuracy:.1f} | {area:.3f} |")


if __name__ == "__main__":
    main()
