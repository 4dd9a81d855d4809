"""Times an answer in the app, with 30 classes and 1,000 photos. Photos are drawn, and the backbone has random weights.

Its features have the size of the default backbone's. Encoding is not timed. It also measures the size of the project.
"""

import argparse
import io
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import transformers
from PIL import Image

from hf_ood_prompt.app.opening import open_workspace
from hf_ood_prompt.app.views import workspace_view


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processor", default="google/siglip-base-patch16-224", help="Lends its tokenizer.")
    parser.add_argument("--classes", type=int, default=30)
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--later", action="store_true", help="Train on 2 photos a class, and add the rest afterwards.")
    parser.add_argument("--steps", type=int, default=9, help="How many answers to give.")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.processor)
        tower = {"hidden_size": 768, "intermediate_size": 32, "num_hidden_layers": 1}
        text = tower | {"vocab_size": len(tokenizer), "max_position_embeddings": 32}
        config = transformers.SiglipConfig(text_config=text, vision_config=tower | {"image_size": 32, "patch_size": 8})
        processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32})
        for part in (transformers.SiglipModel(config), tokenizer, processor):
            part.save_pretrained(Path(folder, "backbone"))
        space = open_workspace(Path(folder, "project"), None, None, backbone=str(Path(folder, "backbone")))
        patterns = rng.integers(0, 256, (options.classes, 32, 32, 3))

        def photo(label: int) -> str:
            pixels = rng.normal(patterns[label], 40).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
            return space.project.store(file.getvalue(), "photo.png")

        cards = {f"c{k}": [photo(k) for _ in range(k, options.photos, options.classes)] for k in range(options.classes)}
        for name, photos in cards.items():
            space.add_class(name, photos[:2] if options.later else photos)
        space.train()
        for name, photos in cards.items() if options.later else ():
            space.assign(photos[2:], name)
        space.review(
            pool := [photo(index % options.classes) for index in range(max(options.steps, options.photos // 5))]
        )
        workspace_view(space)
        seconds = []
        for index, answered in enumerate(pool[: options.steps]):
            start = time.perf_counter()
            space.assign([answered], f"c{index % options.classes}")
            workspace_view(space)
            shown = time.perf_counter()
            space.finish_saving()
            seconds.append((shown - start, time.perf_counter() - shown))
        project = space.project
        model_size = megabytes(project.models.folder / str(project.step.model))
        size = megabytes(project.folder)
        photo_size = megabytes(project.folder / "photos") + megabytes(project.folder / "pictures")
        whole_size = photo_size
        for name in project.models.made:
            with project.models.whole(name) as unpacked:
                assert unpacked is not None
                whole_size += megabytes(unpacked)
    answer, saving = np.median(seconds, axis=0)
    print(f"An answer, with {len(pool)} photos under review: {answer:.2f} s (median of {len(seconds)})")
    print(f"Saving its model, after the result is shown: {saving:.2f} s")
    print(f"The last model takes {model_size:.1f} MB, and the photos {photo_size:.1f} MB.")
    print(f"After {len(seconds)} answers the project takes {size:.1f} MB; with every model whole, {whole_size:.1f} MB.")


if __name__ == "__main__":
    main()
