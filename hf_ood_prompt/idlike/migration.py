"""Heads of format version 1, as today's terms. That version kept these constants in its code."""

from typing import Any

import torch
from torch import Tensor

from ..backbones.features import LAST_LAYER
from ..detection.head import Head
from .corrections import Corrections
from .evidence.fitting import NAMES, NEGATIVES, OOD_PROMPTS, OUTLIERS, PROMPTS, TERMS
from .evidence.fusion import Fusion, Weighted
from .evidence.names import Names
from .evidence.negatives import Negatives
from .evidence.ood_prompts import OodPrompts
from .evidence.outliers import Outliers
from .evidence.prompt_odds import PromptOdds
from .evidence.prompts import Prompts
from .evidence.prototypes import Prototypes
from .head import IDLikeHead

CONTRAST, PROMPT_WEIGHT = 0.7, 0.2
NEGATIVE_WEIGHT, NEGATIVE_MARGIN_LOGITS, OUTLIER_MARGIN = 0.8, 3.0, 0.1


def head_from_version_1(tensors: dict[str, Tensor], record: dict[str, Any]) -> IDLikeHead:
    """It decides as it did. Its shots have the last layer alone, and it kept no held-out photos."""
    own: dict[str, Any] = {name: value for name, value in tensors.items() if not name.startswith("fusion.")}
    old = {name.removeprefix("fusion."): value for name, value in tensors.items() if name not in own}
    head = IDLikeHead(
        **own,
        **Head.fields_from(record),
        negative_words=record["negative_words"],
        parts={LAST_LAYER: (0, len(own["blank"]))},
        terms=list(TERMS) if record["fused"] else None,
        corrections=Corrections.none(len(own["blank"])),
        mined=own["names"][:0],
        held_out=own["shots"][:0],
        held_out_labels=own["shot_labels"][:0],
    )
    ones = torch.ones(len(head.names))
    terms = {"prompt_odds": Weighted.in_score(PromptOdds(), ones), PROMPTS: Weighted(Prompts(0 * ones), 0 * ones, ones)}
    if old:
        prototypes, weights = _prototypes(old)
        if record["fused"]:
            weighted = {
                NAMES: (Names(0 * ones), (old["names"] * head.names).sum(-1)),
                LAST_LAYER: (prototypes, head.scale * weights),
                PROMPTS: (Prompts(0 * ones), PROMPT_WEIGHT * ones),
                OOD_PROMPTS: (OodPrompts(0 * ones), PROMPT_WEIGHT * ones),
            }
            terms = {name: Weighted(term, weight, weight) for name, (term, weight) in weighted.items()}
        terms[OUTLIERS] = Weighted.in_score(Outliers.beside(prototypes, OUTLIER_MARGIN), head.scale * ones)
    blank_fit = float(head.logits(head.shots, head.blank[None]).sum()) / max(1, len(head.shots))
    terms[NEGATIVES] = Weighted.in_score(Negatives((blank_fit + NEGATIVE_MARGIN_LOGITS) * ones), NEGATIVE_WEIGHT * ones)
    head.fitted = Fusion(terms)
    return head


def _prototypes(old: dict[str, Tensor]) -> tuple[Prototypes, Tensor]:
    """The term and its weights [K], which that version had multiplied into `contrasts` and `offsets`."""
    prototypes = old["prototypes"]
    unweighted = prototypes - CONTRAST * (prototypes.sum(0) - prototypes) / max(1, len(prototypes) - 1)
    weights = old["contrasts"].norm(dim=-1) / unweighted.norm(dim=-1)
    removed, directions = torch.linalg.eigh(torch.eye(len(old["whitening"])) - old["whitening"].double())
    # What is smaller is the rounding of the saved matrix.
    kept = max(1, int((removed > 1e-6).sum()))
    directions = (removed.clamp(min=0).sqrt() * directions).T[-kept:].float().contiguous()
    return Prototypes(0, directions, prototypes, CONTRAST, -old["offsets"] / weights), weights
