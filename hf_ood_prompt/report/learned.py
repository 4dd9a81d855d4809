"""What prompt learning did, from the record of a training run."""

from collections.abc import Mapping, Sequence
from typing import Any

from .thumbnails import mined_crops

NO_PROMPTS = (
    "No prompts were learned in this model's last training. `fit` and `train` skip them where the class names get "
    "next to no weight, and with --crops 0. To learn them regardless, give --steps."
)


def learning_sentences(training: Mapping[str, Any]) -> list[str]:
    settings = training.get("settings", {})
    if not settings.get("steps"):
        return [NO_PROMPTS]
    if not settings.get("num_ood_prompts"):
        return ["This recipe learns only the class prompts. It has no OOD prompts, and mines no outlier crops."]
    sentences = [f"Training took {settings['steps']:,} steps to learn {settings['num_ood_prompts']:,} OOD prompts."]
    if shares := training.get("quality", {}).get("relies_on"):
        sentences.append(f"They carry {shares.get('ood_prompts', 0):.0%} of the score's weight.")
    if "prompt_words" not in training:
        sentences.append("This model has no record of what lies nearest them. Train it again to get one.")
    return sentences


def learning_facts(training: Mapping[str, Any], class_names: Sequence[str], train_images: Any) -> dict[str, Any]:
    """For the macro in learned.html."""
    examples = training.get("crops", [])
    photos = mined_crops(examples, train_images)
    prompts: list[dict[str, Any]] = [{"words": words, "crops": []} for words in training.get("prompt_words", ())]
    for photo in photos if prompts else ():
        for crop in photo["near"]:
            prompts[crop["prompt"]]["crops"].append(crop | {"label": photo["label"]})
    return {
        "class_names": class_names,
        "prompts": prompts,
        "photos": [photo for photo in photos if photo["id"]],
        "has_crops": bool(examples),
        "lost": len(examples) - len(photos),
    }
