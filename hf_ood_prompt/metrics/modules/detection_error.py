from hf_ood_prompt.metrics import base


class DetectionError(base.DetectionMetric):
    """The minimum over thresholds of (1 - TPR + FPR) / 2."""

    keys = ("detection_error",)
