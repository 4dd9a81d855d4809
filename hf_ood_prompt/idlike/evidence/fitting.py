"""The terms of each recipe, and the default's weights for one task. docs/detector.md has the reasons."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...backbones.features import ENCODER, LAST_LAYER, MIDDLE_LAYER
from .fusion import Fusion, Weighted
from .names import Names, name_trust
from .names_alone import NamesAlone
from .negatives import Negatives
from .ood_prompts import OodPrompts
from .outliers import Outliers
from .prompt_odds import PromptOdds
from .prompts import Prompts
from .prototypes import Prototypes
from .term import Material, Term
from .weighing import Merit, Trials, folds, label_merit, score_merit
from .words import Words

NAMES, PROMPTS, OOD_PROMPTS, WORDS = "names", "prompts", "ood_prompts", "words"
NEGATIVES, OUTLIERS, NAMES_ALONE = "negatives", "outliers", "names_alone"
LEARNED = (PROMPTS, OOD_PROMPTS)
TERMS = (NAMES, LAST_LAYER, MIDDLE_LAYER, ENCODER, *LEARNED, WORDS)

# What is typical stands in where the shots are too few to tell. For names it is in logits.
TYPICAL_NAMES = Merit(separation=2.2, spread=2.5)
# That of prototypes is for many shots; n shots have n / (n + 1) of it.
TYPICAL_SEPARATION = {LAST_LAYER: 2.5, MIDDLE_LAYER: 1.1, ENCODER: 2.5}
# 1 - cosine between two photos of a class: as such, and as a share of that to the nearest other class.
TYPICAL_DISTANCE = {LAST_LAYER: 0.2, MIDDLE_LAYER: 0.2, ENCODER: 0.4}
DISTANCE_TO_NEAREST, SPREAD_OF_DISTANCE = 0.6, 0.35
TYPICAL_SHARPNESS = 3.0
# Only names that are trusted this far take part in the trials.
TRIED_TRUST = 0.5
# However the few trials went, names get at most this many times the shots' share.
NAMES_TO_SHOTS = 2.5
LEAST_SEPARATION = 0.2
# These take shares of the names' weight. They have seen all shots, so they would look too good in a trial.
PROMPT_SHARE, WORD_SHARE = 0.2, 0.4
# How far a name clears its bar, in logits. With no photos, the threshold's rule at 95% asks just that it clear it.
TYPICAL_LEAD = 5.14
NEGATIVE_WEIGHT = 0.8  # for each logit
OUTLIER_MARGIN = 0.1


@dataclass
class _Tried:
    term: Term
    trials: Trials
    score: Merit
    label: Merit
    typical: Merit
    say: Tensor
    """[K], from 0 to 1: how far it can speak for each class."""


def paper_fusion(material: Material) -> Fusion:
    """The learned prompts alone, and what the user named or showed."""
    ones = torch.ones(len(material.names))
    terms = {
        "prompt_odds": Weighted.in_score(PromptOdds(), ones),
        PROMPTS: Weighted(Prompts(0 * ones), 0 * ones, ones),
        NEGATIVES: Weighted.in_score(Negatives.fit(material), NEGATIVE_WEIGHT * ones),
    }
    if len(material.shots):
        outliers = Outliers.beside(Prototypes.fit(material, material.parts[LAST_LAYER]), OUTLIER_MARGIN)
        terms[OUTLIERS] = Weighted.in_score(outliers, material.scale * ones)
    return Fusion(terms)


def fit_fusion(material: Material, terms: Collection[str] = TERMS) -> Fusion:
    """A typical photo of a known class scores about 0, and the unit is about the spread of such photos' scores."""
    shown = (material.counts > 0).float()
    fused, label_scale = _terms_of_shots(material, terms) if shown.any() else ({}, TYPICAL_SHARPNESS)
    if not shown.all():
        fused = {
            name: replace(w, weight=shown * w.weight, label_weight=shown * w.label_weight) for name, w in fused.items()
        }
        weight = (1 - shown) / TYPICAL_NAMES.spread
        term = NamesAlone.fit(material, TYPICAL_LEAD, TYPICAL_NAMES.spread)
        fused[NAMES_ALONE] = Weighted(term, weight, label_scale * weight, 1 - float(shown.mean()))
    return Fusion(fused)


def _terms_of_shots(material: Material, terms: Collection[str]) -> tuple[dict[str, Weighted], float]:
    """Also how many of the label's logits make one unit of the score."""
    splits = list(folds(material))
    tried = {NAMES: _try_names(material, splits)} if NAMES in terms else {}
    tried |= {part: _try_prototypes(material, splits, part) for part in material.parts if part in terms}
    if NAMES in tried and LAST_LAYER in tried:
        tried[NAMES].score = _on_all_classes(tried[NAMES], tried[LAST_LAYER])
    weights = _score_weights(tried)
    # With one shot a class, the label has no trials of its own.
    label_weights = _label_weights(tried) if splits else {name: TYPICAL_SHARPNESS * w for name, w in weights.items()}
    fused = {
        name: Weighted(each.term, weights[name], label_weights[name], float(weights[name].mean()) * each.score.spread)
        for name, each in tried.items()
    }
    if names := fused.get(NAMES):
        if PROMPTS in terms:
            fused[NAMES] = names.part(1 - PROMPT_SHARE, names.term)
            fused[PROMPTS] = names.part(PROMPT_SHARE, Prompts.fit(material))
        for name, fit, share in ((OOD_PROMPTS, OodPrompts.fit, PROMPT_SHARE), (WORDS, Words.fit, WORD_SHARE)):
            if name in terms:
                fused[name] = Weighted.in_score(fit(material), share * names.weight, share * names.share)
    ones = torch.ones(len(material.names))
    fused[NEGATIVES] = Weighted.in_score(Negatives.fit(material), NEGATIVE_WEIGHT / TYPICAL_NAMES.spread * ones)
    if (last := tried.get(LAST_LAYER)) and isinstance(last.term, Prototypes):
        outliers = Outliers.beside(last.term, 2 * last.score.spread)
        fused[OUTLIERS] = Weighted.in_score(outliers, ones / last.score.spread)
    return fused, sum(float(label_weights[name].mean()) * each.score.spread for name, each in tried.items())


