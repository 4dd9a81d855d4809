"""Train an ID-like adapter, measure it, and use it.

accelerate launch examples/train_idlike.py                     # the demo below, on drawn signs
accelerate launch examples/train_idlike.py DATA --output DIR   # your photos: any flags of `hf-ood-prompt train`
"""

import os
import sys
from pathlib import Path

import torch
from accelerate import PartialState
from demo_data import make_demo_data
from demo_picture import draw_decisions

from hf_ood_prompt import fit
from hf_ood_prompt.cli import main


def demo(folder: Path, backbone: str = "google/siglip-base-patch16-224") -> None:
    photos = folder / "photos"
    # One folder a class. Four photos of each are the shots; the others set the threshold.
    model = fit(photos / "train", backbone, shots=4, output=folder / "model", overwrite=True)
    if not PartialState().is_main_process:
        return

    figures = model.evaluate(photos / "test", {"other signs": photos / "unknown"}).summary()
    known = figures["id"]
    unknown = figures["ood"]["other signs"]
    draw_decisions(model, photos, folder / "decisions.jpg")
    print(f"\nLearned {', '.join(model.class_names)} from 4 photos each.")
    print(f"Of {known['images']} new photos of these signs, it names {known['accuracy']:.0%} rightly ", end="")
    print(f"and accepts {known['accepted']:.0%}.")
    print(f"Of {unknown['images']} photos of other signs, it rejects {1 - unknown['accepted']:.0%}.")
    print(f"The model is in {folder / 'model'}. For a picture of its decisions, open {folder / 'decisions.jpg'}")


if __name__ == "__main__":
    if torch.get_num_threads() == 1:  # as `accelerate launch` leaves it, however many cores there are
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
    if sys.argv[1:]:
        main(["train", *sys.argv[1:]])
    else:
        processes = PartialState(cpu=not torch.accelerator.is_available())
        if processes.is_local_main_process:
            make_demo_data(Path("out/demo/photos"))
        processes.wait_for_everyone()
        demo(Path("out/demo"))
