"""Train a detector on classes of very unequal size.

python examples/train_longtail.py TRAIN TEST UNKNOWN [OUTLIERS]
"""

import sys

from hf_ood_prompt import LongTailConfig, LongTailDetector, LongTailTrainer, LongTailTrainingArguments, load_images

if not 4 <= len(sys.argv) <= 5:
    sys.exit(__doc__)
train, test, unknown, *outliers = map(load_images, sys.argv[1:])

model = LongTailDetector.from_backbone(None, LongTailConfig(class_names=train.features["label"].names))
args = LongTailTrainingArguments("out/longtail", save_strategy="no")
# Without example outliers, the trainer mines some from the training photos.
LongTailTrainer(model, args, train_dataset=train, outlier_dataset=outliers[0] if outliers else None).train()
model.save_pretrained("out/longtail")

print(model.evaluate(test, {"unknown": unknown}))
