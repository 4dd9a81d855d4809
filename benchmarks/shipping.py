"""Prints the size of a model of many classes, and what predicting one photo with it costs beyond a small model.

The backbone is the real one, but the photos' features and the texts' embeddings are made up, so nothing is encoded to
build the models. Each prediction runs in a new process. The peak memory is read from /proc, so this needs Linux."""

import argparse
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, OODPromptWarning, load_model
from hf_ood_prompt.backbones.features import REGIONS
from hf_ood_prompt.fewshot.examples import Examples, Photo
from hf_ood_prompt.fewshot.fit import fit_head
from hf_ood_prompt.fewshot.support import Words
from hf_ood_prompt.fewshot.weights import TERMS
from hf_ood_prompt.fewshot.words import FEWEST_WORDS, MOST_WORDS, WORDS_A_CLASS

SHOTS = 4
FEW_CLASSES = 4


def near(centres: Tensor) -> Tensor:
    """Unit rows, each with a cosine of about 0.7 to its centre."""
    return normalize(normalize(centres, dim=-1) + normalize(torch.randn_like(centres), dim=-1), dim=-1)


def made_up_photos(names: Tensor, parts: dict[str, tuple[int, int]]) -> Tensor:
    """[classes, SHOTS, F]. A class's photos are alike in each part, and like its name, so that every term counts."""
    columns = []
    for part, (start, stop) in parts.items():
        centres = names if start == 0 else torch.randn(len(names), stop - start)
        rows = near(centres[:, None].repeat(1, SHOTS, 1))
        columns.append(rows.half().float() if part == REGIONS else rows)
    return torch.cat(columns, dim=-1)


def made_up_examples(model: IDLikeCLIP) -> Examples:
    adapter = model._adapter
    classes = tuple(model.class_names)
    size = model.backbone.embedding_size

    def texts(count: int) -> Tensor:
        return normalize(torch.randn(count, size), dim=-1)

    names = texts(len(classes))
    word_count = min(MOST_WORDS, max(FEWEST_WORDS, WORDS_A_CLASS * len(classes)))
    words = tuple(f"word {index}" for index in range(word_count))
    photos = []
    for name, rows in zip(classes, made_up_photos(names, adapter.parts), strict=True):
        photos += [Photo(row, name, f"{len(photos) + index:064x}") for index, row in enumerate(rows)]
    return Examples(
        scale=model.backbone.scale,
        parts=adapter.parts,
        terms=list(TERMS),
        null_prompt=texts(1)[0],
        classes=classes,
        zero_shot=near(names),
        names=names,
        prompts=torch.cat([near(names), texts(len(adapter.prompts) - len(classes))]),
        method=adapter.config.method,
        negatives=Words((), texts(0)),
        candidates=Words(words, texts(len(words))),
        photos=tuple(photos),
    )


def build(classes: int, folder: Path) -> None:
    torch.manual_seed(0)
    config = IDLikeConfig(class_names=[f"thing {index}" for index in range(classes)])
    model = IDLikeCLIP.from_backbone(None, config, device="cpu")
    fitted = fit_head(made_up_examples(model))
    model._adapter.restore(fitted.head, fitted.examples, model.active_adapter)
    model.save_pretrained(folder / "whole")
    model.save_pretrained(folder / "shipped", with_examples=False)
    print(f"{classes:,} classes: {len(model.mined_words):,} words; terms {', '.join(model.head.fusion.terms)}")


def predict_one(folder: Path) -> tuple[float, float]:
    """The process's peak memory in MB, and the CPU seconds to load the model and predict."""
    start = time.process_time()
    load_model(folder, device="cpu", inference_only=True).predict(Image.new("RGB", (640, 480), "teal"))
    seconds = time.process_time() - start
    # getrusage would give the parent's peak, which a new process inherits.
    kibibytes = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kibibytes) * 1024 / 1e6, seconds


def in_new_process(folder: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(predict_one, folder).result()


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e6


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--classes", type=int, default=1000)
    arguments.add_argument("--rounds", type=int, default=3, help="Predictions with each model. The median is shown.")
    options = arguments.parse_args()
    warnings.simplefilter("ignore", OODPromptWarning)
    rows, costs = [], []
    for classes in (FEW_CLASSES, options.classes):
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            build(classes, folder)
            runs = [in_new_process(folder / "shipped") for _ in range(options.rounds)]
            peak, seconds = map(median, zip(*runs, strict=True))
            sizes = f"{megabytes(folder / 'shipped'):.2f} MB | {megabytes(folder / 'whole'):.2f} MB"
        rows.append(f"| {classes:,} | {sizes} | {peak:,.0f} MB | {seconds:.1f} s |")
        costs.append((peak, seconds))
    print("| Classes | Shipped | With examples | Peak memory | CPU time |\n|---|---|---|---|---|", *rows, sep="\n")
    memory, seconds = (large - small for small, large in zip(*costs, strict=True))
    print(f"Beyond the small model: {memory:+.0f} MB and {seconds:+.1f} s")


if __name__ == "__main__":
    main()