def _try_names(material: Material, splits: list[tuple[Material, Tensor]]) -> _Tried:
    term, trust = Names.fit(material), name_trust(material)
    trusted, shown = trust >= TRIED_TRUST, material.counts > 0
    # Trusted names are not fitted to their own shots, so even a class's only shot can try them.
    trials = Trials.run(material, Names.fit, splits or [(material, torch.arange(len(material.shots)))])
    score = score_merit(trials.among(trusted), trusted, TYPICAL_NAMES)
    label = label_merit(
        trials, shown, Merit(TYPICAL_NAMES.separation * float(trust[shown].mean()), TYPICAL_NAMES.spread)
    )
    return _Tried(term, trials, score, label, TYPICAL_NAMES, trust)


def _try_prototypes(material: Material, splits: list[tuple[Material, Tensor]], part: str) -> _Tried:
    term, shown = Prototypes.fit(material, material.parts[part]), material.counts > 0
    trials = Trials.run(material, term.refit, splits)
    shots = term.whitened(material.shots)
    distance = _distance_within_class(shots, material, part)
    each = len(shots) / int(shown.sum())
    typical = Merit(TYPICAL_SEPARATION[part] * each / (each + 1), SPREAD_OF_DISTANCE * distance)
    if splits:
        usual = trials.known.mean()
    else:
        usual = term.evidence(material.shots, material).gather(1, material.shot_labels[:, None]).mean() - distance
    term = replace(term, usual=usual.expand(len(shown)).clone())
    score, label = score_merit(trials, shown, typical), label_merit(trials, shown, typical)
    return _Tried(term, trials, score, label, typical, shown.float())


def _on_all_classes(names: _Tried, shots: _Tried) -> Merit:
    """Names are tried on trusted classes alone. Where the shots find those easier than all, they flatter names too."""
    trusted = names.say >= TRIED_TRUST
    if torch.equal(trusted, shots.say > 0):
        return names.score
    among_trusted = score_merit(shots.trials.among(trusted), trusted, shots.typical)
    ratio = max(shots.score.separation, LEAST_SEPARATION) / max(among_trusted.separation, LEAST_SEPARATION)
    return replace(names.score, separation=min(1, ratio) * names.score.separation)


def _distance_within_class(shots: Tensor, material: Material, part: str) -> float:
    """A guess, from how far apart the classes are."""
    means = torch.nn.functional.normalize(material.per_class(shots), dim=-1)[material.counts > 0]
    if len(means) < 2:
        return TYPICAL_DISTANCE[part]
    nearest = float(1 - (means @ means.T).fill_diagonal_(-1).amax(-1).mean())
    return min(max(DISTANCE_TO_NEAREST * nearest, 1e-4), TYPICAL_DISTANCE[part])


def _score_weights(tried: dict[str, _Tried]) -> dict[str, Tensor]:
    """Each class's shares add up to 1, so one without a usable name leans on its shots."""
    shares = {name: (each.score.share + _last_resort(name)) * each.say for name, each in tried.items()}
    if NAMES in shares and LAST_LAYER in shares:
        of_shots = torch.stack([share for name, share in shares.items() if name != NAMES]).sum(0)
        shares[NAMES] = torch.minimum(shares[NAMES], NAMES_TO_SHOTS * of_shots)
    total = torch.stack(list(shares.values())).sum(0).clamp(min=1e-12)
    return {name: share / total / tried[name].score.spread for name, share in shares.items()}


def _label_weights(tried: dict[str, _Tried]) -> dict[str, Tensor]:
    shares = {name: each.label.share + _last_resort(name) for name, each in tried.items()}
    total = max(sum(shares.values()), 1e-12)
    weights = {name: share / total / tried[name].label.spread for name, share in shares.items()}
    sharpness = _sharpness(tried, weights)
    return {name: torch.full_like(tried[name].say, sharpness * weight) for name, weight in weights.items()}


def _last_resort(name: str) -> float:
    """Where no term passes its trial, the shots still decide."""
    return 0.01 if name == LAST_LAYER else 0.0


def _sharpness(tried: dict[str, _Tried], weights: dict[str, float]) -> float:
    """The factor at which the softmax best foretells the left-out shots' classes."""
    labels = next(iter(tried.values())).trials.labels
    logits = torch.stack([weight * tried[name].trials.with_own for name, weight in weights.items()]).sum(0)
    factors = TYPICAL_SHARPNESS * 2 ** torch.linspace(-3, 1.5, 19)
    # Even where all trials came out right, the next one may not.
    losses = [cross_entropy(factor * logits, labels, label_smoothing=1 / (len(labels) + 2) ** 2) for factor in factors]
    return float(factors[torch.stack(losses).argmin()])
