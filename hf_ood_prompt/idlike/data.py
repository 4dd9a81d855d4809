"""The encoded photos of a run, and the batches that methods make of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..backbones.base import Backbone
from ..backbones.precision import autocast
from ..embedding.image_set import ImageSet
from ..fewshot.examples import Photo, Role
from ..images.decoding import ImageSource
from ..images.threads import map_ahead
from ..images.views import cut_view, decode_for, draw_views
from ..mining.miner import MinedCrops
from ..training.photos import TrainingPhotos

MOST_KEPT_BYTES = 2**30


@dataclass
class PatchViews:
    """Random crops with their patches. Those of a large task do not fit in memory, so they are encoded as needed."""

    backbone: Backbone
    sources: Sequence[ImageSource]
    crops: int
    seed: int
    _kept: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    @torch.no_grad()
    def __call__(self, rows: list[int], epoch: int) -> Tensor:
        """[rows, 1 + P, D]: each crop's embedding, then its patches'."""
        backbone, index = self.backbone, epoch % self.crops

        def pixels(row: int) -> Tensor:
            image = decode_for(self.sources[row], backbone.image_size)
            view = draw_views(image, index + 1, self.seed)[index]
            return backbone.preprocess([cut_view(image, view, backbone.image_size)])

        found = {row: self._kept[row, index] for row in rows if (row, index) in self._kept}
        if missing := [row for row in rows if row not in found]:
            batch = torch.cat(list(map_ahead(pixels, missing))).to(backbone.device, backbone.model.dtype)
            with autocast(backbone.device, backbone.dtype):
                encoded = normalize(backbone.patch_embeddings(batch).float(), dim=-1).half()
            found |= zip(missing, encoded, strict=True)
            if (len(self._kept) + len(missing)) * encoded[0].nbytes <= MOST_KEPT_BYTES:
                self._kept |= {(row, index): found[row] for row in missing}
        return torch.stack([found[row] for row in rows]).float()


@dataclass
class IDLikeData:
    photos: TrainingPhotos
    shots: Tensor  # [shots, F]
    mined: MinedCrops
    """Of the shots that the prompts learn from. The rows of a batch count among these."""
    labels: Tensor  # [mined shots]
    held_out: Tensor  # [photos, F]
    outliers: Tensor  # [photos, F], those that the user gave
    size: int
    """D, the embedding's part of the features."""
    patch_views: PatchViews | None = None
    uncropped: list[int] = field(default_factory=list)
    """Rows of `shots` that the prompts learn from too, but only as whole photos."""

    def batch(self, rows: list[int]) -> dict[str, list[int]]:
        """The method makes the batch, once the step knows its epoch."""
        return {"rows": rows}

    def mined_crops(self, rows: list[int], with_whole_photos: bool) -> dict[str, Tensor]:
        """Each shot also brings its share of the given outliers and the uncropped shots, so an epoch sees them all."""
        views = [self.mined.embedding[rows, None]] * with_whole_photos + [self.mined.id_embeddings[rows]]
        known = torch.cat([each[..., : self.size] for each in views], dim=1)
        given = [self.outliers[row :: len(self.labels)] for row in rows]
        outliers = [self.mined.outlier_embeddings[rows].flatten(0, 1), *given]
        whole = [shot for row in rows for shot in self.uncropped[row :: len(self.labels)]]
        labels = self.labels[rows].repeat_interleave(known.shape[1])
        return {
            "id_embeds": torch.cat([known.flatten(0, 1), self.shots[whole, : self.size]]),
            "labels": torch.cat([labels, torch.as_tensor(self.photos.shots.labels)[whole]]),
            "outlier_embeds": torch.cat([each[:, : self.size] for each in outliers]),
        }

    def views(self, rows: list[int], epoch: int) -> dict[str, Tensor]:
        """One random crop of each shot: the next one in each epoch."""
        if self.patch_views:
            views = self.patch_views(rows, epoch)
            return {"id_embeds": views[:, 0], "patch_embeds": views[:, 1:], "labels": self.labels[rows]}
        crops = self.mined.id_embeddings
        return {"id_embeds": crops[rows, epoch % crops.shape[1], : self.size], "labels": self.labels[rows]}

    def crops_of(self, shots: Sequence[Photo]) -> Tensor | None:
        """[shots, views, F], of which only a class's only shot is read. None without such a shot that has crops."""
        rows = {digest: row for row, digest in enumerate(self.mined.digest)}
        counts = Counter(photo.label for photo in shots)
        alone = [photo for photo in shots if counts[photo.label] == 1]
        if not alone or not all(photo.digest in rows for photo in alone):
            return None
        crops = torch.cat([self.mined.id_embeddings, self.mined.outlier_embeddings], dim=1)
        return crops[[rows.get(photo.digest, 0) for photo in shots]]

    def as_examples(self, class_names: Sequence[str]) -> list[Photo]:
        def labelled(features: Tensor, photos: ImageSet) -> Iterator[tuple[Tensor, str, str]]:
            assert photos.labels is not None
            return zip(features, (class_names[label] for label in photos.labels), photos.digests, strict=True)

        outliers = dict(zip(self.photos.outliers.digests, self.outliers, strict=True)) if self.photos.outliers else {}
        mined = {*self.mined.digest, *(self.photos.shots.digests[row] for row in self.uncropped)}
        return [
            *(Photo(*each, guides_words=each[2] in mined) for each in labelled(self.shots, self.photos.shots)),
            *(Photo(*each, Role.CALIBRATION) for each in labelled(self.held_out, self.photos.held_out)),
            *(Photo(features, None, digest, answered=True) for digest, features in outliers.items()),
        ]
