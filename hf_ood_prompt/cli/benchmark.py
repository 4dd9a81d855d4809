from pathlib import Path
from typing import Annotated

from typer import Option

from .. import defaults
from ..data.reader import DataReader, read_names
from ..errors import InputError, check_choice, check_writable
from ..progress import say
from ..writing import write_whole
from . import options


def benchmark(
    data: options.Data,
    id_data: Annotated[str | None, Option("--id", help="Known photos to measure on.", metavar="DATA")] = None,
    ood: Annotated[list[str] | None, Option(help="A set to reject. Repeatable.", metavar="NAME=DATA")] = None,
    shifted: Annotated[
        list[str] | None,
        Option(help="Known photos from other conditions, such as another camera. Repeatable.", metavar="NAME=DATA"),
    ] = None,
    shots: Annotated[str, Option(help="The numbers of photos per class to try, with commas between them.")] = ",".join(
        map(str, defaults.BENCHMARK_SHOTS)
    ),
    seeds: Annotated[
        int, Option(min=1, help="How many times to repeat each run, with other photos.")
    ] = defaults.BENCHMARK_SEEDS,
    backbone: options.NewBackbone = None,
    score: Annotated[
        list[str] | None, Option(help="A score to measure. Repeatable. [default: every score but odin]")
    ] = None,
    crops: Annotated[int | None, Option(help="Random crops of each photo, as in `train`. 0 is fastest.")] = None,
    recipe: Annotated[
        list[str] | None, Option(help=f"{options.RECIPES} Repeatable. With it, the table is laid out as in the paper.")
    ] = None,
    keep: Annotated[int | None, Option(help="How many crops to keep, as in `train`.")] = None,
    ood_prompts: Annotated[int | None, Option(help="How many prompts to learn for unknown things.")] = None,
    steps: Annotated[int | None, Option(help="How many training steps to take.")] = None,
    background_top_k: options.BackgroundTopK = None,
    lambda_background: options.LambdaBackground = None,
    names: options.Names = None,
    json_file: options.JsonFile = None,
    csv: Annotated[Path | None, Option(help="Also write the table here.")] = None,
    markdown: Annotated[Path | None, Option(help="Also write the table here.")] = None,
    plot: Annotated[Path | None, Option(help="Also draw the AUROCs here: .png, .svg or .pdf.")] = None,
    split: options.Split = None,
    root: options.Root = None,
    image_column: options.ImageColumn = None,
    label_column: options.LabelColumn = None,
    backbone_revision: options.BackboneRevision = None,
    dtype: options.Dtype = "auto",
    device: options.Device = None,
) -> None:
    """Train several times and compare the scores. Without --ood, some classes are held out to play the unknown ones."""
    from ..benchmarking.results import PLOT_SUFFIXES

    if not (counts := shots.replace(",", " ").split()) or not all(map(str.isdecimal, counts)):
        raise InputError(f"--shots is a list of numbers, such as 1,4, not {shots!r}.")
    check_writable(json_file, csv, markdown, plot)
    if plot:
        check_choice("kind of plot", plot.suffix.lower(), PLOT_SUFFIXES)
    reader = DataReader(image_column, label_column, root)
    reader.check_local(data, id_data)
    unknown, photos = reader.read_named(ood), reader.read_classes(data, split)
    known = reader.read_classes(id_data, None, "test") if id_data else None
    moved = reader.read_named(shifted, known=True)

    from ..benchmarking.runs import benchmark as run

    results = run(
        photos,
        known,
        unknown,
        shifted=moved,
        shots=list(map(int, counts)),
        seeds=seeds,
        backbone=backbone,
        score=score or None,
        crops=crops,
        recipe=recipe,
        keep=keep,
        ood_prompts=ood_prompts,
        steps=steps,
        background_top_k=background_top_k,
        lambda_background=lambda_background,
        readable_names=read_names(names, photos),
        revision=backbone_revision,
        dtype=dtype,
        device=device,
    )
    print(results)
    say(f"In percent: the mean and standard deviation over {seeds} seed(s). FPR95 takes known photos as positive.")
    for target, text in ((json_file, results.to_json()), (csv, results.to_csv()), (markdown, str(results))):
        if target:
            write_whole(target, text.rstrip("\n") + "\n")
    if plot:
        results.save_plot(plot)
