"""Metrics as plain functions, and as `evaluate` modules over them."""

from .detection import (
    aupr_in,
    aupr_out,
    auroc,
    detection_error,
    detection_metrics,
    fpr_at_tpr,
    roc_points,
)
from .loading import load_metric, metric_path
from .segmentation import segmentation_metrics
from .selective import aurcc, selective_metrics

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
