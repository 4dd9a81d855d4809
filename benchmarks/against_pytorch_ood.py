"""Compares the baselines that pytorch-ood has with its own, on the same embeddings.

`make install` installs pytorch-ood. Its detectors run without the torchvision that it imports.
"""

import sys
from unittest.mock import MagicMock

import numpy as np
from scipy.stats import spearmanr
from tasks import Table, Task, parser, trained

from hf_ood_prompt import load_images
from hf_ood_prompt.metrics import auroc


def their_detectors():
    """Without the package's own __init__, which imports its data sets."""
    from importlib.util import find_spec, module_from_spec

    sys.modules["pytorch_ood"] = module_from_spec(find_spec("pytorch_ood"))
    sys.modules["pytorch_ood.detector"] = module_from_spec(find_spec("pytorch_ood.detector"))
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional", "torchmetrics"):
        sys.modules.setdefault(name, MagicMock())
    from pytorch_ood.detector.mahalanobis import Mahalanobis
    from pytorch_ood.detector.mcm import MCM
    from pytorch_ood.detector.rmd import RMD

    return Mahalanobis, RMD, MCM


if __name__ == "__main__":
    options, table = parser(__doc__).parse_args(), Table()
    models = {n: trained(load_images(options.data / n / "train"), options.work / f"{n}-0", 0) for n in options.sets}
    tasks = {name: Task(options.data, name, model) for name, model in models.items()}
    Mahalanobis, RMD, MCM = their_detectors()
    for name, task in tasks.items():
        head = models[name].head
        shots = head.embeddings(head.support.shots), head.support.shot_labels
        theirs = {
            "mahalanobis": Mahalanobis(None).fit_features(*shots),
            "relative_mahalanobis": RMD(None).fit_features(*shots),
            "mcm": MCM(None, head.zero_shot),
        }
        for score, detector in theirs.items():
            own = [head.score(rows, score) for rows in (task.test, task.near)]
            other = [-detector.predict_features(head.embeddings(rows)) for rows in (task.test, task.near)]
            agreement = spearmanr(np.concatenate(own), np.concatenate(other)).statistic
            table.add(f"`{score}`", name, auroc(*own), auroc(*other), agreement)
    table.show("Near AUROC here / in pytorch-ood / rank correlation")
