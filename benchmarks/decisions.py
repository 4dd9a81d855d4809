"""Prints what a certified precision of 90% leaves to ask, and what `confidence` is worth."""

import numpy as np
import torch
from tasks import Table, Task, parser, trained

from hf_ood_prompt import IDLikeCLIP, InputError, load_images
from hf_ood_prompt.analysis.calibration import certificate_for
from hf_ood_prompt.detection.head import Predicted

PRECISION, UNKNOWN_SHARE, DRAWS = 0.9, 0.1, 10


def main() -> None:
    options, certified, confidence = parser(__doc__).parse_args(), Table(), Table()
    for name in options.sets:
        photos, task = load_images(options.data / name / "train"), None
        for seed in range(options.seeds):
            model = trained(photos, options.work / f"{name}-{seed}", seed)
            task, head = task or Task(options.data, name, model), model.head
            labels, confidences, _ = head.predict(task.test)
            confidence.add(
                "Mean confidence / accuracy", name, confidences.mean(), (labels == task.labels).double().mean()
            )
            for draw in range(DRAWS):
                certified.add("Certified / automatic / precision", name, *attempt(task, model, draw))
    certified.show("Of the draws / of the other photos / of those accepted")
    confidence.show("Known test photos")


def attempt(task: Task, model: IDLikeCLIP, draw: int) -> tuple[float, float, float]:
    """Two thirds of the test and near photos certify, and the rest are decided, weighted to the same unknown share."""
    predicted = model.head.predict(torch.cat([task.test, task.near]))
    truth = np.append(task.labels, [-1] * len(task.near))
    order = np.random.default_rng(draw).permutation(len(truth))
    given, others = np.split(order, [2 * len(order) // 3])
    of_given = Predicted(*(column[given] for column in predicted))
    try:
        rule = certificate_for(model._memory, "default", of_given, truth[given], PRECISION, UNKNOWN_SHARE)
    except InputError:
        return 0, np.nan, np.nan
    labels, confidences, scores = (column[others].numpy() for column in predicted)
    is_unknown = truth[others] < 0
    rejected = scores < model.threshold
    weights = np.where(is_unknown, UNKNOWN_SHARE / is_unknown.sum(), (1 - UNKNOWN_SHARE) / (~is_unknown).sum())
    accepted = ~rejected & np.array(list(map(rule.is_sure, confidences, scores.tolist())))
    return (
        1,
        weights[accepted | rejected].sum(),
        weights[accepted & (labels == truth[others])].sum() / weights[accepted].sum(),
    )


if __name__ == "__main__":
    main()
