"""The terms of each recipe, and the default's weights for one task. docs/detector.md has the reasons."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ..backbones.features import CENTRE, ENCODER, LAST_LAYER, MIDDLE_LAYER, REGIONS
from ..errors import InputError, check_choice, quoted
from .conditions import Conditions
from .cross_validation import Fold, OutOfFold, Separation, folds_of, label_separation, score_separation
from .fusion import Fusion, Weighted
from .support import SupportSet
from .terms.names import Names, name_trust
from .terms.names_alone import NamesAlone
from .terms.negatives import Negatives
from .terms.ood_prompts import OodPrompts
from .terms.outliers import Outliers
from .terms.prompt_odds import PromptOdds
from .terms.prompts import Prompts
from .terms.prototypes import Prototypes
from .terms.regions import RegionPrototypes
from .terms.term import Term
from .terms.words import Words

NAMES, PROMPTS, OOD_PROMPTS, WORDS = "names", "prompts", "ood_prompts", "words"
NEGATIVES, OUTLIERS, NAMES_ALONE = "negatives", "outliers", "names_alone"
FOCUS = "focus"
LEARNED = (PROMPTS, OOD_PROMPTS)
TERMS = (NAMES, LAST_LAYER, MIDDLE_LAYER, ENCODER, CENTRE, FOCUS, *LEARNED, WORDS)

# With this many left-out shots, a d-prime is known to about 0.1, and more folds would only cost time.
ENOUGH_TO_WEIGH = 120
# Priors stand in where the shots are too few to tell. That of names is in logits.
NAMES_PRIOR = Separation(d_prime=2.2, spread=2.5)
# That of prototypes is for many shots; n shots have n / (n + 1) of it.
PRIOR_D_PRIME = {LAST_LAYER: 2.5, MIDDLE_LAYER: 1.1, ENCODER: 2.5, CENTRE: 1.8, FOCUS: 1.8}
# 1 - cosine between two photos of a class: as such, and as a share of that to the nearest other class.
TYPICAL_DISTANCE = {LAST_LAYER: 0.2, MIDDLE_LAYER: 0.2, ENCODER: 0.4, CENTRE: 0.2, FOCUS: 0.2}
DISTANCE_TO_NEAREST, SPREAD_OF_DISTANCE = 0.6, 0.35
TYPICAL_SHARPNESS, ONE_SHOT_SHARE = 3.0, 0.3
# Only names that are trusted this far are cross-validated.
LEAST_TRUST = 0.5
# However well they cross-validate, names get at most this many times the shots' share.
NAMES_TO_SHOTS = 2.5
LEAST_D_PRIME = 0.2
# These take shares of the names' weight. They have seen all shots, so they would look too good out of fold.
PROMPT_SHARE, WORD_SHARE = 0.2, 0.4
# How far a name clears its bar, in logits. With no photos, the threshold's rule at 95% asks just that it clear it.
TYPICAL_LEAD = 5.14
NEGATIVE_WEIGHT = 0.8  # for each logit
OUTLIER_MARGIN = 0.1


@dataclass
class _Validated:
    term: Term
    out_of_fold: OutOfFold
    score: Separation
    label: Separation
    prior: Separation
    trust: Tensor
    """[K], from 0 to 1: how far it can speak for each class."""
    usual: float | None = None
    """Of prototypes: their mean evidence over the classes, on known photos."""


def terms_of_photos(parts: Collection[str]) -> list[str]:
    """Those that features with these parts allow."""
    return [FOCUS if part == REGIONS else part for part in parts]


def check_terms(terms: Collection[str], parts: Collection[str]) -> None:
    for name in terms:
        check_choice("term", name, TERMS)
    usable = [NAMES, *terms_of_photos(parts)]
    if not set(usable) & set(terms):
        raise InputError(f"The terms must include one of {quoted(usable, 10)}.")


def paper_fusion(support: SupportSet) -> Fusion:
    """The learned prompts alone, and what the user named or showed."""
    ones = torch.ones(len(support.names))
    terms = {
        "prompt_odds": Weighted.in_score(PromptOdds(), ones),
        PROMPTS: Weighted(Prompts(0 * ones), 0 * ones, ones),
        NEGATIVES: Weighted.in_score(Negatives.fit(support), NEGATIVE_WEIGHT * ones),
    }
    if len(support.shots) and len(support.outliers):
        last = Prototypes.fit(support, support.parts[LAST_LAYER])
        outliers = Outliers.beside(last, OUTLIER_MARGIN, support.outliers)
        terms[OUTLIERS] = Weighted.in_score(outliers, support.scale * ones)
    return Fusion(terms)


def fit_fusion(support: SupportSet, terms: Collection[str] = TERMS) -> Fusion:
    """A typical photo of a known class scores about 0, and the unit is about the spread of such photos' scores."""
    shown = (support.counts > 0).float()
    validated = _validate_terms(support, terms) if shown.any() else {}
    fused, label_scale = _terms_of_shots(validated, support, terms) if validated else ({}, TYPICAL_SHARPNESS)
    if not shown.all():
        fused = {
            name: replace(w, weight=shown * w.weight, label_weight=shown * w.label_weight) for name, w in fused.items()
        }
        weight = (1 - shown) / NAMES_PRIOR.spread
        term = NamesAlone.fit(support, TYPICAL_LEAD, NAMES_PRIOR.spread)
        fused[NAMES_ALONE] = Weighted(term, weight, label_scale * weight, 1 - float(shown.mean()))
    usual = {name: each.usual for name, each in validated.items() if each.usual is not None}
    return Fusion(fused, Conditions.fit(support, usual))


