"""Why a detector decided as it did."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..images.decoding import ImageSource, decode_image
from ..text import printable

# Blue, so that the shade shows on black photos too.
SHADE = (10, 30, 90)
OTHER_CONDITIONS = "other_conditions"


@dataclass(frozen=True)
class Ranked:
    label: str
    confidence: float


@dataclass(frozen=True)
class Nearest:
    """The training photo that is most like the image."""

    label: str
    similarity: float
    """The cosine of the two embeddings."""
    path: str | None
    """Where it lay when it was learned on this machine. A saved model holds no paths."""


@dataclass(frozen=True)
class Against:
    """What lowered the score most."""

    kind: str
    """"look-alike word", "negative word" or "outlier"."""
    name: str
    """The word; or the outlier's path, its retired class, or its number. Without the examples, "unnamed"."""


@dataclass(frozen=True)
class Attention:
    """Where in the photo the model looked for the details that tell its classes apart."""

    weights: list[list[float]]
    """A grid over what the backbone sees, by rows from the top. They sum to 1."""
    share: float
    """How far the score relies on those details, from 0 to 1. The rest is on the photo as a whole."""
    central_square: bool = False
    """Whether the backbone sees only the photo's central square, as CLIP does."""

    def draw(self, image: ImageSource, side: int = 448) -> Image.Image:
        """The photo, darkened where the model did not look.

        Args:
            image: The photo that was explained.
            side: The most pixels on its longer side.

        Returns:
            A new image.
        """
        photo = ImageOps.contain(decode_image(image, min_side=side), (side, side))
        size = (min(photo.size),) * 2 if self.central_square else photo.size
        weights = np.array(self.weights)
        light = Image.fromarray((255 * np.sqrt(weights / weights.max())).astype(np.uint8))
        mask = Image.new("L", photo.size)
        corner = ((photo.width - size[0]) // 2, (photo.height - size[1]) // 2)
        mask.paste(light.resize(size, Image.Resampling.BICUBIC), corner)
        return Image.composite(photo, Image.blend(photo, Image.new("RGB", photo.size, SHADE), 0.8), mask)

    def __str__(self) -> str:
        row, column = (
            3 * (index + 0.5) // len(self.weights) for index in divmod(np.argmax(self.weights), len(self.weights))
        )
        place = f"{('top', 'middle', 'bottom')[int(row)]} {('left', 'centre', 'right')[int(column)]}"
        return (
            f"looked most at the {place.replace('middle centre', 'centre')}; "
            f"the terms that look at one part of the photo carry {self.share:.0%} of the weight"
        )


@dataclass(frozen=True)
class Explanation:
    """The fields of `Prediction`, and what lies behind them."""

    label: str
    confidence: float
    id_score: float
    is_ood: bool | None
    top: list[Ranked]
    """The best classes. The first is `label`."""
    margin: float | None
    """The score less the threshold: under 0, the image is rejected."""
    terms: dict[str, float]
    """Each term's share of the score. They sum to `id_score`."""
    nearest: Nearest | None
    against: Against | None
    attention: Attention | None = None
    """Where it looked. None for a model that reads only the whole photo, for an export, and for other scores."""
    action: str | None = None
    """"accept" or "reject"; or with a certified precision, "ask" where it is neither sure enough nor rejected."""
    familiarity: float | None = None
    """The part of the score that is about the photo as a whole: about 0 under the usual camera, light and background,
    and lower under others. The term `other_conditions` may give it back. None for an export, and for other scores."""

    @property
    def class_fit(self) -> float | None:
        """The part of the score that tells the classes apart: about 0 for a known thing, and lower for another."""
        if self.familiarity is None:
            return None
        return self.id_score - self.familiarity - self.terms.get(OTHER_CONDITIONS, 0.0)

    def to_dict(self) -> dict[str, Any]:
        """As JSON."""
        return asdict(self) | {"class_fit": self.class_fit}

    def _verdict(self) -> str:
        verdict = f"unknown (closest: {self.label})" if self.is_ood else self.label
        return f"{verdict} (not sure: ask)" if self.action == "ask" else verdict

    def __str__(self) -> str:
        return "\n  ".join([printable(self._verdict()), ranking_text(self.top), *self.reasons()])

    def _repr_html_(self) -> str:
        from ..report.findings import Findings

        ranking = [["class", "confidence"], *([each.label, f"{each.confidence:.3f}"] for each in self.top)]
        return Findings([self._verdict(), *self.reasons()], tables={"The best classes": ranking}).for_notebook()

    def reasons(self) -> list[str]:
        """In lines of words."""
        margin = (
            ""
            if self.margin is None
            else f", {abs(self.margin):.2f} {'under' if self.is_ood else 'over'} the threshold"
        )
        terms = ", ".join(f"{name} {value:+.2f}" for name, value in self.terms.items() if abs(value) >= 0.005)
        lines = [f"score {self.id_score:.2f}{margin}: {terms}"]
        if self.familiarity is not None:
            relief = self.terms.get(OTHER_CONDITIONS, 0.0)
            forgiven = f", of which {relief:.2f} is given back" if relief >= 0.005 else ""
            lines.append(
                f"fit to its class {self.class_fit:+.2f}; "
                f"familiarity of the camera, light and background {self.familiarity:+.2f}{forgiven}"
            )
        if nearest := self.nearest:
            lines.append(f"nearest shot: {nearest.label}, cosine {nearest.similarity:.3f} {nearest.path or ''}".strip())
        if self.against:
            lines.append(f"counted against it: the {self.against.kind} {self.against.name!r}")
        lines += [str(self.attention)] * bool(self.attention)
        return [printable(line) for line in lines]


def ranking_text(top: list[Ranked]) -> str:
    return printable(", ".join(f"{each.label} {each.confidence:.3f}" for each in top))
