"""Made-up features in which one knows what tells the classes apart."""

import torch
from torch.nn.functional import normalize

from hf_ood_prompt.fewshot.examples import Examples, Photo, Role, Words
from hf_ood_prompt.fewshot.fit import fit_head
from hf_ood_prompt.fewshot.weights import TERMS

SIZE = 48


class Task:
    """Each part of a photo is what all share, plus `last` or `middle` times its class's own direction, plus noise."""

    def __init__(self, classes=5, last=0.5, middle=0.5, seed=0, pose=0):
        self.generator, self.classes, self.strengths = torch.Generator().manual_seed(seed), classes, (last, middle)
        self.common, self.centres = self.directions(2), self.directions(2, classes + 3)
        self.poses = pose * self.directions(3) if pose else None

    def directions(self, *shape):
        return normalize(torch.randn(*shape, SIZE, generator=self.generator), dim=-1)

    def photos(self, labels):
        """The three classes after the known ones are look-alikes."""
        parts = [
            common + strength * centres[labels] + 0.4 * self.directions(len(labels))
            for common, centres, strength in zip(self.common, self.centres, self.strengths, strict=True)
        ]
        if self.poses is not None:
            parts = [
                part + torch.randn(len(labels), 3, generator=self.generator) / 3**0.5 @ self.poses for part in parts
            ]
        return torch.cat([normalize(part, dim=-1) for part in parts], dim=1)

    def known(self, each=20):
        labels = torch.arange(self.classes).repeat_interleave(torch.as_tensor(each))
        return self.photos(labels), labels

    def unknown(self):
        return self.photos(self.classes + torch.arange(3).repeat(20))

    def head(self, *args, **options):
        return fit_head(self.examples(*args, **options)).head

    def examples(self, shots=4, names="telling", held_out=0, terms=TERMS):
        """Names are "telling", "codes" that fit no photo, or "misleading": they fit all photos, whatever the class."""
        own, other = self.centres[0, : self.classes], self.directions(self.classes)
        texts = {"telling": self.common[0] + own, "codes": other - self.common[0], "misleading": self.common[0] + other}
        texts = normalize(texts[names], dim=-1)
        photos = [
            Photo(row, str(int(label)), role=role)
            for role, count in ((Role.SUPPORT, shots), (Role.CALIBRATION, held_out))
            for row, label in zip(*self.known(count), strict=True)
        ]
        return Examples(
            scale=30.0,
            parts={"last_layer": (0, SIZE), "middle_layer": (SIZE, 2 * SIZE)},
            terms=list(terms),
            classes=tuple(map(str, range(self.classes))),
            zero_shot=texts,
            names=texts,
            null_prompt=self.directions(1)[0],
            prompts=torch.cat([texts, self.directions(2)]),
            candidates=words(texts[:0]),
            negatives=words(texts[:0]),
            photos=tuple(photos),
            training={"settings": {}},
        )


def words(embeddings):
    return Words(tuple(f"word {row}" for row in range(len(embeddings))), embeddings)
