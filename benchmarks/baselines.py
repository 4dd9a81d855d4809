"""Prints every score's near AUROC, and what `benchmark` estimates from the training photos alone."""

from tasks import Table, parser, trained

from hf_ood_prompt import benchmark, load_images

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--gl-mcm", action="store_true", help="Add GL-MCM, which encodes every photo again.")
    options = arguments.parse_args()
    table = Table()
    for name in options.sets:
        train, test, near = (options.data / name / split for split in ("train", "test", "near"))
        for seed in range(options.seeds):
            model = trained(load_images(train), options.work / f"{name}-{seed}", seed)
            scores = list(model.head.scores())
            if options.gl_mcm and seed == 0:  # No seed changes it.
                scores.append("gl_mcm")
            summary = model.evaluate(test, {"near": near}, score=scores).summary()
            for score, figures in summary["ood"]["near"]["scores"].items():
                table.add(f"`{score}`", name, figures["auroc"])
        estimate = benchmark(train, shots=4, seeds=options.seeds, score="default", crops=0).rows()[0]
        table.add("`default`, as `benchmark --crops 0` estimates it from `train/` alone", name, estimate["auroc"])
        table.add("its standard deviation over the seeds", name, estimate["auroc_std"])
    table.show("Near AUROC")
