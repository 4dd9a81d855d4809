"""How often `drift` raises the alarm on 100 photos, by the share of look-alikes among them.

The reference is the model's calibration set. Each batch is drawn without repeats from the test photos and the
look-alikes. A set with fewer than 100 test photos gives batches of as many as it has."""

import numpy as np
import torch
from tasks import Table, parser, trained

from hf_ood_prompt import load_images
from hf_ood_prompt.analysis.paired import FALSE_ALARMS
from hf_ood_prompt.analysis.two_samples import likeness, p_values

SHARES = (0, 0.05, 0.1, 0.15, 0.2, 0.3)

command = parser(__doc__)
command.add_argument("--batches", type=int, default=20)
args, table = command.parse_args(), Table()
for name in args.sets:
    for seed in range(args.seeds):
        model = trained(load_images(args.data / name / "train"), args.work / f"{name}-{seed}", seed)
        files = sorted((args.data / name / "near").glob("*/*"))
        head, kinds = model.head, np.array([file.parent.name for file in files])
        usual = model._memory.held_out().features
        test, near = model.embed(args.data / name / "test"), model.embed(files)
        every, size, rng = torch.cat([usual, test, near]), min(100, len(test)), np.random.default_rng(seed)
        predicted, _, scores = (column.numpy() for column in head.predict(every))
        kernel, known = likeness(head.similarity_space(every).numpy()), len(usual) + len(test)
        is_new = np.arange(len(usual) + size) >= len(usual)
        print(f"{name}: {len(usual)} calibration photos, batches of {size}")
        for row, share in [("any look-alikes", s) for s in SHARES] + [("one look-alike", s) for s in SHARES[1:3]]:
            for _ in range(args.batches):
                pool = np.flatnonzero((kinds == rng.choice(kinds)) | (row == "any look-alikes"))
                strangers = known + rng.choice(pool, round(share * size), replace=False)
                own = len(usual) + rng.choice(len(test), size - len(strangers), replace=False)
                rows = np.r_[: len(usual), own, strangers]
                p = p_values(is_new, scores[rows], predicted[rows], kernel[np.ix_(rows, rows)], FALSE_ALARMS)
                table.add(f"{share:.0%}, {row}" if share else "none", name, min(p.values()) <= FALSE_ALARMS)
table.show("Alarms")
