"""Draws the demo's picture from a model's decisions. The README's docs/images/at-work.jpg is a copy of it."""

from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from hf_ood_prompt import IDLikeCLIP


def draw_decisions(model: IDLikeCLIP, photos: Path, picture: Path) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[1, 2], wspace=0.05)
    left.suptitle("A few photos of each class", weight="bold")
    for name, axes in zip(model.class_names, left.subplots(2, 2).flat, strict=True):
        shots = Image.new("RGB", (456, 456), "white")
        for place, file in enumerate(sorted((photos / "train" / name).iterdir())[:4]):
            shots.paste(Image.open(file), (232 * (place % 2), 232 * (place // 2)))
        axes.imshow(shots)
        axes.set_title(name)
        axes.axis("off")

    right.suptitle("What it says about new images", weight="bold")
    folders = [*sorted((photos / "test").iterdir()), *sorted((photos / "unknown").iterdir())[:4]]
    files = [folder / f"{place % 6:02}.jpg" for place, folder in enumerate(folders)]
    for file, prediction, axes in zip(files, model.predict(files), right.subplots(2, 4).flat, strict=True):
        axes.imshow(Image.open(file))
        text, colour = ("none of these", "#b34700") if prediction.is_ood else (prediction.label, "#0f766e")
        axes.set_title(text, color=colour, weight="bold")
        axes.axis("off")
    figure.savefig(picture, dpi=120, pil_kwargs={"quality": 88})
