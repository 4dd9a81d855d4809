"""All that a decision needs beside the image's embedding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..data.decoding import ImageSource
from ..errors import check_choice
from .odin import OdinSettings
from .thresholds import Threshold

DEFAULT, ODIN_SCORE = "default", "odin"
Score = Callable[[Tensor], Tensor]
# Bounds the [rows, classes] and [rows, shots] matrices.
ROWS_AT_ONCE = 256


@dataclass(kw_only=True)
class Head(ABC):
    """Functions of [N, D] image embeddings, on the CPU."""

    thresholds: dict[str, Threshold] = field(default_factory=dict)
    odin: OdinSettings = field(default_factory=OdinSettings)
    training: dict[str, Any] | None = None
    """The data and settings of the run, for the card."""
    results: dict[str, Any] | None = None
    """The summary of an evaluation, for the card."""

    @abstractmethod
    def class_logits(self, embeddings: Tensor) -> Tensor:
        """[N, K]"""

    @abstractmethod
    def scores(self) -> dict[str, Score]:
        """Every score of embeddings, by name; DEFAULT is among them. ODIN, which needs pixels, is not."""

    def softmax_logits(self, embeddings: Tensor) -> Tensor:
        """[N, K]: the classifier that MSP and ODIN look at."""
        return self.class_logits(embeddings)

    def trained_on(self, sources: Sequence[ImageSource], embeddings: Tensor) -> Tensor:
        """[N]: which rows are known to be training photos."""
        return torch.zeros(len(embeddings), dtype=torch.bool)

    def score_name(self, name: str | None) -> str:
        """The name as `scores` spells it: "Max-Logit" is max_logit."""
        spellings = {known.replace("_", ""): known for known in (*self.scores(), ODIN_SCORE)}
        name = name or DEFAULT
        name = spellings.get("".join(filter(str.isalnum, name.lower())), name)
        check_choice("score", name, spellings.values())
        return name

    @torch.autocast("cpu", enabled=False)  # The thresholds were set in full precision.
    def score(self, embeddings: Tensor, name: str = DEFAULT) -> Tensor:
        """[N], in float64."""
        function = self.scores()[name]
        return torch.cat([function(rows) for rows in embeddings.split(ROWS_AT_ONCE)])

    def threshold_value(self, name: str) -> float | None:
        return self.thresholds[name].value if name in self.thresholds else None

    @torch.autocast("cpu", enabled=False)
    def classify(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """The best class of each row, and its probability."""
        best = [self.class_logits(rows).double().softmax(-1).max(-1) for rows in embeddings.split(ROWS_AT_ONCE)]
        return torch.cat([rows.indices for rows in best]), torch.cat([rows.values for rows in best])

    def record(self) -> dict[str, Any]:
        """The fields of this base class, as JSON."""
        thresholds = {name: asdict(threshold) for name, threshold in self.thresholds.items()}
        return {"thresholds": thresholds, "odin": asdict(self.odin), "training": self.training, "results": self.results}

    def restore(self, record: dict[str, Any]) -> None:
        self.thresholds = {name: Threshold(**threshold) for name, threshold in record["thresholds"].items()}
        self.odin = OdinSettings(**record["odin"])
        self.training, self.results = record["training"], record["results"]
