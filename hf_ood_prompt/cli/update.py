"""The commands by which a model learns from its owner."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from .. import defaults
from ..data.reader import DataReader, read_names
from ..errors import InputError, check_writable
from ..progress import say
from ..text import printable
from ..training.destination import Destination
from . import options

GROUPS_SHOWN = 10


def update(
    context: Context,
    model: options.Model,
    output: options.Output,
    add: Annotated[
        list[str] | None, Option(help="Labelled photos, of known or new classes. Repeatable.", metavar="DATA")
    ] = None,
    unknown: Annotated[list[str] | None, Option(help="Photos to reject. Repeatable.", metavar="DATA")] = None,
    remove: Annotated[list[str] | None, Option(help="Classes to remove from the model.", metavar="NAME...")] = None,
    rename: Annotated[list[str] | None, Option(help="Rename a class. Repeatable.", metavar="OLD=NEW")] = None,
    forget: Annotated[
        list[str] | None, Option(help="Photos to drop, as if they had never been given. Repeatable.", metavar="DATA")
    ] = None,
    answers: Annotated[Path | None, Option(help="A sheet from `review`, filled in.", metavar="CSV")] = None,
    classes: options.Classes = None,
    names: options.Names = None,
    negatives: options.Negatives = None,
    veto: options.Veto = None,
    tpr: Annotated[float | None, Option(help="The share of known photos to accept. [default: as before]")] = None,
    overwrite: options.Overwrite = False,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    skip_unreadable: options.SkipUnreadable = False,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Add, rename or remove classes and photos in a saved model. The earlier photos are not needed."""
    from ..auto import load_detector
    from ..data.imagenet import means_imagenet
    from ..data.lists import read_name_map, read_words

    if context.args and not remove:
        raise InputError(f"Unexpected argument {context.args[0]!r}. Repeat --add or --unknown, or give a folder.")
    if not (
        add
        or unknown
        or remove
        or answers
        or classes
        or negatives
        or veto
        or rename
        or forget
        or names
        or tpr is not None
    ):
        raise InputError(
            "There is nothing to learn. Give --add, --unknown, --remove, --rename, --forget, --answers or --classes."
        )
    destination = Destination(output, None, False, overwrite)
    destination.check()
    reader = DataReader(image_column, label_column, root)
    to_add = [reader.read_classes(data, None) for data in add or []]
    changes: dict[str, Any] = {
        "unknown": reader.read_images(unknown or []),
        "forget": reader.read_images(forget or []),
        "remove": [*(remove or []), *context.args],
        "classes": read_words(classes, are_classes=True) if classes else [],
        "readable_names": read_name_map(names) if names and not means_imagenet(names) else {},
        "negatives": read_words(negatives) if negatives else [],
    }
    detector = load_detector(model, revision=revision, backbone=backbone, encoder=encoder, dtype=dtype, device=device)
    changes["add"] = _by_class(to_add, detector.class_names)
    if means_imagenet(names):
        every = [*detector.class_names, *changes["add"], *changes["classes"]]
        changes["readable_names"] = read_names(names, None, every)
    changes["rename"] = _new_names(rename or [], detector.class_names)
    change = detector.update(**changes, answers=answers, veto=veto or [], tpr=tpr, skip_unreadable=skip_unreadable)
    destination.write(detector)
    print(change)
    say(f"Saved the model in {output}")


def _new_names(pairs: list[str], class_names: list[str]) -> dict[str, str]:
    names = {}
    for pair in pairs:
        # Either name may hold an equals sign.
        old = max((name for name in class_names if pair.startswith(f"{name}=")), key=len, default=pair.split("=")[0])
        if not (new := pair[len(old) + 1 :].strip()) or old.strip() in names:
            raise InputError(f"Write --rename as OLD=NEW, once for a class, and not as {pair!r}.")
        names[old.strip()] = new
    return names


def _by_class(datasets: list[Any], class_names: list[str]) -> dict[str, list[Any]]:
    from ..fewshot.answers import labelled_photos

    photos: dict[str, list[Any]] = {}
    for dataset in datasets:
        for image, label in labelled_photos(dataset, class_names):
            photos.setdefault(label, []).append(image)
    return photos