def names_share(support: SupportSet, terms: Collection[str]) -> float:
    """The most that the names weigh, from 0 to 1: in any class's score, or in the label. It needs no word or prompt."""
    if not support.counts.all():
        return 1.0
    validated = _validate_terms(support, terms)
    if NAMES not in validated:
        return 0.0
    in_score = float(_score_weights(validated)[NAMES].max()) * validated[NAMES].score.spread
    if support.counts.max() == 1:
        return in_score  # The label then has the score's weights.
    total = sum(each.label.share + _last_resort(name) for name, each in validated.items())
    return max(in_score, validated[NAMES].label.share / max(total, 1e-12))


def _validate_terms(support: SupportSet, terms: Collection[str]) -> dict[str, _Validated]:
    folds = list(folds_of(support, ENOUGH_TO_WEIGH))
    validated = {NAMES: _validate_names(support, folds)} if NAMES in terms else {}
    for name in terms_of_photos(support.parts):
        if name in terms:
            validated[name] = _validate_prototypes(support, folds, name)
    if NAMES in validated and LAST_LAYER in validated:
        validated[NAMES].score = _on_all_classes(validated[NAMES], validated[LAST_LAYER])
    return validated


def _terms_of_shots(
    validated: dict[str, _Validated], support: SupportSet, terms: Collection[str]
) -> tuple[dict[str, Weighted], float]:
    """Also how many of the label's logits make one unit of the score."""
    has_folds = bool((support.counts > 1).any())
    weights = _score_weights(validated)
    label_weights = _label_weights(validated, support) if has_folds else _one_shot_label_weights(validated, weights)
    fused = {
        name: Weighted(each.term, weights[name], label_weights[name], float(weights[name].mean()) * each.score.spread)
        for name, each in validated.items()
    }
    if names := fused.get(NAMES):
        if PROMPTS in terms:
            fused[NAMES] = names.part(1 - PROMPT_SHARE, names.term)
            fused[PROMPTS] = names.part(PROMPT_SHARE, Prompts.fit(support))
        for name, fit, share in ((OOD_PROMPTS, OodPrompts.fit, PROMPT_SHARE), (WORDS, Words.fit, WORD_SHARE)):
            if name in terms:
                fused[name] = Weighted.in_score(fit(support), share * names.weight, share * names.share)
    ones = torch.ones(len(support.names))
    fused[NEGATIVES] = Weighted.in_score(Negatives.fit(support), NEGATIVE_WEIGHT / NAMES_PRIOR.spread * ones)
    last = validated.get(LAST_LAYER)
    if len(support.outliers) and last and isinstance(last.term, Prototypes):
        outliers = Outliers.beside(last.term, 2 * last.score.spread, support.outliers)
        fused[OUTLIERS] = Weighted.in_score(outliers, ones / last.score.spread)
    return fused, sum(float(label_weights[name].mean()) * each.score.spread for name, each in validated.items())


def _validate_names(support: SupportSet, folds: list[Fold]) -> _Validated:
    term, trust = Names.fit(support), name_trust(support)
    trusted, shown = trust >= LEAST_TRUST, support.counts > 0
    # Trusted names are not fitted to their own shots, so even a class's only shot can test them.
    out_of_fold = OutOfFold.of(support, Names.fit, folds or [Fold(support, torch.arange(len(support.shots)))])
    score = score_separation(out_of_fold.among(trusted), trusted, NAMES_PRIOR)
    label = label_separation(
        out_of_fold, shown, Separation(NAMES_PRIOR.d_prime * float(trust[shown].mean()), NAMES_PRIOR.spread)
    )
    return _Validated(term, out_of_fold, score, label, NAMES_PRIOR, trust)


