"""Prints the paper's recipe beside its two baselines, CoOp and LoCoOp, with as many crops and steps for each."""

from tasks import Table, parser

from hf_ood_prompt import benchmark
from hf_ood_prompt.backbones.loading import DEFAULT_BACKBONE

if __name__ == "__main__":
    command = parser(__doc__)
    command.add_argument("--backbone", default=DEFAULT_BACKBONE)
    for flag in ("--crops", "--steps", "--ood-prompts"):
        command.add_argument(flag, type=int, help="By default, each recipe's own.")
    options, table = command.parse_args(), Table()
    shared = {name: getattr(options, name) for name in ("seeds", "backbone", "crops", "steps")}
    for name in options.sets:
        train, test, near = (options.data / name / split for split in ("train", "test", "near"))
        for recipe, own in {"coop": {}, "locoop": {}, "paper": {"ood_prompts": options.ood_prompts}}.items():
            result = benchmark(train, test, {"near": near}, shots=4, recipe=recipe, **shared, **own)
            (row,) = (row for row in result.rows() if row["score"] == result.runs[0]["score"])
            table.add(f"`{recipe}`", name, row["auroc"], row["fpr_at_tpr"], row["accuracy"])
    table.show("Near AUROC / near FPR95 / accuracy")
