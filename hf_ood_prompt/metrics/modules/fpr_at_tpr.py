from hf_ood_prompt.metrics import base


class FprAtTpr(base.DetectionMetric):
    """False positive rate where the true positive rate first reaches `tpr`; `positive` is "id" or "ood"."""

    keys = ("fpr_at_tpr",)
