"""Predicting from an export, without torch or transformers."""

from .detector import ExportedDetector
from .finding import find_export, is_export, refuse_export

__all__ = ["ExportedDetector", "find_export", "is_export", "refuse_export"]