def _validate_prototypes(support: SupportSet, folds: list[Fold], part: str) -> _Validated:
    term = (
        RegionPrototypes.where_shots_differ(support) if part == FOCUS else Prototypes.fit(support, support.parts[part])
    )
    shown = support.counts > 0
    out_of_fold = OutOfFold.of(support, term.refit, folds)
    distance = _distance_within_class(term.prototypes[shown], part)
    each = len(support.shots) / int(shown.sum())
    prior = Separation(PRIOR_D_PRIME[part] * each / (each + 1), SPREAD_OF_DISTANCE * distance)
    if folds:
        baseline = out_of_fold.known.mean()
        mean = out_of_fold.with_own[:, shown].mean()
    else:
        evidence = term.evidence(support.shots, support)
        baseline = evidence.gather(1, support.shot_labels[:, None]).mean() - distance
        mean = evidence[:, shown].mean() - (1 - term.contrast) * distance / int(shown.sum())
    term = replace(term, baseline=baseline.expand(len(shown)).clone())
    score, label = score_separation(out_of_fold, shown, prior), label_separation(out_of_fold, shown, prior)
    return _Validated(term, out_of_fold, score, label, prior, shown.float(), float(mean - baseline))


def _on_all_classes(names: _Validated, shots: _Validated) -> Separation:
    """Names are tested on trusted classes alone. Where the shots find those easier than all, they flatter names too."""
    trusted = names.trust >= LEAST_TRUST
    if torch.equal(trusted, shots.trust > 0):
        return names.score
    among_trusted = score_separation(shots.out_of_fold.among(trusted), trusted, shots.prior)
    ratio = max(shots.score.d_prime, LEAST_D_PRIME) / max(among_trusted.d_prime, LEAST_D_PRIME)
    return replace(names.score, d_prime=min(1, ratio) * names.score.d_prime)


def _distance_within_class(prototypes: Tensor, part: str) -> float:
    """A guess, from how far apart the classes are."""
    means = normalize(prototypes, dim=-1)
    if len(means) < 2:
        return TYPICAL_DISTANCE[part]
    nearest = float(1 - (means @ means.T).fill_diagonal_(-1).amax(-1).mean())
    return min(max(DISTANCE_TO_NEAREST * nearest, 1e-4), TYPICAL_DISTANCE[part])


def _score_weights(validated: dict[str, _Validated]) -> dict[str, Tensor]:
    """Each class's shares add up to 1, so one without a usable name leans on its shots."""
    shares = {name: (each.score.share + _last_resort(name)) * each.trust for name, each in validated.items()}
    if NAMES in shares and LAST_LAYER in shares:
        of_shots = torch.stack([share for name, share in shares.items() if name != NAMES]).sum(0)
        shares[NAMES] = torch.minimum(shares[NAMES], NAMES_TO_SHOTS * of_shots)
    total = torch.stack(list(shares.values())).sum(0).clamp(min=1e-12)
    return {name: share / total / validated[name].score.spread for name, share in shares.items()}


def _label_weights(validated: dict[str, _Validated], support: SupportSet) -> dict[str, Tensor]:
    shares = {name: each.label.share + _last_resort(name) for name, each in validated.items()}
    total = max(sum(shares.values()), 1e-12)
    weights = {name: share / total / validated[name].label.spread for name, share in shares.items()}
    # A fold lacks a shot of each class, and so is less sure than the whole: n shots give n / (n + 1) of the d-prime.
    shots = float(support.counts[support.counts > 1].float().mean())
    sharpness = _sharpness(validated, weights) * (shots**2 / (shots**2 - 1)) ** 2
    return {name: torch.full_like(validated[name].trust, sharpness * weight) for name, weight in weights.items()}


def _one_shot_label_weights(validated: dict[str, _Validated], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Nothing can be left out. A lone shot is far less sure than it looks, unless a trusted name agrees with it."""
    trust = float(validated[NAMES].trust.mean()) if NAMES in validated else 0.0
    agreeing = validated[NAMES].out_of_fold if trust else None
    right = float((agreeing.with_own.argmax(-1) == agreeing.labels).float().mean()) if agreeing else 0.0
    sharpness = TYPICAL_SHARPNESS * (ONE_SHOT_SHARE + (1 - ONE_SHOT_SHARE) * trust * right**2)
    return {name: sharpness * weight for name, weight in weights.items()}


def _last_resort(name: str) -> float:
    """Where no term tells anything, the shots still decide."""
    return 0.01 if name == LAST_LAYER else 0.0


def _sharpness(validated: dict[str, _Validated], weights: dict[str, float]) -> float:
    """The factor at which the softmax best foretells the left-out shots' classes."""
    labels = next(iter(validated.values())).out_of_fold.labels
    logits = torch.stack([weight * validated[name].out_of_fold.with_own for name, weight in weights.items()]).sum(0)
    factors = TYPICAL_SHARPNESS * 2 ** torch.linspace(-5, 1.5, 27)
    # Even where every left-out shot came out right, the next one may not.
    losses = [cross_entropy(factor * logits, labels, label_smoothing=1 / (len(labels) + 2) ** 2) for factor in factors]
    return float(factors[torch.stack(losses).argmin()])
