"""Prints how an int8 export decides beside its source (seed 0), and with --speed how fast each form is."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tasks import Table, parser, trained

from hf_ood_prompt import export_onnx, load_images, load_model
from hf_ood_prompt.metrics import auroc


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


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--speed", action="store_true", help="Run it on an idle machine.")
    with TemporaryDirectory() as folder:
        parsed = arguments.parse_args()
        (speed if parsed.speed else quality)(parsed, Path(folder))
