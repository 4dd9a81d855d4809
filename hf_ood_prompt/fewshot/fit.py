"""From examples to a head. This is the only place where a few-shot model is fitted."""

from dataclasses import replace

import torch

from .examples import Examples
from .head import FewShotHead
from .quality import estimate_quality
from .thresholds import fit_thresholds
from .validation import Validation


def fit_head(examples: Examples, earlier: FewShotHead | None = None) -> FewShotHead:
    """Terms and weights, then thresholds on the scores as they finally are, then quality figures at those thresholds.

    `earlier` only saves fitting the terms again where the evidence is the same.
    """
    return fit_and_validate(examples, earlier)[0]


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_and_validate(examples: Examples, earlier: FewShotHead | None = None) -> tuple[FewShotHead, Validation]:
    head = FewShotHead.of(examples, earlier)
    validation = Validation.of(head)
    head = replace(head, thresholds=fit_thresholds(head, validation) | dict(examples.given_thresholds))
    return replace(head, quality=examples.training and estimate_quality(head, validation)), validation
