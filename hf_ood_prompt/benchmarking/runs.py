"""Training and evaluating once for each seed and number of shots."""

import os
import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import PurePath
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import numpy as np
from datasets import ClassLabel, Dataset
from transformers import PrinterCallback

from .. import defaults
from ..analysis.own_scores import ScoreChoice, chosen_scores
from ..analysis.shifted import shifted_apart
from ..backbones.options import BackboneOptions
from ..data.labels import label_ids, names_in_use
from ..data.loading import Data, load_images
from ..data.sampling import split_shots
from ..data.unknown import split_unknown
from ..detection.head import DEFAULT, GL_MCM
from ..embedding.image_set import ImageSet, with_unknown_apart
from ..errors import InputError, OODPromptWarning, check_range, quoted, warn
from ..idlike.config import IDLikeConfig
from ..idlike.modeling import IDLikeCLIP
from ..idlike.trainer import IDLikeTrainer
from ..images.sources import Images, image_sources
from ..progress import progress_bar
from .recipes import Settings, for_each_recipe
from .results import Benchmark

HELD_OUT_CLASSES = "held-out classes"
FOLDS = 3
MOST_RUNS = 1000


def benchmark(
    data: Data,
    id_images: Data | None = None,
    ood_images: Mapping[str, Images] | None = None,
    *,
    shifted: Mapping[str, Images] | None = None,
    shots: int | Sequence[int] = defaults.BENCHMARK_SHOTS,
    seeds: int = defaults.BENCHMARK_SEEDS,
    backbone: str | os.PathLike[str] | None = None,
    score: ScoreChoice = None,
    crops: int | None = None,
    readable_names: Mapping[str, str] | None = None,
    recipe: str | Sequence[str] | None = None,
    keep: int | None = None,
    ood_prompts: int | None = None,
    steps: int | None = None,
    background_top_k: int | None = None,
    lambda_background: float | None = None,
    **options: Unpack[BackboneOptions],
) -> Benchmark:
    """Train for each recipe, seed and number of shots, and measure every score.

    Args:
        data: Labelled photos, as `load_images` takes them.
        id_images: Photos of the same classes to measure on. Otherwise, those of `data` beyond the most shots.
        ood_images: Sets to reject, by name. Otherwise each seed holds out another third of the classes as unknown.
        shifted: Photos of the same classes from other conditions, by name, as for `evaluate`. They need labels where
            classes are held out.
        shots: The numbers of photos a class to train on.
        seeds: How many draws of the shots.
        backbone: A Hub id or a folder.
        score: As for `evaluate`. By default, every score but ODIN. Your own functions are measured beside them.
        crops: As for training; 0 is the quick way.
        readable_names: What the text encoder reads, by class name.
        recipe: One or several, as for training. Naming any gives the paper's table: each recipe's own score beside the
            zero-shot baselines, on each OOD set and on average over them. All train on the same photos, and each
            takes those of the settings that it has a use for.
        keep: As for training.
        ood_prompts: As for training.
        steps: As for training.
        background_top_k: As for training.
        lambda_background: As for training.
        **options: Those of `IDLikeCLIP.from_backbone`.

    Returns:
        Each run's figures, and their table and plot.

    Raises:
        InputError: There are too few classes, or no photos are left to measure on.
    """
    counts = sorted({shots} if isinstance(shots, int) else set(shots))
    recipes = for_each_recipe(
        recipe, Settings(None, crops, keep, ood_prompts, steps, background_top_k, lambda_background)
    )
    total = len(recipes) * seeds * len(counts)
    check_range("The number of runs", total, 1, MOST_RUNS)
    check_range("shots", counts[0], 1, defaults.MAX_CLASSES)
    photos, test = load_images(data), None if id_images is None else load_images(id_images, default_split="test")
    photos, outliers = split_unknown(photos)
    names = names_in_use(photos)
    if test is not None:
        test, ood_images = with_unknown_apart(test, ood_images or {}, names)
    shifted, ood_images = shifted_apart(shifted, ood_images or {}, names)
    if not ood_images and len(names) < FOLDS:
        raise InputError(f"Holding classes out takes at least {FOLDS} classes. Add some, or give OOD sets (--ood).")
    given = {name: image_sources(images) for name, images in ood_images.items()}
    plans = [_plan(photos, test, names, counts[-1], seed, hold_out=not given) for seed in range(seeds)]
    for name, images in {"id": plans[0][1], **(given or plans[0][2])}.items():
        ImageSet.of(images, name)  # An unreadable one is named before the first training.
    for name, images in shifted.items():
        ImageSet.of(images, name, names)
    moved = [_of_classes(shifted, names, train.features["label"].names) for train, _, _ in plans]
    texts = IDLikeConfig(class_names=names, readable_names=dict(readable_names or {})).readable_names
    runs, said = [], set[str]()
    with progress_bar("Benchmark", total, "run") as bar, TemporaryDirectory() as scratch:
        for settings in recipes:
            settings.check(min((train.features["label"].names for train, _, _ in plans), key=len), scratch)
        for settings, (seed, (train, known, unknown)), count in product(recipes, enumerate(plans), counts):
            classes = train.features["label"].names
            config = settings.config(classes, texts)
            args = settings.arguments(scratch, shots=count, seed=seed)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", OODPromptWarning)
                model = IDLikeCLIP.from_backbone(backbone, config, **options)
                trainer = IDLikeTrainer(model, args, train_dataset=train, outlier_dataset=outliers)
                trainer.remove_callback(PrinterCallback)
                trainer.read_photos()  # whose warnings are about the photos
                with warnings.catch_warnings(action="ignore"):  # What training says of its model, the table shows.
                    trainer.train()
                asked, own = chosen_scores(score, model.head)
                if score is None or isinstance(score, Mapping):
                    asked = [DEFAULT] if recipe else [DEFAULT, *model.head.scores(), GL_MCM]
                scores: list[Any] = [*(n for n in asked if n not in own), own]
                evaluation = model.evaluate(known, given or unknown, shifted=moved[seed], score=scores)
            for message in {str(each.message) for each in caught if each.category is OODPromptWarning} - said:
                said.add(message)
                warn(message)
            held_out = [name for name in names if name not in classes]
            facts = {"shots": count, "seed": seed, "recipe": settings.recipe, "held_out_classes": held_out}
            runs.append(facts | {"backbone": PurePath(model.backbone.name or "").name} | evaluation.summary())
            bar.update()
    return Benchmark(runs)


