"""Which of a model's own photos are probably in the wrong class, or of no class at all.

Each photo is judged by a fit that has not seen it. With the fit of a photo to a class in robust standard deviations
from that class's own photos, its doubt is the larger of

    wrong label:  (lead of the likeliest other class + min(0, fit to that class)) / (1 + 20 * the model's error rate)
    no class:     -fit to its own class / 12

A photo that is merely hard fits the other class badly too, and a poor model's leads mean little.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..analysis.answers import write_answers
from ..data.unknown import UNKNOWN_LABEL
from ..detection.head import ROWS_AT_ONCE
from ..embedding.cache import recall_path
from ..embedding.image_set import ImageSet
from ..errors import InputError, warn
from ..images.decoding import ImageSource, as_given, content_digest, source_name, source_path
from .cross_validation import all_but_own, folds_of
from .examples import Examples, Photo, Role
from .fusion import Fusion
from .support import SupportSet
from .weights import TERMS, fit_fusion, terms_of_photos

DOUBTFUL, CLEAR = 0.25, 1.0
LEAD_PER_ERROR = 20
# Good photos in an odd light lie up to 11 deviations under their class.
FAR_UNDER = 12
# In units of the score. Frames of one scene have almost no spread, and any other photo would stand out from them.
LEAST_SPREAD = 0.4
DEVIATIONS_PER_MEDIAN = 1.4826
FEWEST_OF_A_CLASS = 3
# The fits use no more shots of a class than this, so each further photo costs only its scoring.
MOST_FITTED = 20
MOST_NAMED = 5


@dataclass(frozen=True)
class Suspect:
    """A photo that the model was given, and that may harm it. One that is a file can itself be used as a path."""

    image: Any
    """Its path, or the image as it was given to `suspects`. None if it is not known where the photo is."""
    label: str
    """The class that the model has it in."""
    likelier: str | None
    """The class that it seems to show. None if it fits no class well."""
    doubt: float
    """From 0.25 upwards. From 1 on, the case is clear."""
    is_held_out: bool
    """It sets the threshold. Otherwise it is a shot."""
    digest: str = field(repr=False)
    """The SHA-256 of its file."""

    @property
    def is_clear(self) -> bool:
        """Whether training warns of it. Many of the others are good photos that are merely unusual."""
        return self.doubt >= CLEAR

    @property
    def path(self) -> str | None:
        """Its file, if it is one."""
        return None if self.image is None else source_path(self.image)

    def __fspath__(self) -> str:
        if self.path is None:
            raise TypeError("This photo is no known file. Use its `image`.")
        return self.path

    def __str__(self) -> str:
        name = f"The photo with SHA-256 {self.digest[:12]}" if self.image is None else repr(source_name(self.image))
        finding = "is unlike that class" if self.likelier is None else f"looks like {self.likelier!r}"
        return f"{name} is in {self.label!r}, but {finding}"


class Suspects(list[Suspect]):
    """The doubtful photos, worst first."""

    def save(self, file: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the sheet that `update(answers=file)` reads once its column `answer` is filled in.

        Args:
            file: The CSV file.
            overwrite: Replace a file that is there.

        Raises:
            InputError: The file exists, or none of the photos is a file that can be found.
        """
        rows = [(each.path, each.likelier or UNKNOWN_LABEL) for each in self if each.path]
        if missing := len(self) - len(rows):
            message = (
                f"A sheet lists files, and {missing} of these {len(self)} photos were moved, or were never files on "
                "this machine. Give the folder that holds them, as in `review MODEL FOLDER --suspects`."
            )
            if not rows:
                raise InputError(message)
            warn(message)
        write_answers(file, rows, overwrite)


def find_suspects(examples: Examples, sources: Mapping[str, ImageSource]) -> Suspects:
    """`sources` are photos by digest. The others are looked for where this machine last saw them."""
    suspects = Suspects()
    for photo, likelier, doubt in doubtful_photos(examples):
        image = as_given(sources[photo.digest]) if photo.digest in sources else _unchanged_file(photo.digest)
        is_held_out = photo.role is Role.CALIBRATION
        suspects.append(Suspect(image, str(photo.label), likelier, doubt, is_held_out, photo.digest))
    return suspects


def warn_of_suspects(examples: Examples, sets: Iterable[ImageSet]) -> None:
    """Of the clear ones."""
    sources = {digest: source for each in sets for digest, source in zip(each.digests, each.sources, strict=True)}
    clear = [suspect for suspect in find_suspects(examples, sources) if suspect.is_clear]
    if not clear:
        return
    named = [str(suspect) for suspect in clear[:MOST_NAMED]]
    if len(clear) > MOST_NAMED:
        named.append(f"and {len(clear) - MOST_NAMED:,} more")
    warn(
        f"A photo in the wrong class makes the model accept more unknown things. Look at these: {'; '.join(named)}. "
        "Move them and train again, or run `review MODEL --suspects`, which also lists the less clear cases."
    )


