"""A view of what prompt learning did."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..report.learned import learning_facts, learning_sentences
from ..report.rendering import page_templates
from ..text import printable


class LearnedPrompts:
    """What prompt learning did. Print it for each OOD prompt's nearest words. A notebook also shows the crops.

    Attributes:
        words: For each OOD prompt, its nearest words, nearest first. It is empty if no OOD prompts were learned.
    """

    def __init__(self, training: Mapping[str, Any], class_names: Sequence[str], train_images: Any) -> None:
        self.words: list[list[str]] = [list(words) for words in training.get("prompt_words", ())]
        self._training = training
        self._class_names = list(class_names)
        self._train_images = train_images

    def __repr__(self) -> str:
        lines = [" ".join(learning_sentences(self._training))]
        for number, words in enumerate(self.words, 1):
            lines.append(printable(f"Prompt {number}: {', '.join(words) or 'no words'}"))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = learning_facts(self._training, self._class_names, self._train_images)
        template = page_templates().get_template("idlike/learned.html")
        return template.render(sentences=learning_sentences(self._training), facts=facts)
