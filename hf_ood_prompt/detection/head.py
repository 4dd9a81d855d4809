"""All that a decision needs beside the image's features."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import check_choice
from .explanation import Against, Attention
from .odin import OdinSettings
from .policy import ThresholdPolicy
from .reference import Reference
from .rule import Rule
from .scores import energy, logit_gap, max_logit, max_softmax
from .shift import Signs
from .thresholds import Threshold

DEFAULT, ODIN_SCORE, GL_MCM, PATCHES = "default", "odin", "gl_mcm", "prompt_patches"
PIXEL_SCORES = (ODIN_SCORE, GL_MCM, PATCHES)
Score = Callable[[Tensor], Tensor]
# Bounds the [rows, classes] and [rows, shots] matrices.
ROWS_AT_ONCE = 256


class Decisions(NamedTuple):
    logits: Tensor  # [N, K]
    scores: Tensor  # [N], the default score in float64
    terms: dict[str, Tensor]  # [N] each, which sum to the score
    familiarity: Tensor | None = None
    """[N]: the part of the score that is about the whole photo, before any relief for other conditions."""
    clarity: Tensor | None = None
    """[N], from 0 to 1: how far the photo is of the classes' general kind, and clearly of one of them."""


class Predicted(NamedTuple):
    """[N] each."""

    labels: Tensor
    confidences: Tensor
    scores: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Head(ABC):
    """Functions of [N, F] image features, on the CPU. Nothing writes into a head: each change makes a new one."""

    scale: float
    zero_shot: Tensor
    """[K, D]: each class in the usual template, for the baselines."""
    policy: ThresholdPolicy = field(default_factory=ThresholdPolicy)
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    reference: Reference | None = None
    odin: OdinSettings = field(default_factory=OdinSettings)
    training: dict[str, Any] | None = None
    """The data and settings of the run, for the card."""
    results: dict[str, Any] | None = None
    """The summary of an evaluation, for the card."""
    examples_digest: str | None = None
    """Of a head that was read from a file: the checksum of the examples that were saved with it."""

    @abstractmethod
    def decide(self, features: Tensor) -> Decisions:
        """The label's logits and the default score, from one evaluation of each term."""

    @abstractmethod
    def training_logits(self, features: Tensor) -> Tensor:
        """[N, K + the outputs for outliers], as the model's `forward` gives them."""

    @abstractmethod
    def deciding_numbers(self) -> tuple[Mapping[str, Tensor], Any]:
        """All that `decide` reads: tensors by name, and the rest as JSON."""

    def checksum(self) -> str:
        """The same after saving and loading, on any device, and with or without the examples."""
        tensors, rest = self.deciding_numbers()
        digest = hashlib.sha256(json.dumps([self.scale, rest], sort_keys=True, default=float).encode())
        for name in sorted(tensors):
            digest.update(tensors[name].detach().float().numpy().astype("<f4").tobytes())
        return digest.hexdigest()

    @property
    def has_answers(self) -> bool:
        """Whether the default score decides some photos as their owner answered."""
        return False

    @property
    def patch_score(self) -> tuple[Tensor, Score] | None:
        """Where a score of patches stands in for the default one: texts [K, D], and a function of their cosines."""
        return None

    def is_standardised(self, score: str) -> bool:
        """Whether known photos score about 0, with a spread of about 1."""
        return False

    def embeddings(self, features: Tensor) -> Tensor:
        """[N, D]: the part that can be compared with text."""
        return features[:, : self.zero_shot.shape[1]]

    def softmax_logits(self, features: Tensor) -> Tensor:
        """[N, K]: the classifier that MSP and ODIN look at."""
        return self.decide(features).logits

    def scores(self) -> dict[str, Score]:
        """Every score of features, by name. Those that need pixels are not among them."""

        def of_logits(score: Score) -> Score:
            return lambda x: score(self.softmax_logits(x))

        return {
            DEFAULT: lambda x: self.decide(x).scores,
            "msp": of_logits(max_softmax),
            "max_logit": of_logits(max_logit),
            "energy": of_logits(energy),
            "logit_gap": of_logits(logit_gap),
            "mcm": lambda x: max_softmax(self.embeddings(x) @ self.zero_shot.T),
            "zero_shot_max_logit": lambda x: max_logit(self.scale * self.embeddings(x) @ self.zero_shot.T),
        }

    def against(self, features: Tensor, terms: Mapping[str, float]) -> Against | None:
        """For one row [1, F] and its terms: the word or outlier that lowers its default score most."""
        return None

    def attention(self, features: Tensor) -> Attention | None:
        """For one row [1, F]: where the default score looked."""
        return None

    def similarity_space(self, features: Tensor) -> Tensor:
        """Unit rows that are close where photos are likely to have the same answer."""
        return self.embeddings(features)

    def class_groups(self) -> dict[str, list[int]]:
        """Sets of classes whose results are reported apart."""
        return {}

    def has_score(self, name: str) -> bool:
        """A score that needs the shots is missing where the model was opened without its examples."""
        return name in PIXEL_SCORES or name in self.scores()

    def score_name(self, name: str | None) -> str:
        """The name as `scores` spells it: "Max-Logit" is max_logit."""
        spellings = {plain_name(known): known for known in (*self.scores(), ODIN_SCORE, GL_MCM)}
        if self.patch_score:
            spellings |= {DEFAULT: PATCHES, plain_name(PATCHES): PATCHES}
        name = name or DEFAULT
        name = spellings.get(plain_name(name), name)
        check_choice("score", name, spellings.values())
        return name

    def threshold_value(self, name: str) -> float | None:
        return self.thresholds[name].value if name in self.thresholds else None

    def rule(self, name: str) -> Rule:
        threshold = self.thresholds.get(name)
        if threshold is None:
            return Rule(name, None)
        return Rule(name, threshold.value, threshold.certificate, spread=float(self.is_standardised(name)))

    @torch.autocast("cpu", enabled=False)  # The thresholds were set in full precision.
    def score(self, features: Tensor, name: str = DEFAULT) -> Tensor:
        """[N], in float64."""
        function = self.scores()[name]
        return torch.cat([function(rows) for rows in features.split(ROWS_AT_ONCE)])

    @torch.autocast("cpu", enabled=False)
    def predict(self, features: Tensor) -> Predicted:
        """Each row's best class, its probability, and the default score."""
        parts = []
        for rows in features.split(ROWS_AT_ONCE):
            decisions = self.decide(rows)
            confidences, labels = decisions.logits.double().softmax(-1).max(-1)
            parts.append((labels, confidences, decisions.scores))
        return Predicted(*map(torch.cat, zip(*parts, strict=True)))

    @torch.autocast("cpu", enabled=False)
    def signs(self, features: Tensor) -> list[Signs]:
        """For each row, what tells other conditions from other things. Empty for a head that cannot tell."""
        rule = self.rule(DEFAULT)
        found = []
        for rows in features.split(ROWS_AT_ONCE):
            found += signs_of(self.decide(rows), rule)
        return found

    def record(self) -> dict[str, Any]:
        """The fields that every head has, but `zero_shot`, as JSON."""
        return {
            "scale": self.scale,
            "policy": asdict(self.policy),
            "thresholds": {name: asdict(threshold) for name, threshold in self.thresholds.items()},
            "reference": self.reference and asdict(self.reference),
            "odin": asdict(self.odin),
            "training": self.training,
            "results": self.results,
            "examples": self.examples_digest,
        }

    @staticmethod
    def fields_in(record: Mapping[str, Any]) -> dict[str, Any]:
        """The reverse of `record`."""
        return {
            "scale": record["scale"],
            "policy": ThresholdPolicy(**record["policy"]),
            "thresholds": {name: Threshold(**threshold) for name, threshold in record["thresholds"].items()},
            "reference": record["reference"] and Reference(**record["reference"]),
            "odin": OdinSettings(**record["odin"]),
            "training": record["training"],
            "results": record["results"],
            "examples_digest": record["examples"],
        }


def signs_of(decisions: Decisions, rule: Rule) -> list[Signs]:
    if decisions.familiarity is None or decisions.clarity is None:
        return []
    rejected = [bool(rule.is_ood(score)) for score in decisions.scores.tolist()]
    labels = decisions.logits.argmax(-1).tolist()
    return list(map(Signs, labels, rejected, decisions.familiarity.tolist(), decisions.clarity.tolist()))


def plain_name(score: str) -> str:
    return "".join(filter(str.isalnum, score.lower()))
