from hf_ood_prompt import LongTailConfig, LongTailDetector, LongTailTrainer, LongTailTrainingArguments, load_images
from tests import tiny

COLOURS = {**tiny.KNOWN, "white": (250, 250, 250), "yellow": (240, 240, 20)}
COUNTS = {"red": 50, "green": 35, "blue_sky": 15, "white": 5, "yellow": 2}


def make_trainer(backbone, data, output, config=None, outliers=True, rows=None, **arguments):
    photos = load_images(data / "train")
    photos = photos if rows is None else photos.select(rows)
    model = LongTailDetector.from_backbone(backbone, LongTailConfig(photos.features["label"].names, **config or {}))
    args = LongTailTrainingArguments(output, **{"save_strategy": "no", "disable_tqdm": True, **arguments})
    return LongTailTrainer(model, args, train_dataset=photos, outlier_dataset=data / "outliers" if outliers else None)
