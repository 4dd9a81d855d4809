"""Times training and `predict` beside another checkout, and an update beside a cold training.

    git worktree add ../release COMMIT
    python benchmarks/against_release.py DATA ../release

Each command is a whole process with an empty cache, on DATA/pets with 4 shots. Run it on an idle machine.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hf_ood_prompt import load_model


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def command(checkout: Path, cache: Path, *arguments: Any) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout), "HF_OOD_PROMPT_CACHE": str(cache)}
    line = [sys.executable, "-m", "hf_ood_prompt.cli", *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, cwd=checkout, env=environment, check=True, stdout=sys.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("other", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    pets, checkouts = options.data / "pets", {"other": options.other, "this": Path(__file__).resolve().parents[1]}
    with TemporaryDirectory() as folder:
        work, files = Path(folder), sorted(pets.glob("test/*/*"))[::3]
        train, predict = {}, {name: [] for name in checkouts}
        for name, checkout in checkouts.items():
            arguments = ["train", pets / "train", "--shots", 4, "--output", work / name]
            train[name] = command(checkout, work / f"{name}-cache", *arguments)
        for name in [*checkouts, *reversed(checkouts)]:
            predict[name].append(command(checkouts[name], work / "unused", "predict", work / name, *files))
        for title, times in (
            ("Cold training", train),
            (f"predict of {len(files)}", {n: min(t) for n, t in predict.items()}),
        ):
            print(
                f"{title}: {times['this']:.1f} s against {times['other']:.1f} s, {times['this'] / times['other']:.2f}"
            )

        os.environ["HF_OOD_PROMPT_CACHE"] = str(work / "this-cache")
        model, new = load_model(work / "this"), min((pets / "near").iterdir())
        *shots, photo = sorted(new.iterdir())[:5]
        model.embed(photo)
        adding = seconds(lambda: model.update(add={new.name: shots}))
        print(f"Adding a class with 4 photos: {adding:.1f} s, {adding / train['this']:.3f} of a cold training")
        print(f"A correction whose photo is encoded: {seconds(lambda: model.update(unknown=photo)):.2f} s")


if __name__ == "__main__":
    main()
