"""Prints every score's near AUROC, and what `benchmark` estimates from the training photos alone."""

from tasks import Table, parser

from hf_ood_prompt import benchmark

if __name__ == "__main__":
    options, table = parser(__doc__).parse_args(), Table()
    for name in options.sets:
        train, test, near = (options.data / name / split for split in ("train", "test", "near"))
        for row in benchmark(train, test, {"near": near}, shots=4, seeds=options.seeds).rows():
            table.add(f"`{row['score']}`", name, row["auroc"])
        estimate = benchmark(train, shots=4, seeds=options.seeds, score="default").rows()[0]
        table.add("`default`, as `benchmark` estimates it from `train/` alone", name, estimate["auroc"])
        table.add("its standard deviation over the seeds", name, estimate["auroc_std"])
    table.show("Near AUROC")
