"""The files of a detector's head and examples, of any format version."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..detection.policy import ThresholdPolicy
from ..errors import InputError, quoted
from ..fewshot.examples import Examples
from ..fewshot.head import FewShotHead
from ..fewshot.support import PromptScores
from ..hub.formats import ADAPTER_CONFIG, DETECTOR, RESTORE
from ..hub.weights import read_examples, reading_detector
from .class_order import check_class_order
from .fewshot import check_shapes, examples_from_saved, head_from_saved, with_examples
from .upgrades import upgraded

FIRST_WITH_EXAMPLES_APART = 5


def read_few_shot(
    folder: Path, config: Any, method: PromptScores, embedding_size: int, wants_examples: bool
) -> tuple[FewShotHead, Examples | None]:
    """The examples are None where the folder lacks them, or they are not wanted and have a file of their own."""
    examples = None
    with reading_detector(folder) as (_, tensors, record):
        if config.format_version < FIRST_WITH_EXAMPLES_APART:
            check_class_order(folder, record)
            fitted = upgraded(config.format_version, tensors, record, config.class_names, method)
            head, examples = fitted.head, fitted.examples
        else:
            head = head_from_saved(tensors, record, method)
            if wants_examples and (saved := read_examples(folder, record)):
                examples = examples_from_saved(*saved, method)
                head = with_examples(head, examples)
        if list(head.classes) != config.class_names:
            raise InputError(
                f"The class_names in {str(folder / ADAPTER_CONFIG)!r} are not those of {DETECTOR}, which has "
                f"{quoted(head.classes)}. Put them back. To rename a class, use `update --rename`. {RESTORE}"
            )
        check_shapes(head, config.ood_count, embedding_size)
    return head, examples


def long_tail_records(
    folder: Path, record: dict[str, Any], wants_examples: bool
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The head's record, and that of the examples: the photos' hashes, and the boxes of some crops."""
    check_class_order(folder, record)
    if "shot_digests" not in record:
        saved = read_examples(folder, record) if wants_examples else None
        return record, saved[1] if saved else None
    examples = {
        "digests": [*record["shot_digests"], *record.get("outlier_digests", [])],
        "crops": (record["training"] or {}).get("crops", []),
    }
    return record | {"policy": asdict(ThresholdPolicy()), "reference": None, "examples": None}, examples
