from hf_ood_prompt.metrics import base


class OodDetection(base.DetectionMetric):
    """AUROC, AUPR-In, AUPR-Out, FPR at a chosen TPR and detection error."""

    keys = ("auroc", "aupr_in", "aupr_out", "fpr_at_tpr", "detection_error")
