"""Photos, decided by a model or an export, as a batch for `drift`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..detection.detector import Detector
from ..detection.head import ROWS_AT_ONCE
from ..detection.prediction import Prediction
from ..detection.predictor import Predictor, raise_unreadable
from ..detection.shift import Signs
from ..embedding.copies import originals
from ..embedding.embedder import Subset
from ..embedding.image_set import ImageSet, opened_table
from ..images.sources import Images, image_sources
from . import batches
from .batches import Batch, share_asked


def photo_batch(
    model: Predictor, images: Images, name: str, seen: Collection[str], notes: list[str], as_served: bool = False
) -> Batch:
    """`seen` has digests to leave out. With `as_served`, the scores are those of `predict`, as in a log."""
    sources = image_sources(opened_table(images))
    most = batches.MOST_PHOTOS
    if len(sources) > most:
        notes.append(f"Of the {len(sources):,} {name}, a random {most:,} were tested.")
        sources = Subset(sources, np.sort(np.random.default_rng(0).choice(len(sources), most, replace=False)))
    photos = ImageSet.of(sources, name, skip_unreadable=True)
    first = originals(photos.sketches)
    is_first = first == np.arange(len(first))
    is_seen = np.array([digest in seen for digest in photos.digests])
    if isinstance(model, Detector):
        is_seen |= model._memory.seen(photos.sources, photos.features(model.embedder())).trained_on
    rows = np.flatnonzero(is_first & ~is_seen)
    kept = Subset(photos.sources, rows)
    if not len(rows):
        batch = Batch(np.zeros(0), np.zeros(0, int))
    elif isinstance(model, Detector) and not as_served:
        batch = feature_batch(model, photos.features(model.embedder())[rows])
    else:
        batch = _served_batch(model, [photos.sources[row] for row in rows.tolist()])
    return replace(
        batch,
        sources=kept,
        digests=[photos.digests[row] for row in rows],
        left_out={
            "unreadable": photos.skipped,
            "copies": int((~is_first & ~is_seen).sum()),
            "seen": int(is_seen.sum()),
        },
        files=len(sources),
        most_repeats=int(np.bincount(first).max()),
    )


def feature_batch(model: Detector[Any], features: Tensor) -> Batch:
    head = model.head
    columns = (each.tolist() for each in head.predict(features))
    rule = model._rule()
    predictions = [
        Prediction(model.class_names[label], confidence, score, rule.is_ood(score))
        for label, confidence, score in zip(*columns, strict=True)
    ]
    batch = _predicted_batch(model, predictions)
    space = torch.cat([head.similarity_space(rows) for rows in features.split(ROWS_AT_ONCE)]).numpy()
    # A model that decides by patches has no rule for the scores of whole images.
    return replace(batch, space=space, signs=head.signs(features), asked=None if head.patch_score else batch.asked)


def _served_batch(model: Predictor, sources: Sequence[Any]) -> Batch:
    """As `predict` decides, but without its advice, which `drift` gives in its own words."""
    rule = model._rule_to_predict(None)
    outcomes: list[Any] = raise_unreadable(model._outcomes(sources, rule.score, None, explain=False))
    signs = [
        Signs(each.label, bool(rule.is_ood(each.id_score)), each.familiarity, each.clarity)
        for each in outcomes
        if each.familiarity is not None and each.clarity is not None
    ]
    return replace(_predicted_batch(model, [model._prediction(each, rule) for each in outcomes]), signs=signs)


def _predicted_batch(model: Predictor, predictions: Sequence[Prediction]) -> Batch:
    ids = {name: k for k, name in enumerate(model.class_names)}
    rule = model._rule()
    return Batch(
        scores=np.array([each.id_score for each in predictions]),
        labels=np.array([ids[each.label] for each in predictions]),
        asked=share_asked([rule.action(each) for each in predictions]) if rule.certificate else None,
    )
