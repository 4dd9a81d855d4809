"""The scores of an ID-like model, as functions of image features."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.sampling import MAX_HELD_OUT
from ..detection import scores
from ..detection.explanation import Against
from ..detection.head import DEFAULT, ROWS_AT_ONCE, Head, Score
from ..detection.mahalanobis import Gaussians
from ..images.decoding import ImageSource
from .corrections import Corrections
from .evidence.fitting import NAMES_ALONE, NEGATIVES, OUTLIERS, WORDS, fit_fusion, paper_fusion
from .evidence.fusion import Fusion
from .evidence.prototypes import Prototypes
from .evidence.term import Material

SAME_EMBEDDING_COSINE = 0.99999
AGAINST = (WORDS, NEGATIVES, NAMES_ALONE, OUTLIERS, "corrections")


@dataclass(kw_only=True)
class IDLikeHead(Head, Material):
    recorded: ClassVar[tuple[str, ...]] = (
        *Head.recorded,
        "parts",
        "terms",
        "mined_words",
        "vetoed_words",
        "negative_words",
    )
    recorded += ("held_out_digests", "held_out_is_labelled", "held_out_is_random", "outlier_classes")

    terms: list[str] | None
    """Those that a new fit may weigh. With None, the learned prompts decide alone, as in the paper."""
    held_out: Tensor  # [photos, F], which set the thresholds
    held_out_labels: Tensor  # [photos]
    corrections: Corrections
    held_out_digests: list[str] = field(default_factory=list)
    held_out_is_labelled: bool = True
    """After `calibrate`, their labels are the model's own guesses."""
    held_out_is_random: bool = True
    """No longer once some were taken out for how they were decided."""
    outlier_classes: list[str | None] = field(default_factory=list)
    """For each outlier, the retired class that it was of; or empty."""
    mined_words: list[str] = field(default_factory=list)
    vetoed_words: list[str] = field(default_factory=list)
    negative_words: list[str] = field(default_factory=list)
    fitted: Fusion | None = None

    @property
    def fusion(self) -> Fusion:
        """The terms and weights that were saved; after a change, they are fitted when first needed."""
        if self.fitted is None:
            self.fitted = paper_fusion(self) if self.terms is None else fit_fusion(self, self.terms)
        return self.fitted

    def changed(self, **changes: Any) -> Self:
        """With other prompts, photos, words or terms. Weights, thresholds and results lapse."""
        return replace(self, **changes, fitted=None, thresholds={}, results=None)

    def with_negatives(self, words: list[str], embeddings: Tensor) -> Self:
        """More words. They enter the default score alone, so the other scores keep their thresholds."""
        head = replace(
            self,
            negative_words=self.negative_words + words,
            negatives=torch.cat([self.negatives, embeddings]),
            thresholds={name: threshold for name, threshold in self.thresholds.items() if name != DEFAULT},
            results=None,
        )
        head.fitted = self.fitted and self.fitted.refit(head, only=[NEGATIVES])
        return head

    def training_logits(self, features: Tensor) -> Tensor:
        return self.logits(features, self.prompts)

    def prompt_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[N, K] of the ID prompts and [N, C] of the OOD prompts."""
        logits = self.training_logits(features)
        return logits[:, : len(self.names)], logits[:, len(self.names) :]

    def class_logits(self, features: Tensor) -> Tensor:
        return self.corrections.class_logits(self.embeddings(features), self.fusion.class_logits(features, self))

    def default_score(self, features: Tensor) -> Tensor:
        scores = self.fusion.class_scores(features, self).amax(-1)
        return scores + self.corrections.score_shift(self.embeddings(features), scores, self.threshold_value(DEFAULT))

    def score_terms(self, features: Tensor) -> dict[str, Tensor]:
        """Those of the class that scores best."""
        scores, best = self.fusion.class_scores(features, self).max(-1, keepdim=True)
        terms = {name: each.gather(1, best)[:, 0] for name, each in self.fusion.contributions(features, self).items()}
        return terms | (
            {"corrections": self.default_score(features) - scores[:, 0]} if len(self.corrections.photos) else {}
        )

    def nearest_shot(self, features: Tensor) -> tuple[int, float, str] | None:
        if not len(self.shots):
            return None
        cosine, row = (self.embeddings(self.shots) @ self.embeddings(features)[0]).max(0)
        return int(self.shot_labels[row]), float(cosine), self.shot_digests[row] if self.shot_digests else ""

    def against(self, features: Tensor, recall_path: Callable[[str], str | None]) -> Against | None:
        terms, words = self.score_terms(features), self.mined_words + self.negative_words
        worst = min((name for name in terms if name in AGAINST), key=lambda name: float(terms[name]), default=None)
        if worst is None or terms[worst] >= 0:
            return None
        if worst in (OUTLIERS, "corrections") and len(self.outliers):
            row = int((self.embeddings(self.outliers) @ self.embeddings(features)[0]).argmax())
            path = recall_path(self.outlier_digests[row]) if self.outlier_digests else None
            retired = self.outlier_classes and self.outlier_classes[row]
            return Against("outlier", path or (f"of the retired class {retired}" if retired else f"number {row + 1}"))
        first, stop = {WORDS: (0, len(self.mined)), NEGATIVES: (len(self.mined), None), NAMES_ALONE: (0, None)}.get(
            worst, (0, 0)
        )
        if not words[first:stop]:
            return None
        row = first + int(self.logits(features, torch.cat([self.mined, self.negatives])[first:stop]).argmax())
        return Against("look-alike word" if row < len(self.mined) else "negative word", words[row])

    def similarity_space(self, features: Tensor) -> Tensor:
        """The whitened parts, centred on the shots, each as far as the score relies on it."""
        parts = [
            math.sqrt(each.share + 1e-3)
            * normalize(term.whitened(features) - term.whitened(self.shots).mean(0), dim=-1)
            for each in self.fusion.terms.values()
            if isinstance(term := each.term, Prototypes)
        ]
        return normalize(torch.cat(parts, dim=1), dim=-1) if parts else self.embeddings(features)

    def class_width(self) -> float:
        return self._width_in(self.embeddings) or super().class_width()

    def group_width(self) -> float:
        return self._width_in(self.similarity_space) or super().group_width()

    def _width_in(self, space: Callable[[Tensor], Tensor]) -> float | None:
        """The mean distance between two photos of a class."""
        rows, labels = (
            space(torch.cat([self.shots, self.held_out])),
            torch.cat([self.shot_labels, self.held_out_labels]),
        )
        sums, counts = rows.new_zeros(len(self.names), rows.shape[1]).index_add_(0, labels, rows), labels.bincount()
        pairs = int((counts * (counts - 1)).sum())
        return 1 - float(sums.square().sum() - len(rows)) / pairs if pairs else None

    def keep_calibration(self, features: Tensor) -> None:
        """An update sets the thresholds again, on these."""
        self.held_out = features[:: math.ceil(len(features) / MAX_HELD_OUT), : self.width].contiguous()
        self.held_out_labels, self.held_out_digests = self.classify(self.held_out)[0], []
        self.held_out_is_labelled, self.held_out_is_random = False, True

    def softmax_logits(self, features: Tensor) -> Tensor:
        return self.prompt_logits(features)[0]

    def trained_on(self, sources: Sequence[ImageSource], features: Tensor) -> Tensor:
        """The same file, whatever the dtype; or the same pixels in another container."""
        seen = torch.cat([0 * self.blank[None], self.embeddings(self.shots), self.embeddings(self.outliers)])
        cosines = torch.cat([(rows @ seen.T).amax(-1) for rows in self.embeddings(features).split(ROWS_AT_ONCE)])
        return super().trained_on(sources, features) | (cosines > SAME_EMBEDDING_COSINE)

    def scores(self) -> dict[str, Score]:
        named = super().scores() | {"idlike": lambda x: scores.log_odds(*self.prompt_logits(x))}
        words = self.mined if len(self.mined) else self.blank[None]
        named["neglabel"] = lambda x: scores.neg_label(
            self.embeddings(x) @ self.zero_shot.T, self.embeddings(x) @ words.T
        )
        if len(self.shots):
            named["knn"] = lambda x: scores.max_logit(self.embeddings(x) @ self.embeddings(self.shots).T)
            named["prototype"] = lambda x: scores.max_logit(self.embeddings(x) @ self.class_means.T)
            named["mahalanobis"] = lambda x: -self._by_class.nearest(self.embeddings(x))
            named["relative_mahalanobis"] = lambda x: self._of_all.nearest(self.embeddings(x)) + named["mahalanobis"](x)
        return named

    @cached_property
    def _by_class(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.shots), self.shot_labels)

    @cached_property
    def _of_all(self) -> Gaussians:
        return Gaussians.fit(self.embeddings(self.shots), 0 * self.shot_labels)

    def tensors(self) -> dict[str, Tensor]:
        own = {item.name: getattr(self, item.name) for item in fields(self)}
        own |= {f"corrections.{name}": value for name, value in vars(self.corrections).items()}
        return {name: value for name, value in own.items() if isinstance(value, Tensor)} | self.fusion.saved()[0]

    def record(self) -> dict[str, Any]:
        return super().record() | {"fusion": self.fusion.saved()[1], "correction_margin": self.corrections.margin}

    @classmethod
    def from_saved(cls, tensors: dict[str, Tensor], record: dict[str, Any]) -> Self:
        own: dict[str, Any] = {name: value for name, value in tensors.items() if "." not in name}
        photos, labels, radii = (tensors[f"corrections.{name}"] for name in ("photos", "labels", "radii"))
        own["corrections"] = Corrections(photos, labels, radii, record["correction_margin"])
        head = cls(**own, **cls.fields_from(record), fitted=Fusion.from_saved(tensors, record["fusion"]))
        head.parts = {name: (start, stop) for name, (start, stop) in head.parts.items()}
        return head

    def check_shapes(self, classes: int, ood_prompts: int, size: int) -> None:
        expected = {
            "zero_shot": (classes, size),
            "names": (classes, size),
            "blank": (size,),
            "prompts": (classes + ood_prompts, size),
            "mined": (len(self.mined_words), size),
            "negatives": (len(self.negative_words), size),
            "shots": (len(self.shot_labels), self.width),
            "held_out": (len(self.held_out_labels), self.width),
            "outliers": (len(self.outliers), self.width),
        }
        for name, tensor in self.tensors().items():
            if tensor.shape != expected.get(name, tensor.shape) or not tensor.isfinite().all():
                raise ValueError(f"{name} is not {expected.get(name, tuple(tensor.shape))} finite numbers")
        # The terms' own tensors must fit these.
        blank_row = torch.zeros(1, self.width)
        self.default_score(blank_row), self.class_logits(blank_row)
