"""Train a segmenter on base classes, and then teach it others from five masks each.

python examples/train_segmenter.py TRAIN TEST CLASSES.txt NOVEL...
"""

import sys

from hf_ood_prompt import (
    FewShotSegmenter,
    SegmenterConfig,
    SegmenterTrainer,
    SegmenterTrainingArguments,
    load_masked_images,
)

if len(sys.argv) < 5:
    sys.exit(__doc__)
train, test = load_masked_images(sys.argv[1]), load_masked_images(sys.argv[2])

base = FewShotSegmenter.from_backbone(None, SegmenterConfig(class_names=sys.argv[3], novel=sys.argv[4:]))
SegmenterTrainer(base, SegmenterTrainingArguments("out/base", save_strategy="no"), train_dataset=train).train()
base.save_pretrained("out/base")

model = base.adapt(train, shots=5)
model.save_pretrained("out/segmenter")

evaluation = model.evaluate(test)
print(evaluation)
evaluation.save_report("out/segmenter.html")
model.predict(test[0]["image"])[0].save("out/mask.png")
