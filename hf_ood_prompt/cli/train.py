import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import InputError
from . import options
from .output import say
from .push import Private, push_and_say

FROM_RECIPE = "[default: the recipe's]"


def train(
    data: options.Data,
    output: Annotated[Path, Option(help="The folder for the model.", metavar="DIR")],
    backbone: Annotated[str | None, Option(help=f"A CLIP or SigLIP model: Hub id or folder. {FROM_RECIPE}")] = None,
    shots: Annotated[int | None, Option(help="Photos of each class to train on; the rest set the threshold.")] = None,
    seed: int = 0,
    recipe: Annotated[str, Option(help="default, or paper for the authors' settings.")] = "default",
    crops: Annotated[int | None, Option(help=f"M, random crops of each shot. {FROM_RECIPE}")] = None,
    keep: Annotated[int | None, Option(help=f"Q, crops kept as ID samples, and as outliers. {FROM_RECIPE}")] = None,
    ood_prompts: Annotated[int | None, Option(help=f"C, the number of OOD prompts. {FROM_RECIPE}")] = None,
    steps: Annotated[int | None, Option(help=f"Optimiser steps. {FROM_RECIPE}")] = None,
    learning_rate: Annotated[float | None, Option(help=FROM_RECIPE)] = None,
    negatives: options.Negatives = None,
    outliers: Annotated[str | None, Option(help="Example photos of things to reject.", metavar="DATA")] = None,
    names: Annotated[Path | None, Option(help="A table of folder names and readable names.")] = None,
    tpr: options.Tpr = 0.95,
    eval_id: Annotated[str | None, Option(help="Photos of the known classes to measure on.", metavar="DATA")] = None,
    eval_ood: Annotated[list[str] | None, Option(help="An OOD set to measure on.", metavar="NAME=DATA")] = None,
    push_to_hub: Annotated[str | None, Option(help="Upload the model when it is done.", metavar="REPO")] = None,
    private: Private = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a finished model in DIR.")] = False,
    split: options.Split = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    backbone_revision: Annotated[str | None, Option(help="A branch, tag or commit of the backbone.")] = None,
    dtype: options.Dtype = "auto",
) -> None:
    """Train an adapter on a few photos of each class. After an interruption, the same command carries on."""
    from ..data.tables import read_name_map, read_words
    from ..hub.checkpoints import remove_checkpoints
    from ..hub.storage import check_output_folder
    from ..hub.transfer import check_repo_id

    check_output_folder(output, overwrite)
    if push_to_hub is not None:
        check_repo_id(push_to_hub)
    if eval_ood and not eval_id:
        raise InputError("--eval-ood is measured against photos of the known classes. Give --eval-id as well.")
    words = read_words(negatives) if negatives else []
    reader = options.DataReader(image_column, label_column)
    photos = reader.read(data, split, default_split="train")
    if "label" not in photos.features:
        raise InputError(f"{data!r} has no classes. Put the photos in one folder a class, or give a CSV of labels.")
    extra_data = {
        "eval_dataset": reader.read(eval_id) if eval_id else None,
        "eval_ood_datasets": reader.read_named(eval_ood),
        "outlier_dataset": reader.read(outliers, default_split="train", labelled=False) if outliers else None,
    }

    from .. import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments
    from ..detection.summary import summary_text
    from ..idlike.recipes import RECIPES

    config = IDLikeConfig(
        class_names=photos.features["label"].names,
        recipe=recipe,
        readable_names=read_name_map(names) if names else {},
        num_ood_prompts=ood_prompts,
        init_seed=seed,
    )
    args = IDLikeTrainingArguments(
        str(output),
        shots=shots,
        seed=seed,
        crops=crops,
        keep=keep,
        max_steps=-1 if steps is None else steps,
        learning_rate=learning_rate,
        tpr=tpr,
        skip_unreadable=skip_unreadable,
        disable_tqdm=False,
    )
    args.mining_settings(RECIPES[recipe])
    model = IDLikeCLIP.from_backbone(backbone, config, revision=backbone_revision, dtype=dtype)
    trainer = IDLikeTrainer(model, args, train_dataset=photos, negatives=words, **extra_data)
    if checkpoint := trainer.last_checkpoint():
        say(f"Carrying on from {checkpoint}")
    with redirect_stdout(sys.stderr):  # The Trainer prints its log.
        trainer.train(resume_from_checkpoint=checkpoint)
    if not trainer.is_world_process_zero():
        return
    model.save_pretrained(output)
    remove_checkpoints(output)
    say(f"Saved the model in {output}")
    if model.head.results:
        print(summary_text(model.head.results))
    if push_to_hub:
        push_and_say(model, str(output), push_to_hub, private)
