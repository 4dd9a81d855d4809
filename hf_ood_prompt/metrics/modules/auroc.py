from hf_ood_prompt.metrics import base


class Auroc(base.DetectionMetric):
    """Area under the ROC curve: P(ID score > OOD score), ties counting half."""

    keys = ("auroc",)
