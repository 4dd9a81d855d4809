"""Times `predict` beside the CPU's rate for matrix products, the bare tower and another checkout, in one run.

    git worktree add ../release COMMIT
    python benchmarks/cpu_limit.py MODEL PHOTOS ../release

MODEL is a saved model that both checkouts can open, and PHOTOS a folder. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import hf_ood_prompt
from hf_ood_prompt.images.files import iter_image_paths

INSTRUCTIONS = ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16", "neon", "sve", "bf16")
MATRIX_SIDE = 2048
# In a process of its own, for either checkout. It gives the seconds of the best round, and the predictions.
PREDICT = """
import json, sys, time
from hf_ood_prompt import load_model
folder, rounds, warm_up, *photos = sys.argv[1:]
model = load_model(folder, inference_only=True, device="cpu")
model.predict(photos[: int(warm_up)])
times = []
for _ in range(int(rounds)):
    start = time.perf_counter()
    predictions = model.predict(photos)
    times.append(time.perf_counter() - start)
print(json.dumps([min(times), [[each.label, each.is_ood, each.id_score] for each in predictions]]))
"""


def seconds(work: Callable[[], Any], rounds: int) -> float:
    """The best of some rounds."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def python_in(checkout: Path, *arguments: object) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=checkout, env=environment, text=True)


def operations_a_photo(config: Any) -> float:
    """In the matrix products of the tower's layers, attention included."""
    tokens = (config.image_size // config.patch_size) ** 2
    width = config.hidden_size
    a_token = 4 * width**2 + 2 * width * config.intermediate_size + 2 * tokens * width
    return 2 * config.num_hidden_layers * tokens * a_token


def limit_and_bare_tower(backbone: Any) -> tuple[float, float]:
    """In photos a second. The bare tower is that of transformers, with all its weights in the dtype."""
    matrix = torch.randn(MATRIX_SIDE, MATRIX_SIDE).to(backbone.dtype)
    rate = 2 * MATRIX_SIDE**3 / seconds(lambda: matrix @ matrix.T, 10)
    pixels = torch.randn(4, 3, backbone.image_size, backbone.image_size).to(backbone.dtype)
    tower = backbone.model.vision_model.to(backbone.dtype)
    with torch.no_grad():
        bare = len(pixels) / seconds(lambda: tower(pixels), 4)
    return rate / operations_a_photo(backbone.model.config.vision_config), bare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="of photos")
    parser.add_argument("release", type=Path, help="the other checkout")
    parser.add_argument("--photos", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=2, help="the best one counts")
    args = parser.parse_args()
    model = args.model.resolve()
    files = list(iter_image_paths([args.folder.resolve()]))
    photos = files[:: max(1, len(files) // args.photos)][: args.photos]
    checkouts = {"Our": Path(hf_ood_prompt.__file__).parents[1], "The release's": args.release.resolve()}

    backbone = hf_ood_prompt.load_model(model, inference_only=True, device="cpu").backbone
    capabilities = torch.cpu.get_capabilities()
    instructions = ", ".join(name for name in INSTRUCTIONS if capabilities.get(name))
    print(f"Instructions: {instructions}. Threads: {torch.get_num_threads()}. In {backbone.dtype}.\n")
    # In bfloat16, the weights are packed after about 20 photos.
    warm_up = 4 if backbone.dtype == torch.float32 else 24
    limit, bare = limit_and_bare_tower(backbone)
    rates = {"The matrix rate": limit, "The bare tower, batches of 4": bare}
    predictions, starts = [], []
    for name, checkout in checkouts.items():
        taken, predicted = json.loads(python_in(checkout, "-c", PREDICT, model, args.rounds, warm_up, *photos))
        rates[f"{name} `predict`"] = len(photos) / taken
        predictions.append(predicted)
        command = ("-m", "hf_ood_prompt.cli", "predict", model, photos[0], "--device", "cpu")
        starts.append(seconds(lambda checkout=checkout, command=command: python_in(checkout, *command), args.rounds))

    print("| | Photos a second | Of the matrix rate |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.2f} | {rate / limit:.0%} |")
    ours, theirs = predictions
    differing = sum(own[:2] != other[:2] for own, other in zip(ours, theirs, strict=True))
    gaps = np.abs([own[2] - other[2] for own, other in zip(ours, theirs, strict=True)])
    print(f"\n{differing} of {len(photos)} decisions differ from the release's.")
    print(f"Scores differ by {gaps.mean():.1e} on average, and by {gaps.max():.1e} at most.")
    print(
        f"`predict` on one photo, as a whole process: {starts[0]:.1f} s, and {starts[1]:.1f} s in the release "
        f"({starts[0] / starts[1]:.2f} of it)."
    )


if __name__ == "__main__":
    main()
