"""Prints every score's near AUROC, and what `benchmark` estimates from the training photos alone."""

from tasks import Table, parser, trained

from hf_ood_prompt import benchmark, load_images

if __name__ == "__main__":
    options, table = parser(__doc__).parse_args(), Table()
    for name in options.sets:
        train, test, near = (options.data / name / split for split in ("train", "test", "near"))
        for seed in range(options.seeds):
            model = trained(load_images(train), options.work / f"{name}-{seed}", seed)
            # GL-MCM encodes every photo again, and no seed changes it.
            scores = [*model.head.scores(), *["gl_mcm"] * (seed == 0)]
            summary = model.evaluate(test, {"near": near}, score=scores).summary()
            for score, figures in summary["ood"]["near"]["scores"].items():
                table.add(f"`{score}`", name, figures["auroc"])
        estimate = benchmark(train, shots=4, seeds=options.seeds, score="default", crops=0).rows()[0]
        table.add("`default`, as `benchmark --crops 0` estimates it from `train/` alone", name, estimate["auroc"])
        table.add("its standard deviation over the seeds", name, estimate["auroc_std"])
    table.show("Near AUROC")
