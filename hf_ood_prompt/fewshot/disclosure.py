"""What a model that travels without its examples still holds of single photos."""

from ..backbones.features import EDGES
from ..errors import quoted
from .head import FewShotHead
from .terms.outliers import Outliers


def disclosure(head: FewShotHead) -> list[str]:
    """Sentences for the terminal and the card. There are none for a model that holds summaries alone."""
    outliers = sum(len(each.term.outliers) for each in head.fusion.terms.values() if isinstance(each.term, Outliers))
    lone = [name for name, count in zip(head.classes, head.counts, strict=True) if count == 1]
    sentences = []
    if head.has_answers:
        sentences.append(
            f"The model holds the embedding of each photo that was answered for ({len(head.corrections.photos)} in "
            "all), so as to decide it that way. An embedding tells what a photo shows."
        )
    if outliers:
        sentences.append(
            f"The model holds the embedding of each thing to reject ({outliers} in all): a single photo, or the mean "
            "of a retired class."
        )
    if lone:
        sentences.append(f"A class of one photo is summarised by that photo's own features: {quoted(lone)}.")
    if EDGES in head.fusion.terms:
        sentences.append(
            "It summarises the colours and outlines of its photos, from which shapes can be made out. "
            "Training it again, or any update to its photos, drops those."
        )
    return sentences