def by_digest(sources: Iterable[ImageSource]) -> dict[str, ImageSource]:
    """Unreadable files are passed over: the model holds none of them."""
    found = {}
    for source in sources:
        with suppress(InputError):
            found[content_digest(source)] = source
    return found


def _unchanged_file(digest: str) -> str | None:
    """An answer for a file that now holds another photo would teach that one, and mend nothing."""
    path = recall_path(digest)
    return path if path and digest in by_digest([path]) else None


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def doubtful_photos(examples: Examples) -> list[tuple[Photo, str | None, float]]:
    """Each with its likelier class and its doubt, worst first."""
    photos, logits, scores = _out_of_fold(examples)
    if len(photos) < FEWEST_OF_A_CLASS:
        return []
    labels = examples.labels_of(photos)
    rows = torch.arange(len(photos))
    fits = _fits(scores, labels)

    rivals = all_but_own(labels, len(examples.classes)) & (examples.support.counts > 0)
    rival_logits, rival = logits.masked_fill(~rivals, -torch.inf).max(-1)
    lead = rival_logits - logits[rows, labels]
    if not examples.calibration_is_labelled:
        # Their labels are the model's own guesses, and no mistake of the owner's.
        lead[torch.tensor([photo.role is Role.CALIBRATION for photo in photos])] = -torch.inf
    error_rate = (lead > 0).float().mean()
    wrong_label = (lead + fits[rows, rival].clamp(max=0)) / (1 + LEAD_PER_ERROR * error_rate)
    no_class = -fits[rows, labels] / FAR_UNDER
    doubts = torch.maximum(wrong_label, no_class)

    found = []
    for row in doubts.argsort(descending=True, stable=True).tolist():
        if doubts[row] >= DOUBTFUL and not photos[row].confirmed:
            likelier = examples.classes[int(rival[row])] if wrong_label[row] > 0 else None
            found.append((photos[row], likelier, float(doubts[row])))
    return found


def _fits(scores: Tensor, labels: Tensor) -> Tensor:
    """[N, K]: how far each score lies above that of the class's own photos, in robust standard deviations."""
    own = scores[torch.arange(len(labels)), labels]
    typical = own.quantile(0.5).repeat(scores.shape[1])
    for label in (labels.bincount() >= FEWEST_OF_A_CLASS).nonzero().flatten():
        typical[label] = own[labels == label].quantile(0.5)
    spread = DEVIATIONS_PER_MEDIAN * (own - typical[labels]).abs().quantile(0.5)
    return (scores - typical) / spread.clamp(min=LEAST_SPREAD)


def _out_of_fold(examples: Examples) -> tuple[list[Photo], Tensor, Tensor]:
    """The photos that can be judged, with their logits and scores [N, K]. A class's only shot cannot."""
    photos: list[Photo] = []
    logits = [torch.zeros(0, len(examples.classes))]
    scores = [torch.zeros(0, len(examples.classes))]
    for fusion, support, unseen in _fits_without(examples):
        photos += unseen
        for start in range(0, len(unseen), ROWS_AT_ONCE):
            features = examples.features_of(unseen[start : start + ROWS_AT_ONCE])
            terms = [each for each in fusion.terms.values() if each.term.applies(support)]
            evidence = [(each, each.term.evidence(features, support)) for each in terms]
            zeros = torch.zeros(len(features), len(examples.classes))
            logits.append(sum((each.label_weight * values for each, values in evidence), zeros))
            scores.append(sum((each.weight * values for each, values in evidence), zeros))
    return photos, torch.cat(logits), torch.cat(scores)


def _fits_without(examples: Examples) -> Iterator[tuple[Fusion, SupportSet, Sequence[Photo]]]:
    """Fits, each with photos that it has not seen."""
    if not examples.shots:
        return
    fitted: list[Photo] = []
    spare: list[Photo] = []
    counts: Counter[str | None] = Counter()
    # By digest, which is a random order, and the same one after a change.
    for photo in sorted(examples.shots, key=lambda photo: photo.digest):
        counts[photo.label] += 1
        (fitted if counts[photo.label] <= MOST_FITTED else spare).append(photo)
    support = examples.changed(photos=tuple(fitted), negatives=examples.negatives.at([])).support
    # Not the model's own terms: its prompts have learned the wrong labels too.
    fusion = fit_fusion(support, ["names", *(name for name in terms_of_photos(examples.parts) if name in TERMS)])
    yield fusion, support, [*spare, *examples.calibration]
    for rest, rows in folds_of(support):
        yield fusion.refit(rest), rest, [fitted[row] for row in rows]
