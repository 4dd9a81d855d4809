"""Classify photos of classes that only a table describes, and abstain when unsure.

python examples/train_selective.py SEEN UNSEEN ATTRIBUTES.csv
"""

import sys

from hf_ood_prompt import SelectiveZeroShot, load_images

if len(sys.argv) != 4:
    sys.exit(__doc__)
seen, unseen, table = load_images(sys.argv[1]), load_images(sys.argv[2]), sys.argv[3]

model = SelectiveZeroShot.fit(seen, table, coverage=0.7)
model.save_pretrained("out/selective")
print(model.validation_text())

print(model.evaluate(unseen, table))
(prediction,) = model.predict(unseen[0]["image"], table, explain=3)
print("Unsure, but perhaps" if prediction.abstained else "This is", prediction.label, "for", prediction.attributes)
