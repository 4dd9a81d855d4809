"""Times a default `fit` beside the encoding of its photos, and beside the `fit` of another checkout.

    git worktree add ../release COMMIT
    python benchmarks/training_time.py DATA ../release

Each figure is of a new process with an empty cache, and leaves out the imports. `fit` includes loading the backbone,
and encoding does not. Run it on an idle machine.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def measure(photos: str, shots: str, result: str) -> None:
    """In the process of one checkout: `fit`, and then the same photos through the same model, with another cache."""
    from hf_ood_prompt import IDLikeTrainer, fit  # noqa: F401  (`fit` would import the trainer while it is timed)

    listed = Path(result).with_name("shots.csv")
    start = time.perf_counter()
    model = fit(photos, shots=int(shots), list_shots=listed)
    figures = {"fit": time.perf_counter() - start}
    if os.environ.get("ALSO_ENCODE"):
        with listed.open(newline="", encoding="utf-8") as stream:
            files = [row["path"] for row in csv.DictReader(stream)]
        os.environ["HF_OOD_PROMPT_CACHE"] += "-encoding"
        start = time.perf_counter()
        model.embed(files)
        figures |= {"encoding": time.perf_counter() - start, "photos": len(files)}
    Path(result).write_text(json.dumps(figures))


def in_checkout(checkout: Path, photos: Path, shots: int, also_encode: bool = False) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        environment = os.environ | {
            "PYTHONPATH": str(checkout),
            "HF_OOD_PROMPT_CACHE": str(Path(folder, "cache")),
            "ALSO_ENCODE": "1" if also_encode else "",
        }
        line = [sys.executable, Path(__file__).resolve(), "--measure", photos, str(shots), result]
        subprocess.run(line, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
        return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("other", type=lambda path: Path(path).resolve())
    parser.add_argument("--nameless", default="leaves", help="A set on which the names get no weight.")
    parser.add_argument("--named", default="pets", help="A set on which they do.")
    parser.add_argument("--shots", type=int, default=4)
    options = parser.parse_args()
    this = Path(__file__).resolve().parents[1]

    own = in_checkout(this, options.data / options.nameless / "train", options.shots, also_encode=True)
    print(
        f"{options.nameless}: fit {own['fit']:.1f} s, encoding its {own['photos']} photos {own['encoding']:.1f} s, "
        f"ratio {own['fit'] / own['encoding']:.2f}"
    )
    photos = options.data / options.named / "train"
    other = in_checkout(options.other, photos, options.shots)["fit"]
    seconds = in_checkout(this, photos, options.shots)["fit"]
    print(f"{options.named}: fit {seconds:.1f} s, the other checkout's {other:.1f} s, ratio {seconds / other:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main()
