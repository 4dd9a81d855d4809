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

from hf_ood_prompt import IDLikeCLIP, IDLikeConfig, IDLikeTrainer, IDLikeTrainingArguments, load_images
from hf_ood_prompt.cli import main


def demo(folder: Path) -> None:
    # One folder a class. Four photos of each are the shots; the others set the threshold.
    photos = load_images(folder / "photos/train")
    args = IDLikeTrainingArguments(folder / "model", shots=4, save_strategy="no")
    config = IDLikeConfig(class_names=photos.features["label"].names)
    model = IDLikeCLIP.from_backbone("google/siglip-base-patch16-224", config)
    model.print_trainable_parameters()

    trainer = IDLikeTrainer(
        model=model,
        args=args,
        train_dataset=photos,
        eval_dataset=load_images(folder / "photos/test"),
        eval_ood_datasets={"other symbols": load_images(folder / "photos/unknown")},
    )
    trainer.train()
    evaluation = trainer.evaluation()
    model.save_pretrained(folder / "model")  # or model.push_to_hub("user/name")
    if not trainer.is_world_process_zero():
        return
    print(f"\n{evaluation}\n")

    model = IDLikeCLIP.from_pretrained(folder / "model")
    images = [min((folder / "photos" / split).glob("*/*.jpg")) for split in ("test", "unknown")]
    for image, prediction in zip(images, model.predict(images), strict=True):
        verdict = "rejected: none of these" if prediction.is_ood else f"accepted as {prediction.label}"
        print(f"{image}: {verdict} (score {prediction.id_score:.1f}, threshold {model.threshold:.1f})")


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
