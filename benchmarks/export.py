"""Prints how an int8 export decides beside its source (seed 0), and with --speed how fast each form is.

With --release and --model, one short run gives the rate and the near AUROC of each export on each runtime."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tasks import Table, parser, trained

from hf_ood_prompt import ExportedDetector, export_onnx, load_images, load_model
from hf_ood_prompt.metrics import auroc

PHOTOS_A_ROUND = 20
# It runs in a checkout, and answers each line of file names with a line of scores.
WORKER = """
import json, sys
from hf_ood_prompt import load_model
model = load_model(sys.argv[1], device="cpu", inference_only=True)
for line in sys.stdin:
    print(json.dumps([each.id_score for each in model.predict(json.loads(line))]), flush=True)
"""


def quality(options, scratch: Path) -> None:
    table = Table()
    for name in options.sets:
        source = trained(load_images(options.data / name / "train"), options.work / f"{name}-0", 0)
        export = load_model(export_onnx(source, scratch, quantize="int8", overwrite=True).parent)
        photos = [options.data / name / split for split in ("test", "near")]
        both = [source.predict_embeddings(source.embed(each)) for each in photos], list(map(export.predict, photos))
        for title, (known, near) in zip(("Source", "int8"), both, strict=True):
            scores = [[p.id_score for p in each] for each in (known, near)]
            table.add(title, name, auroc(*scores), np.mean([not p.is_ood for p in known]))
        pairs = list(zip(*(known + near for known, near in both), strict=True))
        same = np.mean([(a.label == b.label, a.is_ood == b.is_ood) for a, b in pairs], axis=0)
        table.add("Same label / same decision", name, *same)
    table.show("Near AUROC / known photos kept")


def seconds(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speed(options, scratch: Path) -> None:
    """Rounds alternate, so that drift in the machine's speed falls on all forms alike."""
    name = options.sets[0]
    folder, files = options.work / f"{name}-0", sorted((options.data / name).glob("test/*/*"))[::10]
    trained(load_images(options.data / name / "train"), folder, 0)
    models = {dtype: load_model(folder, dtype=dtype, inference_only=True) for dtype in ("float32", "bfloat16")}
    folders = {"saved model": folder}
    for title, quantize in (("float32 export", None), ("int8 export", "int8")):
        file = export_onnx(models["float32"], scratch / title, quantize=quantize)
        models[title], folders[title] = load_model(file.parent), file.parent
        print(f"{title}: {file.stat().st_size / 1e6:.0f} MB")
    scores = {title: [p.id_score for p in model.predict(files * 2)[: len(files)]] for title, model in models.items()}
    rounds = [[seconds(lambda: model.predict(files)) for model in models.values()] for _ in range(3)]  # noqa: B023
    for (title, own), spent in zip(scores.items(), np.median(rounds, axis=0), strict=True):
        moves = np.abs(np.subtract(own, scores["float32"]))
        print(f"{title}: {len(files) / spent:.2f} a second; scores move {moves.mean():.1g}, at most {moves.max():.1g}")
    for dtype in ("float32", "bfloat16"):
        alone, together = ([p.id_score for p in models[dtype].predict(files, batch_size=size)] for size in (1, 4))
        print(f"{dtype}, batches of 1 and 4: scores move at most {np.abs(np.subtract(alone, together)).max():.1g}")
    for title, each in folders.items():
        command = [sys.executable, "-m", "hf_ood_prompt.cli", "predict", each, files[0]]
        times = [seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(3)]  # noqa: B023
        print(f"One photo, as a whole process, from the {title}: {np.median(times):.2f} s")


@contextmanager
def release_scorer(checkout: Path, model: Path, cache: Path):
    env = os.environ | {"PYTHONPATH": str(checkout.resolve()), "HF_OOD_PROMPT_CACHE": str(cache)}
    command = [sys.executable, "-c", WORKER, model.resolve()]
    with subprocess.Popen(command, cwd=checkout, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def score(files: list[str]) -> list[float]:
            worker.stdin.write(json.dumps(files).encode() + b"\n")
            worker.stdin.flush()
            return json.loads(worker.stdout.readline())

        yield score


def scores_of(model, files: list[str]) -> list[float]:
    return [each.id_score for each in model.predict(files)]


def spread_over(folder: Path, count: int) -> list[str]:
    files = sorted(folder.resolve().glob("*/*"))
    return [str(files[index]) for index in np.linspace(0, len(files) - 1, min(count, len(files)), dtype=int)]


def runtimes(options, scratch: Path) -> None:
    """Each photo is seen once by each form, in rounds that alternate. A rate is their median."""
    os.environ["HF_OOD_PROMPT_CACHE"] = str(scratch / "cache")
    data = options.data / options.sets[0]
    known, near = (spread_over(data / split, options.photos // 2) for split in ("test", "near"))
    warm_up = spread_over(data / "train", 2)
    with release_scorer(options.release, options.model, scratch / "release cache") as release:
        source = load_model(options.model, device="cpu", dtype="float32", inference_only=True)
        forms = {"The release's `predict`": release, "The source in float32": partial(scores_of, source)}
        for title, quantize in (("Float", None), ("int8", "int8")):
            folder = export_onnx(source, scratch / title, quantize=quantize).parent
            for runtime in ("onnxruntime", "openvino"):
                export = ExportedDetector(folder, runtime=runtime)
                export.explain(warm_up[0])  # ONNX Runtime then packs its weights, as it does early in a long run.
                forms[f"{title} export on {export._engine.description}"] = partial(scores_of, export)
        for score in forms.values():
            score(warm_up)
        files = known + near
        scores = {title: [] for title in forms}
        rates = {title: [] for title in forms}
        for first in range(0, len(files), PHOTOS_A_ROUND):
            some = files[first : first + PHOTOS_A_ROUND]
            for title, score in forms.items():
                start = time.perf_counter()
                scores[title] += score(some)
                rates[title].append(len(some) / (time.perf_counter() - start))

    release_rate = np.median(rates["The release's `predict`"])
    exact = np.array(scores["The source in float32"])
    exact_auroc = 100 * auroc(exact[: len(known)], exact[len(known) :])
    print(f"{options.sets[0]}: {len(known)} known photos and {len(near)} look-alikes.\n")
    print("| | Photos a second | Times the release | Near AUROC | Less the source's | Scores move: mean, most |")
    print("|---" * 6 + "|")
    for title, own in scores.items():
        rate = np.median(rates[title])
        area = 100 * auroc(own[: len(known)], own[len(known) :])
        moves = np.abs(own - exact)
        print(
            f"| {title} | {rate:.1f} | {rate / release_rate:.2f} | {area:.2f} | {area - exact_auroc:+.2f} | "
            f"{moves.mean():.1g}, {moves.max():.1g} |"
        )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--speed", action="store_true", help="Run it on an idle machine.")
    arguments.add_argument("--release", type=Path, help="A checkout of the release to compare with.")
    arguments.add_argument("--model", type=Path, help="A model of the first of --sets, which that release can open.")
    arguments.add_argument("--photos", type=int, default=160, help="With --release: half known, half look-alikes.")
    parsed = arguments.parse_args()
    if bool(parsed.release) != bool(parsed.model) or (parsed.release and parsed.speed):
        arguments.error("Give --release and --model together, and without --speed.")
    with TemporaryDirectory() as folder:
        if parsed.release:
            runtimes(parsed, Path(folder))
        else:
            (speed if parsed.speed else quality)(parsed, Path(folder))
