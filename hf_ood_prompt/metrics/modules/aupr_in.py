from hf_ood_prompt.metrics import base


class AuprIn(base.DetectionMetric):
    """Average precision with ID as the positive class."""

    keys = ("aupr_in",)
