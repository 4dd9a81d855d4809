"""Made-up features in which one knows what tells the classes apart."""

import torch
from torch.nn.functional import normalize

from hf_ood_prompt.idlike.corrections import Corrections
from hf_ood_prompt.idlike.evidence.fitting import TERMS
from hf_ood_prompt.idlike.head import IDLikeHead

SIZE = 48


class Task:
    """Each part of a photo is what all share, plus `last` or `middle` times its class's own direction, plus noise."""

    def __init__(self, classes=5, last=0.5, middle=0.5, seed=0):
        self.generator, self.classes, self.strengths = torch.Generator().manual_seed(seed), classes, (last, middle)
        self.common, self.centres = self.directions(2), self.directions(2, classes + 3)

    def directions(self, *shape):
        return normalize(torch.randn(*shape, SIZE, generator=self.generator), dim=-1)

    def photos(self, labels):
        """The three classes after the known ones are look-alikes."""
        parts = [
            common + strength * centres[labels] + 0.4 * self.directions(len(labels))
            for common, centres, strength in zip(self.common, self.centres, self.strengths, strict=True)
        ]
        return torch.cat([normalize(part, dim=-1) for part in parts], dim=1)

    def known(self, each=20):
        labels = torch.arange(self.classes).repeat_interleave(torch.as_tensor(each))
        return self.photos(labels), labels

    def unknown(self):
        return self.photos(self.classes + torch.arange(3).repeat(20))

    def head(self, shots=4, names="telling", held_out=0, terms=TERMS):
        """Names are "telling", "codes" that fit no photo, or "misleading": they fit all photos, whatever the class."""
        own, other = self.centres[0, : self.classes], self.directions(self.classes)
        texts = {"telling": self.common[0] + own, "codes": other - self.common[0], "misleading": self.common[0] + other}
        texts = normalize(texts[names], dim=-1)
        (features, labels), (spare, spare_labels) = self.known(shots), self.known(held_out)
        return IDLikeHead(
            scale=30.0,
            parts={"last_layer": (0, SIZE), "middle_layer": (SIZE, 2 * SIZE)},
            terms=list(terms),
            zero_shot=texts,
            names=texts,
            blank=self.directions(1)[0],
            prompts=torch.cat([texts, self.directions(2)]),
            mined=texts[:0],
            negatives=texts[:0],
            shots=features,
            shot_labels=labels,
            outliers=features[:0],
            corrections=Corrections.none(SIZE),
            held_out=spare,
            held_out_labels=spare_labels,
        )
