"""`fit`: from photos to a model, in one call."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from . import defaults
from .data.imagenet import means_imagenet
from .data.labels import own_spelling
from .data.lists import read_words
from .data.reader import DataReader, read_names
from .data.tables import read_text
from .data.unknown import split_unknown
from .errors import InputError, check_range, check_writable, warn
from .progress import is_main_process, say
from .training.destination import Destination

if TYPE_CHECKING:
    import torch
    from torch import nn

    from .data.loading import Data
    from .idlike.modeling import IDLikeCLIP
    from .idlike.trainer import IDLikeTrainer
    from .images.sources import Images

File = str | os.PathLike[str]


def fit(
    photos: "Data | Mapping[str, Images] | None" = None,
    backbone: "File | nn.Module | None" = None,
    *,
    shots: int | None = None,
    seed: int = 0,
    recipe: str = "default",
    crops: int | None = None,
    keep: int | None = None,
    ood_prompts: int | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    classes: File | Sequence[str] | None = None,
    names: File | Mapping[str, str] | None = None,
    negatives: File | Sequence[str] | None = None,
    words: int | None = None,
    veto: str | Sequence[str] | None = None,
    encoder: File | None = None,
    outliers: "Images | None" = None,
    tpr: float = defaults.TPR,
    eval_id: "Data | None" = None,
    eval_ood: "Mapping[str, Images] | Sequence[str] | None" = None,
    output: File | None = None,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
    list_shots: File | None = None,
    split: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    skip_unreadable: bool = False,
    backbone_revision: str | None = None,
    dtype: "str | torch.dtype" = "auto",
    device: "str | torch.device | None" = None,
    root: File | None = None,
    verbose: bool = False,
    background_top_k: int | None = None,
    lambda_background: float | None = None,
) -> "IDLikeCLIP":
    """Train a classifier that also says "none of these". The arguments are the options of `hf-ood-prompt train`.

    ```python
    model = hf_ood_prompt.fit("photos/train")
    model.predict("a.jpg")
    ```

    The default recipe learns prompts and finds look-alike words only where the class names get weight. `crops`, `keep`,
    `ood_prompts`, `steps` and `learning_rate` ask for both regardless, and `words` asks for the words.

    Args:
        photos: Labelled photos, as `load_images` takes them, or `{class: photos}`. Those labelled `unknown` are things
            to reject. Leave it out for a model of `classes` alone.
        backbone: A CLIP or SigLIP model, a PEFT adapter on one, or a classifier that was fine-tuned from one: a Hub id,
            a folder or a model in memory. By default the recipe's.
        shots: Photos of each class to learn; the rest set the threshold. By default all are learned but for a fifth,
            up to about 200 in all. None is held out where that would be too few for a guarantee.
        seed: Of the draw of the shots, the crops and the prompts' start.
        recipe: "default"; "paper" for the authors' settings; or their baselines "coop" and "locoop". It fills in what
            is left as None.
        crops: Random crops of each shot. With 0, the quick way, no prompts are learned.
        keep: How many crops become ID samples, and how many outliers.
        ood_prompts: The number of OOD prompts.
        steps: Optimiser steps.
        learning_rate: Of the prompts.
        classes: Classes by name, which need no photos: a list, or a file with one on each line.
        names: What the text encoder reads for each class: a dict, a table in a file, or "imagenet".
        negatives: Words for things to reject: a list, or a file with one on each line.
        words: How many look-alike words to try; 0 for none. By default 16 a class.
        veto: Look-alike words to strike out.
        encoder: A second image encoder, such as "facebook/dinov2-base".
        outliers: Photos of things to reject.
        tpr: The share of known photos that the threshold accepts.
        eval_id: Photos of the known classes to measure on, for the model card.
        eval_ood: Sets to reject and measure on, by name.
        output: A folder to save the model in. After an interruption, the same call then carries on.
        overwrite: Replace a model in `output`.
        push_to_hub: A repo to upload the model to.
        private: Push only to a private repo.
        list_shots: A CSV file to write which photos were learned, and which were held out.
        split: The split of `photos`.
        image_column: The column of images, where it cannot be guessed.
        label_column: The column of labels, where it cannot be guessed.
        skip_unreadable: Count and skip corrupt images, instead of stopping.
        backbone_revision: A branch, tag or commit of the backbone.
        dtype: Of the backbone's matrix products. By default the fastest safe one.
        device: Such as "cpu" or "cuda:1". By default any accelerator.
        root: The folder that the paths in image lists start from. By default each list's own.
        verbose: Also print the Trainer's log: the losses and the learning rate.
        background_top_k: LoCoOp's k: a patch is background if the photo's class is not among its k best.
        lambda_background: The weight of LoCoOp's loss on those patches.

    Returns:
        The trained model.

    Raises:
        InputError: An argument or a photo is at fault. That is found before the long work starts.
    """
    with TemporaryDirectory() as scratch:
        destination = Destination(Path(scratch if output is None else output), push_to_hub, private, overwrite, verbose)
        destination.check(None if output is None else photos)
        check_writable(None if list_shots is None else Path(list_shots))
        named, negative_words = _listed(classes, are_classes=True), _listed(negatives)
        if photos is None:
            unused = (shots, crops, keep, steps, learning_rate, eval_id, list_shots, split)
            if not named or recipe != "default" or any(option is not None for option in unused):
                raise InputError(
                    "Give DATA, the photos to train on; or for a model of names alone, just --classes FILE."
                )
        if names is not None and not isinstance(names, Mapping) and not means_imagenet(names):
            read_text(names)  # missed now, and not after a download
        if named and eval_id is not None:
            raise InputError("--eval-id does not go with --classes. Run `evaluate` on the finished model.")
        if steps is not None:
            check_range("--steps", steps, 1, 10**9)
        if crops == 0 and (steps, learning_rate) != (None, None):
            warn("With crops=0 no prompts are learned, so steps and learning_rate have no effect.")
        reader = DataReader(image_column, label_column, root)
        data = reader.read_for_trainer(photos, outliers, eval_id, eval_ood)
        dataset = None if photos is None else reader.read_classes(photos, split)
        texts = dict(names) if isinstance(names, Mapping) else read_names(names, dataset, named)

        from .idlike.arguments import IDLikeTrainingArguments
        from .idlike.config import IDLikeConfig
        from .idlike.modeling import IDLikeCLIP
        from .idlike.trainer import IDLikeTrainer

        config = IDLikeConfig(
            class_names=named if dataset is None else split_unknown(dataset, named)[0].features["label"].names,
            recipe=recipe,
            readable_names=texts,
            num_ood_prompts=ood_prompts,
            init_seed=seed,
            encoder=None if encoder is None else os.fspath(encoder),
        )
        settings: dict[str, Any] = {"words": words, "tpr": tpr, "skip_unreadable": skip_unreadable}
        args = IDLikeTrainingArguments(
            destination.checkpoints,
            shots=shots,
            seed=seed,
            crops=crops,
            keep=keep,
            max_steps=-1 if steps is None else steps,
            learning_rate=learning_rate,
            background_top_k=background_top_k,
            lambda_background=lambda_background,
            economical=ood_prompts is None,
            save_strategy="no" if output is None else "steps",
            **settings,
        )
        args.resolved(config.method, 1.0)  # Contradictions are refused before the download.
        args._check_top_k(len(config.class_names))
        model = IDLikeCLIP.from_backbone(backbone, config, revision=backbone_revision, dtype=dtype, device=device)
        if dataset is None:
            change = model.update(
                unknown=data["outlier_dataset"], negatives=negative_words, veto=veto or (), **settings
            )
            say("\n".join(change.notes))
        else:
            trainer = IDLikeTrainer(
                model, args, train_dataset=dataset, negatives=negative_words, vetoed_words=veto or (), **data
            )
            _train(trainer, destination, list_shots)
            if named:
                new = [name for name in named if own_spelling(name, model.class_names) not in model.class_names]
                table = {name: text for name, text in texts.items() if name in new}
                say("\n".join(model.update(classes=named, words=words if new else None, readable_names=table).notes))
        if output is not None and is_main_process():
            destination.write(model)
            shutil.rmtree(destination.checkpoints, ignore_errors=True)
            destination.push(model)
        elif push_to_hub:
            model.push_to_hub(push_to_hub, private=private or None)
    return model


def _train(trainer: "IDLikeTrainer", destination: Destination, list_shots: File | None) -> None:
    """The four steps of `IDLikeTrainer.train`, with what the command line adds between them."""
    photos = trainer.read_photos()
    if list_shots is not None and is_main_process():
        photos.write_list(Path(list_shots), trainer.model.class_names)
    trainer.embed_photos()
    with destination.resuming(trainer) as checkpoint:
        trainer.learn_prompts(checkpoint)
    trainer.fit_detector()


def _listed(words: File | Sequence[str] | None, are_classes: bool = False) -> list[str]:
    return read_words(words, are_classes) if isinstance(words, str | os.PathLike) else list(words or ())
