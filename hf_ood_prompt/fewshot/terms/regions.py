"""Prototypes of a part of the photo. With r_i(x) the regions of a 7 x 7 grid, they are fitted on

sum over i of a_i(x) r_i(x)        a(x) = softmax(standardised(r(x) . probe) * sharpness)

The attention a follows a probe that the shots choose: the direction from the average region to those that recur
within a class and not in the others. All classes share it, so it also finds the object in a look-alike.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...backbones.base import GRID
from ...backbones.features import REGIONS
from ..support import SupportSet
from .prototypes import Prototypes

# Logits for each standard deviation among a photo's regions. A handful of regions then get most of the attention.
SHARPNESS = 2.0
# Less than for the whole photo: a region that is unlike every class is itself a sign of something unknown.
CONTRAST = 0.3
# Matching is quadratic in the shots, and one probe serves all classes, so a sample of them is enough.
MOST_MATCHED, MOST_MATCHED_A_CLASS = 64, 8


@dataclass(frozen=True, kw_only=True)
class RegionPrototypes(Prototypes):
    probe: Tensor
    """[width]: what the telling regions have in common."""
    sharpness: float

    @classmethod
    def where_shots_differ(cls, support: SupportSet, cosine: float | None = None) -> Self:
        (start, stop), probe = support.parts[REGIONS], fit_probe(support)
        regions = _regions(support.shots, start, stop)
        pooled = _pooled(regions, _attention(regions, probe, SHARPNESS))
        return replace(cls.of_rows(pooled, support, start, cosine, probe=probe, sharpness=SHARPNESS), contrast=CONTRAST)

    def refit(self, support: SupportSet) -> Self:
        """With a new probe, which would otherwise have seen the shots that are left out."""
        fitted = self.where_shots_differ(support, self.within_class_cosine)
        return replace(fitted, contrast=self.contrast, baseline=self.baseline)

    def _regions(self, features: Tensor) -> Tensor:
        return _regions(features, self.start, self.start + GRID**2 * len(self.probe))

    def attention(self, features: Tensor) -> Tensor:
        """[N, regions], which sum to 1."""
        return _attention(self._regions(features), self.probe, self.sharpness)

    def part(self, features: Tensor) -> Tensor:
        return _pooled(self._regions(features), self.attention(features))


def fit_probe(support: SupportSet) -> Tensor:
    """[width]: from the mean region towards those that tell the classes apart.

    A region tells its class if the other shots of that class have a close match for it, wherever that lies, and the
    shots of other classes do not.
    """
    rows = _matched_rows(support.shot_labels)
    regions, labels = _regions(support.shots[rows], *support.parts[REGIONS]), support.shot_labels[rows]
    regions = regions - regions.mean((0, 1))
    matches = _best_matches(normalize(regions, dim=-1))
    same, other = (labels[:, None] == labels).float().fill_diagonal_(0), (labels[:, None] != labels).float()
    telling = (matches * (normalize(same, 1) - normalize(other, 1))[:, None]).sum(-1)
    return normalize(((SHARPNESS * _standardised(telling)).softmax(-1)[..., None] * regions).sum((0, 1)), dim=0)


def _best_matches(regions: Tensor) -> Tensor:
    """[shot, region, other shot]: the largest cosine. Each pair of shots is multiplied once, and serves both."""
    matches = regions.new_empty(len(regions), GRID**2, len(regions))
    for shot, own in enumerate(regions):
        cosines = regions[shot:] @ own.T  # [other shot, its region, own region]
        matches[shot, :, shot:], matches[shot:, :, shot] = cosines.amax(1).T, cosines.amax(2)
    return matches


def _matched_rows(labels: Tensor) -> Tensor:
    """Several shots each of as many classes as there is room for, spread over all of them."""
    classes = labels.unique()
    classes = classes[torch.linspace(0, len(classes) - 1, min(len(classes), MOST_MATCHED // 4)).long()]
    each = min(MOST_MATCHED_A_CLASS, MOST_MATCHED // len(classes))
    return torch.cat([(labels == label).nonzero()[:each, 0] for label in classes])


def _regions(features: Tensor, start: int, stop: int) -> Tensor:
    return features[:, start:stop].unflatten(1, (GRID**2, (stop - start) // GRID**2))


def _standardised(values: Tensor) -> Tensor:
    return normalize(values - values.mean(-1, keepdim=True), dim=-1, eps=1e-5) * values.shape[-1] ** 0.5


def _attention(regions: Tensor, probe: Tensor, sharpness: float) -> Tensor:
    return (sharpness * _standardised(regions @ probe)).softmax(-1)


def _pooled(regions: Tensor, attention: Tensor) -> Tensor:
    return normalize((attention[:, None] @ regions)[:, 0], dim=-1)
