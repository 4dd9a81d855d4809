"""Changing a trained model without training it again. Nothing of it changes until the last step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .. import defaults
from ..data.labels import own_spelling, readable_name, readable_names_of
from ..detection.head import DEFAULT
from ..detection.thresholds import Threshold
from ..embedding.cache import remember_paths
from ..embedding.words import embed_words
from ..errors import InputError, did_you_mean, quoted, warn
from ..images.decoding import source_name
from .calibration import fit_thresholds
from .change import Change, Decision
from .config import IDLikeConfig
from .evidence.fitting import LEARNED, TERMS, WORDS
from .head import IDLikeHead
from .lesson import Answer, Lesson, first_same
from .memory import Photo, Role, answered, photos_of, with_classes_retired, with_photos
from .owner import IDLikeHeadOwner
from .quality import estimate_quality, quality_warnings
from .words import SAME_TEXT_COSINE, warn_of_captures, with_more_mined_words

# In 1 - cosine. Different answers for photos this close are more likely a slip than a real difference.
NEAR_COPY = 0.002


def planned_config(
    config: IDLikeConfig, named: Sequence[str], remove: Sequence[str], readable_names: Mapping[str, str]
) -> IDLikeConfig:
    """With the classes that remain in their order, and then the new ones."""
    old = config.class_names
    retired = [own_spelling(name, old) for name in remove]
    if missing := [name for name in retired if name not in old]:
        raise InputError(
            f"There is no class {quoted(missing)} to retire.{did_you_mean(missing[0], old)} It has {quoted(old)}."
        )
    if both := [name for name in retired if name in named]:
        raise InputError(f"The class {quoted(both)} is both retired and added to. Choose one.")
    new = [name for name in dict.fromkeys(named) if name not in old]
    names = [name for name in old if name not in retired] + new
    if not names:
        raise InputError("That would retire every class. Keep at least one.")
    for name in new:
        if hint := did_you_mean(name, names[: -len(new)], cutoff=0.8):
            warn(f"{name!r} becomes a new class.{hint}")
    texts = {name: text for name, text in config.readable_names.items() if name in names}
    return replace(
        config, class_names=names, readable_names=texts | (readable_names_of(new, readable_names) if new else {})
    )


@dataclass
class Update:
    owner: IDLikeHeadOwner
    config: IDLikeConfig
    """As it will be."""
    lesson: Lesson
    negatives: list[str]
    vetoed: list[str]
    tpr: float | None
    words: int | None
    notes: list[str] = field(default_factory=list)
    held_out_is_biased: bool = False

    def __post_init__(self) -> None:
        self.old, self.old_names, self.names = (
            self.owner.current(),
            self.owner.config.class_names,
            self.config.class_names,
        )
        self.added = [name for name in self.names if name not in self.old_names]
        self.retired = [name for name in self.old_names if name not in self.names]
        self.contradictions = list(self.lesson.contradictions)

    def apply(self) -> Change:
        head, context_rows = self._with_classes(self.old)
        head = self._with_words(with_photos(head, self._photos(), self.names))
        head = self._with_thresholds(self._without_outliers_of_new_classes(head))
        head.training = self._record(head)
        change = self._change(head)
        remember_paths(self.lesson.digests, self.lesson.sources)
        self.owner.change_classes(self.config, context_rows, head)
        for contradiction in change.contradictions:
            warn(f"Contradiction: {contradiction}")
        for message in quality_warnings(head.training["quality"]):
            warn(message)
        return change

    def _with_classes(self, head: IDLikeHead) -> tuple[IDLikeHead, list[int]]:
        """Also, for each class, the old one whose learned context it has: its own, or that of the closest name."""
        kept = [row for row, name in enumerate(self.old_names) if name not in self.retired]
        zero_shot, names, prompts, closest = head.zero_shot[:0], head.names[:0], head.prompts[:0], []
        if texts := self.config.class_texts[len(kept) :]:
            zero_shot, names = self.owner.embed_names(texts)
            closest = (names @ head.names.T).argmax(-1).tolist()
            prompts = self.owner.encode_new_prompts(texts, closest)
        starts = head.training is None and self.config.recipe != "paper"
        return head.changed(
            terms=[name for name in TERMS if name not in LEARNED] if starts else head.terms,
            zero_shot=torch.cat([head.zero_shot[kept], zero_shot]),
            names=torch.cat([head.names[kept], names]),
            prompts=torch.cat([head.prompts[kept], prompts, head.prompts[len(self.old_names) :]]),
        ), kept + closest

    def _photos(self) -> list[Photo]:
        """A photo that the model holds already takes its new answer."""
        lesson, photos = self.lesson, with_classes_retired(photos_of(self.old, self.old_names), self.retired)
        self.held_out_is_biased = bool(self.retired) and not self.old.held_out_is_labelled
        back = [photo for photo in photos if photo.role is Role.OUTLIER and photo.name in self.added]
        photos = [photo for photo, row in zip(photos, self._among(photos, back), strict=True) if row < 0]
        if back:
            self.notes.append(f"{len(back)} photos of a class that was retired are its shots again.")
        photos += [each for photo in back for each in answered(photo.features, photo.name, photo.digest)]
        taught = [Photo(Role.SHOT, *each) for each in zip(lesson.features, lesson.answers, lesson.digests, strict=True)]
        kept = []
        for photo, row in zip(photos, self._among(photos, taught), strict=True):
            earlier = photo.name if photo.role is Role.SHOT else None
            if row < 0:
                kept.append(photo)
            elif photo.role is Role.HELD_OUT:
                self.held_out_is_biased = True
            elif photo.role is not Role.CORRECTION and earlier != lesson.answers[row]:
                self.contradictions.append(
                    f"{source_name(lesson.sources[row])!r} was learned as {earlier or 'unknown'!r} before. "
                    f"The new answer, {lesson.answers[row] or 'unknown'!r}, replaces that."
                )
        return kept + [each for photo in taught for each in answered(photo.features, photo.name, photo.digest)]

    def _among(self, photos: list[Photo], others: list[Photo]) -> list[int]:
        def columns(some: list[Photo]) -> tuple[Tensor, list[str]]:
            rows = [self.old.blank, *(photo.features[: len(self.old.blank)] for photo in some)]
            return torch.stack(rows)[1:], [photo.digest for photo in some]

        return first_same(*columns(photos), *columns(others))

    def _with_words(self, head: IDLikeHead) -> IDLikeHead:
        """A retired class's name counts against an image, and no word that names a class does."""
        backbone, old_texts = self.owner.backbone, self.owner.config.class_texts
        retired = [self.old_names.index(name) for name in self.retired]
        typed = [word for word in self.negatives if word not in head.negative_words]
        embeddings = embed_words(backbone, [readable_name(word) for word in typed])
        warn_of_captures(head, self.names, typed, embeddings)
        words = [*head.negative_words, *(old_texts[row] for row in retired), *typed]
        embeddings = torch.cat([head.negatives, self.old.zero_shot[retired], embeddings])
        new = head.zero_shot[len(self.names) - len(self.added) :]
        names_a_class = (embeddings @ new.T > SAME_TEXT_COSINE).any(-1).tolist()
        rows = [row for row, word in enumerate(words) if not (names_a_class[row] or word in self.vetoed)]
        if strangers := [word for word in self.vetoed if word not in (*words, *head.mined_words, *head.vetoed_words)]:
            warn(f"There is no word {quoted(strangers)} to strike out.{did_you_mean(strangers[0], head.mined_words)}")
        head = head.changed(
            negatives=embeddings[rows],
            negative_words=[words[row] for row in rows],
            vetoed_words=list(dict.fromkeys([*head.vetoed_words, *self.vetoed])),
        )
        if WORDS not in (head.terms or ()):
            return head
        search_from = range(0 if self.old.training is None else len(self.names) - len(self.added), len(self.names))
        return with_more_mined_words(head, backbone, self.config.class_texts, search_from, self.words)

    def _without_outliers_of_new_classes(self, head: IDLikeHead) -> IDLikeHead:
        """What was unknown before its class existed must not count against that class now."""
        earlier = len(head.outliers) - self.lesson.answers.count(None)
        if not (self.added and earlier):
            return head
        plain = self._with_thresholds(
            head.changed(outliers=head.outliers[:0], corrections=self.old.corrections.none(0))
        )
        decisions = _decisions(plain, self.names, head.outliers[:earlier])
        dropped = {
            row for row, name in enumerate(decisions) if name in self.added and head.outlier_classes[row] is None
        }
        if not dropped:
            return head
        self.notes.append(
            f"{len(dropped)} photos that were given as unknown look like a new class. They are still rejected, "
            "but no longer count against other photos."
        )
        rows = [row for row in range(len(head.outliers)) if row not in dropped]
        lists = {name: [getattr(head, name)[row] for row in rows] for name in ("outlier_classes", "outlier_digests")}
        return head.changed(outliers=head.outliers[rows], **lists)

    def _with_thresholds(self, head: IDLikeHead) -> IDLikeHead:
        before = self.old.thresholds.get(DEFAULT)
        head.held_out_is_random = self.old.held_out_is_random and not self.held_out_is_biased
        tpr = self.tpr or (before.tpr if before and 0 < before.tpr < 1 else defaults.TPR)
        tried = set(head.held_out_labels.tolist())
        without = [name for label, name in enumerate(self.names) if label not in tried]

        def truthful(threshold: Threshold) -> Threshold:
            guaranteed = threshold.guaranteed and head.held_out_is_random
            return replace(threshold, guaranteed=guaranteed, without=without if guaranteed else [])

        head.thresholds = {name: truthful(threshold) for name, threshold in fit_thresholds(head, tpr).items()}
        return head

    def _record(self, head: IDLikeHead) -> dict:
        record = dict(self.old.training or {"data": "class names and updates", "settings": {}})
        counts = {"outlier_photos": head.outliers, "negative_words": head.negatives, "mined_words": head.mined}
        settings = record["settings"] | {name: len(rows) for name, rows in counts.items()}
        crops = [(self.old_names[example["label"]], example) for example in record.get("crops", [])]
        return record | {
            "photos": len(head.shots),
            "settings": settings | {"updates": settings.get("updates", 0) + 1},
            "crops": [example | {"label": self.names.index(name)} for name, example in crops if name in self.names],
            "quality": estimate_quality(head),
        }

    def _change(self, head: IDLikeHead) -> Change:
        lesson, before = self.lesson, self.old.thresholds.get(DEFAULT)
        files = map(source_name, lesson.sources)
        both = [(self.old, self.old_names), (head, self.names)]
        given, held_out = ([_decisions(*model, rows) for model in both] for rows in (lesson.features, head.held_out))
        decisions = [Decision(*row) for row in zip(files, lesson.answers, *given, strict=True)]
        if not head.held_out_is_random:
            self.notes.append("Held-out photos were corrected or retired by a guess, so the rest are no random sample.")
        if lapsed := sorted(self.old.thresholds.keys() - head.thresholds.keys()):
            self.notes.append(f"The threshold of {quoted(lapsed)} has lapsed. `calibrate --score` sets it again.")
        if before and (before.fpr is not None or before.chosen):
            self.notes.append("The threshold that you had chosen gave way to one for the same share of known photos.")
        if unshown := [name for name, count in zip(self.names, head.counts, strict=True) if not count]:
            self.notes.append(
                f"Known by name alone, with no guarantee: {quoted(unshown)}. The rule: an image is accepted when such "
                "a name fits it clearly better than a contentless prompt, better than every negative word, and not far "
                "worse than the best look-alike word."
            )
        return Change(
            list(self.old_names),
            list(self.names),
            before,
            head.thresholds.get(DEFAULT),
            decisions,
            len(head.held_out),
            sum(old != new for old, new in zip(*held_out, strict=True)),
            self.contradictions + _near_copies(head, lesson, decisions),
            self.notes,
        )


def _decisions(head: IDLikeHead, class_names: Sequence[str], features: Tensor) -> list[Answer]:
    threshold = head.threshold_value(DEFAULT)
    pairs = zip(head.classify(features)[0].tolist(), head.score(features).tolist(), strict=True)
    return [class_names[label] if threshold is None or score >= threshold else None for label, score in pairs]


def _near_copies(head: IDLikeHead, lesson: Lesson, decisions: Collection[Decision]) -> list[str]:
    """The lesson's photos are the last corrections, and a radius is half the way to another answer."""
    radii = head.corrections.radii[len(head.corrections.radii) - len(lesson.sources) :]
    closest = min(NEAR_COPY, head.class_width() / 5)
    return [
        f"{each.image!r} ({each.answer or 'unknown'}) is nearly the same as a photo with another answer. Check both."
        for each, radius in zip(decisions, radii.tolist(), strict=True)
        if 2 * radius < closest
    ]
