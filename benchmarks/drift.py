"""How often `drift` raises the alarm on 100 photos, by the share of look-alikes among them.

The calibration and test photos are pooled, and each run splits the pool at random into a reference and a batch, so
that a batch without look-alikes has not drifted. The reference is as large as the calibration set, and a set with fewer
than 100 test photos gives batches of as many as it has. The last row keeps the data set's own split instead. Its alarms
are not false where the test photos were taken apart from the training photos."""

import numpy as np
import torch
from tasks import Table, parser, trained

from hf_ood_prompt import load_images
from hf_ood_prompt.analysis.paired import FALSE_ALARMS
from hf_ood_prompt.analysis.two_samples import likeness, p_values

SHARES = (0, 0.05, 0.1, 0.15, 0.2, 0.3)
OWN_SPLIT = "none, test against calibration photos"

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
        mixes = [(f"{share:.0%}, any look-alikes" if share else "none", share) for share in SHARES]
        mixes += [(f"{share:.0%}, one look-alike", share) for share in SHARES[1:3]]
        for row, share in [*mixes, (OWN_SPLIT, 0)]:
            for _ in range(args.batches):
                pool = np.flatnonzero((kinds == rng.choice(kinds)) | row.endswith("any look-alikes"))
                strangers = known + rng.choice(pool, round(share * size), replace=False)
                order = rng.permutation(known)
                if row == OWN_SPLIT:
                    order = np.r_[: len(usual), order[order >= len(usual)]]
                rows = np.r_[order[: len(is_new) - len(strangers)], strangers]
                p = p_values(is_new, scores[rows], predicted[rows], kernel[np.ix_(rows, rows)], FALSE_ALARMS)
                table.add(row, name, min(p.values()) <= FALSE_ALARMS)
table.show("Alarms")
