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
            f"To decide them as they were answered, the model holds the embeddings of {len(head.corrections.photos)} "
            "single photos. An embedding tells what a photo shows."
        )
    if outliers:
        sentences.append(
            f"It holds the embeddings of {outliers} things to reject: single photos, or the mean of a retired class."
        )
    if lone:
        sentences.append(f"A class of one photo is summarised by that photo's own features: {quoted(lone)}.")
    if EDGES in head.fusion.terms:
        sentences.append(
            "It summarises the colours and outlines of its photos, from which shapes can be made out. "
            "Training it again, or any update to its photos, drops those."
        )
    return sentences