def _of_classes(shifted: Mapping[str, Any], names: list[str], kept: list[str]) -> dict[str, Any]:
    """Without the photos of held-out classes, which that run's model should reject."""
    if len(kept) == len(names):
        return dict(shifted)
    sets = {}
    for name, photos in shifted.items():
        if "label" not in getattr(photos, "column_names", ()):
            raise InputError(
                f"The shifted set {name!r} has no labels, so its photos of the held-out classes cannot be left out. "
                "Put the photos of each class in a folder of its own, or give OOD sets (--ood)."
            )
        rows = np.flatnonzero(np.isin(label_ids(photos, names), [names.index(each) for each in kept]))
        if not len(rows):
            raise InputError(
                f"The shifted set {name!r} has no photos of {quoted(kept)}, which one run trains on. "
                "Add some, or give OOD sets (--ood)."
            )
        sets[name] = photos.select(rows)
    return sets


def _plan(
    photos: Dataset, test: Dataset | None, names: list[str], shots: int, seed: int, hold_out: bool
) -> tuple[Dataset, Dataset, dict[str, Any]]:
    """The photos to train on, the known ones to measure on, and those of held-out classes."""
    if test is None:
        # Fewer shots are drawn from these, so every number of shots is measured on the same photos.
        first, rest = split_shots(label_ids(photos, names), names, shots, seed, warn_if_short=False)
        photos, test = photos.select(first), photos.select(rest)
    labels = label_ids(test, names) if len(test) else np.zeros(0, int)
    order = np.random.default_rng(seed // FOLDS).permutation(len(names))
    unknown = order[seed % FOLDS :: FOLDS] if hold_out else order[:0]
    is_unknown = np.isin(labels, unknown)
    if is_unknown.all() or (hold_out and not is_unknown.any()):
        lacking = [name for label, name in enumerate(names) if label not in labels]
        raise InputError(
            f"With {shots} shots, no photos of {quoted(lacking)} are left to measure on. "
            "Add photos, lower the shots, or give others to measure on (--id)."
        )
    kept = [name for label, name in enumerate(names) if label not in unknown]
    own = label_ids(photos, names)
    rows = np.flatnonzero(~np.isin(own, unknown))
    train = photos.select(rows).remove_columns("label")
    train = train.add_column("label", [kept.index(names[k]) for k in own[rows]], feature=ClassLabel(names=kept))
    return train, test.select(np.flatnonzero(~is_unknown)), {HELD_OUT_CLASSES: test.select(np.flatnonzero(is_unknown))}
