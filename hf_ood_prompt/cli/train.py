from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import defaults
from ..errors import InputError, check_range
from . import options
from .destination import Destination
from .output import say

FROM_RECIPE = "[default: the recipe's]"


def train(
    output: options.Output,
    data: Annotated[str | None, Argument(help=options.DATA, metavar="[DATA]")] = None,
    classes: options.Classes = None,
    backbone: options.NewBackbone = None,
    shots: Annotated[int | None, Option(help="Photos of each class to train on; the rest set the threshold.")] = None,
    seed: int = 0,
    recipe: Annotated[str, Option(help="default, or paper for the authors' settings.")] = "default",
    crops: Annotated[
        int | None, Option(help=f"M, random crops of each shot; 0 learns no prompts. {FROM_RECIPE}")
    ] = None,
    keep: Annotated[int | None, Option(help=f"Q, crops kept as ID samples, and as outliers. {FROM_RECIPE}")] = None,
    ood_prompts: Annotated[int | None, Option(help=f"C, the number of OOD prompts. {FROM_RECIPE}")] = None,
    steps: Annotated[int | None, Option(help=f"Optimiser steps. {FROM_RECIPE}")] = None,
    learning_rate: Annotated[float | None, Option(help=FROM_RECIPE)] = None,
    negatives: options.Negatives = None,
    words: Annotated[int | None, Option(help="Look-alike words to try; 0 for none. [default: 24 a class]")] = None,
    veto: options.Veto = None,
    encoder: Annotated[str | None, Option(help="A second image encoder, such as facebook/dinov2-base.")] = None,
    outliers: options.Outliers = None,
    names: options.Names = None,
    tpr: options.Tpr = defaults.TPR,
    list_shots: Annotated[Path | None, Option(help="Write which photos became shots here.", metavar="CSV")] = None,
    eval_id: options.EvalId = None,
    eval_ood: options.EvalOod = None,
    push_to_hub: options.PushToHub = None,
    private: options.Private = False,
    overwrite: options.Overwrite = False,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    backbone_revision: options.BackboneRevision = None,
    dtype: options.Dtype = "auto",
) -> None:
    """Train an adapter on a few photos of each class. After an interruption, the same command carries on."""
    from ..data.lists import read_words
    from ..data.tables import read_text

    destination = Destination(output, push_to_hub, private)
    destination.check(data, overwrite)
    options.check_writable(list_shots)
    if data is None and (classes is None or recipe == "paper" or eval_id or list_shots):
        raise InputError("Give DATA, the photos to train on; or for a model of names alone, just --classes FILE.")
    named = read_words(classes, are_classes=True) if classes else []
    if names:
        read_text(names)  # missed now, and not after a download
    if named and eval_id:
        raise InputError("--eval-id does not go with --classes. Run `evaluate` on the finished model.")
    if steps is not None:
        check_range("--steps", steps, 1, 10**9)
    negative_words = read_words(negatives) if negatives else []
    reader = options.DataReader(image_column, label_column)
    extra_data = reader.read_for_trainer(data, outliers, eval_id, eval_ood)
    photos = None if data is None else reader.read_classes(data, split)
    readable_names = options.readable_names(names, photos)

    from .. import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments
    from ..data.labels import own_spelling
    from ..idlike.recipes import RECIPES

    config = IDLikeConfig(
        class_names=named if photos is None else photos.features["label"].names,
        recipe=recipe,
        readable_names=readable_names,
        num_ood_prompts=ood_prompts,
        init_seed=seed,
        encoder=encoder,
    )
    args = IDLikeTrainingArguments(
        destination.checkpoints,
        shots=shots,
        seed=seed,
        crops=crops,
        keep=keep,
        words=words,
        max_steps=-1 if steps is None else steps,
        learning_rate=learning_rate,
        tpr=tpr,
        skip_unreadable=skip_unreadable,
        disable_tqdm=False,
    )
    args.mining_settings(RECIPES[recipe])
    model = IDLikeCLIP.from_backbone(backbone, config, revision=backbone_revision, dtype=dtype)
    if photos is None:
        lesson = {"unknown": extra_data["outlier_dataset"], "negatives": negative_words, "veto": veto or []}
        change = model.update(**lesson, words=words, tpr=tpr, skip_unreadable=skip_unreadable)
        return destination.save(model, str(change))
    extra_data |= {"negatives": negative_words, "vetoed_words": veto or []}
    trainer = IDLikeTrainer(model, args, train_dataset=photos, **extra_data)
    if list_shots and trainer.data and trainer.is_world_process_zero():
        trainer.data.photos.write_list(list_shots, model.class_names)

    def add_named() -> None:
        if new := [name for name in named if own_spelling(name, model.class_names) not in model.class_names]:
            table = {name: text for name, text in readable_names.items() if name in new}
            say(str(model.update(classes=new, words=words, readable_names=table)))

    destination.train(trainer, add_named)
