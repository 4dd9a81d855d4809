from hf_ood_prompt.metrics import base


class AuprOut(base.DetectionMetric):
    """Average precision with OOD as the positive class and the scores negated."""

    keys = ("aupr_out",)
