"""Metrics as plain functions, and as `evaluate` modules over them."""

from hf_ood_prompt.metrics.detection import (
    aupr_in,
    aupr_out,
    auroc,
    detection_error,
    detection_metrics,
    fpr_at_tpr,
    roc_points,
)
from hf_ood_prompt.metrics.loading import load_metric, metric_path
from hf_ood_prompt.metrics.segmentation import segmentation_metrics
from hf_ood_prompt.metrics.selective import aurcc, selective_metrics

__all__ = [
    "aupr_in",
    "aupr_out",
    "aurcc",
    "auroc",
    "detection_error",
    "detection_metrics",
    "fpr_at_tpr",
    "load_metric",
    "metric_path",
    "roc_points",
    "segmentation_metrics",
    "selective_metrics",
]