def review(
    model: options.Model,
    paths: Annotated[
        list[str] | None,
        Argument(help="Images, folders or image lists. With --suspects, only if they were moved.", metavar="PATH..."),
    ] = None,
    output: Annotated[Path, Option(help="The sheet to fill in.", metavar="CSV")] = Path("answers.csv"),
    count: Annotated[int, Option(help="How many photos to ask about.")] = defaults.REVIEW_COUNT,
    random: Annotated[bool, Option("--random", help="Choose at random, for `calibrate --precision`.")] = False,
    suspects: Annotated[bool, Option("--suspects", help="Ask about the model's own doubtful photos.")] = False,
    groups: Annotated[Path | None, Option(help="Also write a sheet of the likely new classes.", metavar="CSV")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier sheet.")] = False,
    root: options.Root = None,
    revision: options.Revision = None,
    backbone: options.Backbone = None,
    encoder: options.Encoder = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Choose the photos whose labels would teach the model most, and write a sheet to fill in."""
    from ..analysis.answers import check_new_sheet
    from ..auto import load_detector
    from .predict import image_files, with_listed_files

    if suspects and (random or groups):
        raise InputError("--random and --groups are for new photos, and --suspects is for the model's own. Choose one.")
    if not (paths or suspects):
        raise InputError("Give the new photos to ask about, or --suspects to check the model's own.")
    if suspects and count < 1:
        raise InputError(f"--count must be at least 1, not {count}.")
    if random and groups:
        raise InputError("--groups needs all the photos, and --random looks at a sample. Run them one after the other.")
    check_writable(output, groups)
    for sheet in filter(None, (output, groups)):
        check_new_sheet(sheet, overwrite)
    paths = with_listed_files(paths or [], root)
    files = list(image_files(paths, "A sheet of questions")) if paths else []
    detector = load_detector(
        model, revision=revision, backbone=backbone, encoder=encoder, dtype=dtype, device=device, inference_only=True
    )
    if suspects:
        _ask_about_suspects(detector, files, count, output, overwrite)
        return
    questions = detector.review(files, count=count, random=random)
    if not len(questions):
        raise InputError("There is nothing to ask: these files are unreadable, or already learned. Give new photos.")
    questions.save(output, overwrite)
    if groups:
        questions.save_groups(groups, overwrite)
    if questions.conditions_changed:
        print(
            "The camera, the light or the background seems to have changed since training. The first questions are "
            "about each class in turn, since those answers can mend that."
        )
    for number, group in enumerate(questions.groups[:GROUPS_SHOWN], 1):
        examples = ", ".join(str(each.path) for each in group[:3])
        print(printable(f"Likely new class, group {number}: {len(group)} rejected photos, such as {examples}"))
    say(
        f"Wrote {len(questions)} questions to {output}. In the column `answer`, type a class, new or known, or "
        f"`unknown`. {'Then give the sheet to `calibrate --precision`.' if random else _use_of_answers(detector)}"
    )


def _use_of_answers(detector: Any) -> str:
    from ..fewshot.detector import FewShotDetector

    if not isinstance(detector, FewShotDetector) or detector.head.patch_score:
        return "This kind of model cannot learn from a sheet, so correct your training photos by it, and train again."
    if not detector.has_examples:
        return "This copy came without its examples, so only the folder where it was trained can learn from the sheet."
    return "Then give the sheet to `update --answers`."


def _ask_about_suspects(detector: Any, files: list[Any], count: int, output: Path, overwrite: bool) -> None:
    from ..fewshot.detector import FewShotDetector
    from ..fewshot.suspects import Suspects

    if not isinstance(detector, FewShotDetector):
        raise InputError("--suspects needs a model from `train`. This kind of model keeps no examples to check.")
    found = detector.suspects(files or None)
    asked = Suspects(found[:count])
    for suspect in asked:
        print(printable(f"{'Clear' if suspect.is_clear else 'Doubtful'}: {suspect}"))
    asked.save(output, overwrite)
    if not found:
        say(f"None of the model's photos is doubtful, so {output} has no questions.")
        return
    say(
        f"Wrote {sum(bool(each.path) for each in asked)} of {len(found)} doubtful photos to {output}. In the column "
        f"`answer`, type each one's right class, or `unknown`. {_use_of_answers(detector)}"
    )
