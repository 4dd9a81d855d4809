"""All that a decision needs beside the image's features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..embedding.copies import Identities
from ..errors import check_choice
from ..images.decoding import ImageSource
from .explanation import Against, Attention
from .odin import OdinSettings
from .scores import energy, logit_gap, max_logit, max_softmax
from .thresholds import Threshold

DEFAULT, ODIN_SCORE, GL_MCM, PATCHES = "default", "odin", "gl_mcm", "prompt_patches"
PIXEL_SCORES = (ODIN_SCORE, GL_MCM, PATCHES)
Score = Callable[[Tensor], Tensor]
# Bounds the [rows, classes] and [rows, shots] matrices.
ROWS_AT_ONCE = 256
TYPICAL_CLASS_WIDTH = 0.2


class Head(ABC):
    """Functions of [N, F] image features, on the CPU. Subclasses are frozen dataclasses."""

    if TYPE_CHECKING:

        @property
        def scale(self) -> float: ...
        @property
        def zero_shot(self) -> Tensor:
            """[K, D]: each class in the usual template, for the baselines."""

        @property
        def thresholds(self) -> Mapping[str, Threshold]: ...
        @property
        def odin(self) -> OdinSettings: ...
        @property
        def training(self) -> dict[str, Any] | None:
            """The data and settings of the run, for the card."""

        @property
        def results(self) -> dict[str, Any] | None:
            """The summary of an evaluation, for the card."""

    @property
    @abstractmethod
    def learned_digests(self) -> set[str]:
        """Of the photos that were trained on."""

    @property
    def has_answers(self) -> bool:
        """Whether the default score decides some photos as their owner answered."""
        return False

    @property
    def patch_score(self) -> tuple[Tensor, Score] | None:
        """Where a score of patches stands in for the default one: texts [K, D], and a function of their cosines."""
        return None

    def embeddings(self, features: Tensor) -> Tensor:
        """[N, D]: the part that can be compared with text."""
        return features[:, : self.zero_shot.shape[1]]

    @abstractmethod
    def class_logits(self, features: Tensor) -> Tensor:
        """[N, K]"""

    @abstractmethod
    def default_score(self, features: Tensor) -> Tensor:
        """[N], in float64."""

    def scores(self) -> dict[str, Score]:
        """Every score of features, by name. Those that need pixels are not among them."""

        def of_logits(score: Score) -> Score:
            return lambda x: score(self.softmax_logits(x))

        return {
            DEFAULT: self.default_score,
            "msp": of_logits(max_softmax),
            "max_logit": of_logits(max_logit),
            "energy": of_logits(energy),
            "logit_gap": of_logits(logit_gap),
            "mcm": lambda x: max_softmax(self.embeddings(x) @ self.zero_shot.T),
            "zero_shot_max_logit": lambda x: max_logit(self.scale * self.embeddings(x) @ self.zero_shot.T),
        }

    def score_terms(self, features: Tensor) -> dict[str, Tensor]:
        """[N] each, which sum to the default score."""
        return {DEFAULT: self.default_score(features)}

    def nearest_shot(self, features: Tensor) -> tuple[int, float, str] | None:
        """For one row [1, F]: that shot's class, its cosine and its digest."""
        return None

    def against(self, features: Tensor, recall_path: Callable[[str], str | None]) -> Against | None:
        """For one row [1, F]: the word or outlier that lowers its default score most."""
        return None

    def attention(self, features: Tensor) -> Attention | None:
        """For one row [1, F]: where the default score looked."""
        return None

    def similarity_space(self, features: Tensor) -> Tensor:
        """Unit rows that are close where photos are likely to have the same answer."""
        return self.embeddings(features)

    def class_width(self) -> float:
        """1 - cosine between the embeddings of two photos of a class."""
        return TYPICAL_CLASS_WIDTH

    def group_width(self) -> float:
        """The same in `similarity_space`."""
        return TYPICAL_CLASS_WIDTH

    def known_scores(self, name: str) -> tuple[float, float]:
        """About where known photos score, and how far apart. Without photos to go by, from the threshold."""
        return self.thresholds[name].value + 2, 1.0

    def calibration_photos(self) -> tuple[Tensor, list[str], bool] | None:
        """Where they are kept: the known ones' features [N, F], their digests, and whether they are a fair sample."""
        return None

    def class_groups(self) -> dict[str, list[int]]:
        """Sets of classes whose results are reported apart."""
        return {}

    @abstractmethod
    def training_logits(self, features: Tensor) -> Tensor:
        """[N, K + the outputs for outliers], as the model's `forward` gives them."""

    def softmax_logits(self, features: Tensor) -> Tensor:
        """[N, K]: the classifier that MSP and ODIN look at."""
        return self.class_logits(features)

    def trained_on(self, sources: Sequence[ImageSource], features: Tensor) -> Tensor:
        """[N]: which rows are known to be training photos."""
        own, digests = Identities.of(sources, self.embeddings(features)), list(self.learned_digests)
        return own.are_among(
            Identities.recalled(digests, own.embeddings.new_zeros(len(digests), own.embeddings.shape[1]))
        )

    def seen(self, sources: Sequence[ImageSource], features: Tensor) -> dict[str, int]:
        """How many of these photos are no fair test of the model, by the reason."""
        return {"trained_on": int(self.trained_on(sources, features).sum())}

    def score_name(self, name: str | None) -> str:
        """The name as `scores` spells it: "Max-Logit" is max_logit."""
        spellings = {known.replace("_", ""): known for known in (*self.scores(), ODIN_SCORE, GL_MCM)}
        spellings |= {DEFAULT: PATCHES, PATCHES.replace("_", ""): PATCHES} if self.patch_score else {}
        name = name or DEFAULT
        name = spellings.get("".join(filter(str.isalnum, name.lower())), name)
        check_choice("score", name, spellings.values())
        return name

    @torch.autocast("cpu", enabled=False)  # The thresholds were set in full precision.
    def score(self, features: Tensor, name: str = DEFAULT) -> Tensor:
        """[N], in float64."""
        function = self.scores()[name]
        return torch.cat([function(rows) for rows in features.split(ROWS_AT_ONCE)])

    def threshold_value(self, name: str) -> float | None:
        return self.thresholds[name].value if name in self.thresholds else None

    @torch.autocast("cpu", enabled=False)
    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The best class of each row, and its probability."""
        best = [self.class_logits(rows).double().softmax(-1).max(-1) for rows in features.split(ROWS_AT_ONCE)]
        return torch.cat([rows.indices for rows in best]), torch.cat([rows.values for rows in best])
