"""Write the folders of tests/saved_models for today's format, with what each model decides. All photos are drawn.

Run it from the repository's root: python -m scripts.write_saved_models
Run it only while that format is unreleased. The folders of a released format must never change.
"""

import itertools
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hf_ood_prompt import SelectiveZeroShot, export_onnx, load_images, load_model
from hf_ood_prompt.formats.exports import EXPORT_VERSION
from hf_ood_prompt.hub.formats import FORMAT_VERSION
from tests import tiny
from tests.longtail import training as longtail
from tests.segmentation import scenes

SAVED = Path("tests/saved_models")
BACKBONE = str(SAVED / "backbone")
IMAGES = [np.array(pixels, np.uint8) for pixels in json.loads((SAVED / "images.json").read_text())]
SCORES = ("default", "msp", "idlike", "knn")


def save(model: Any, kind: str) -> Path:
    folder = SAVED / f"v{FORMAT_VERSION}-{kind}"
    if folder.exists():
        shutil.rmtree(folder)
    model.save_pretrained(folder)
    # A save records the backbone's absolute path, which is of this machine alone.
    config = folder / "adapter_config.json"
    config.write_text(config.read_text().replace(json.dumps(str(Path(BACKBONE).resolve())), json.dumps(BACKBONE)))
    return folder


def expect(folder: Path, expected: Any) -> None:
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_few_shot(recipe: str, scratch: Path) -> None:
    data = {
        "negatives": ["wolf"],
        "outlier_dataset": scratch / "outliers",
        "eval_dataset": load_images(scratch / "test"),
        "eval_ood_datasets": {"other": scratch / "unknown"},
    }
    config = {"recipe": recipe, "num_ood_prompts": 4}
    words = {"words": 8} if recipe == "default" else {}
    photos = load_images(scratch / "train")
    model = tiny.train(BACKBONE, photos, scratch / recipe, config, data, crops=4, keep=1, max_steps=2, **words)
    if recipe == "default":
        model.update(add={"red": IMAGES[3]}, unknown=IMAGES[4])
    predictions = {score: [list(each) for each in model.predict(IMAGES, score=score)] for score in SCORES}
    expect(save(model, recipe), {"negative_words": list(model.head.negative_words), "predictions": predictions})


def write_long_tail(scratch: Path) -> None:
    trainer = longtail.make_trainer(BACKBONE, scratch, scratch / "longtail", {"hidden_size": 8})
    trainer.train()
    expect(save(trainer.model, "longtail"), [list(each) for each in trainer.model.predict(IMAGES)])


def write_selective(scratch: Path) -> None:
    def write_table(file: Path, colours: dict[str, tuple[int, ...]]) -> Path:
        rows = [",".join([name, *map(str, colour)]) for name, colour in colours.items()]
        file.write_text("\n".join(["class,reddish,greenish,bluish", *rows]) + "\n")
        return file

    colours = list(itertools.product((20, 130, 240), repeat=3))[::2]
    seen = {"c_" + "_".join(map(str, colour)): colour for colour in colours}
    photos = tiny.save_photos(scratch / "seen", seen, 4, seed=4)
    model = SelectiveZeroShot.fit(photos, write_table(scratch / "seen.csv", seen), BACKBONE)
    folder = save(model, "selective")
    table = write_table(folder / "attributes.csv", tiny.KNOWN)
    expect(folder, [list(each[:3]) for each in model.predict(IMAGES, table)])


def write_segmenter(scratch: Path) -> None:
    data = scenes.save_scenes(scratch / "scenes", 12, seed=0)
    sizes = {"width": 8, "layers": 1, "feed_forward": 8}
    model = scenes.train(BACKBONE, data, scratch / "segment", sizes, num_train_epochs=20).adapt(data, shots=1)
    folder = save(model, "segment")
    scenes.scene(np.random.default_rng(1))[0].save(folder / "photo.png")
    for name, transductive in (("inductive", False), ("transductive", True)):
        (mask,) = model.predict(folder / "photo.png", transductive=transductive)
        mask.save(folder / f"{name}.png")


def main() -> None:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        tiny.save_photos(scratch / "train", tiny.KNOWN, 12, seed=0)
        tiny.save_photos(scratch / "test", tiny.KNOWN, 7, seed=1)
        tiny.save_photos(scratch / "unknown", tiny.UNKNOWN, 5, seed=2)
        tiny.save_photos(scratch / "outliers", tiny.UNKNOWN, 2, seed=3)
        write_few_shot("default", scratch)
        write_few_shot("paper", scratch)
        write_long_tail(scratch)
        write_selective(scratch)
        write_segmenter(scratch)
    model = load_model(SAVED / f"v{FORMAT_VERSION}-default", backbone=BACKBONE)
    export_onnx(model, SAVED / f"v{EXPORT_VERSION}-export", overwrite=True)


if __name__ == "__main__":
    main()
