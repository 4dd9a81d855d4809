"""Few-shot image classifiers that also say "none of these".

Importing the package registers its PEFT method and its pipeline. The names below are the public interface, with
`hf_ood_prompt.metrics`; each is imported when first used, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .registration import register_plugins

if TYPE_CHECKING:
    from .analysis.comparison import Comparison as Comparison
    from .analysis.comparison import compare as compare
    from .analysis.drift_result import Drift as Drift
    from .analysis.evaluation import Evaluation as Evaluation
    from .analysis.monitoring import drift as drift
    from .analysis.review import Question as Question
    from .analysis.review import Review as Review
    from .auto import load_model as load_model
    from .benchmarking.results import Benchmark as Benchmark
    from .benchmarking.runs import benchmark as benchmark
    from .data.loading import load_images as load_images
    from .detection.explanation import Explanation as Explanation
    from .detection.odin import OdinSettings as OdinSettings
    from .detection.prediction import Prediction as Prediction
    from .detection.thresholds import Threshold as Threshold
    from .errors import InputError as InputError
    from .errors import OODPromptWarning as OODPromptWarning
    from .export.graph import export_onnx as export_onnx
    from .fewshot.change import Change as Change
    from .fewshot.suspects import Suspect as Suspect
    from .fewshot.suspects import Suspects as Suspects
    from .fitting import fit as fit
    from .idlike.arguments import IDLikeTrainingArguments as IDLikeTrainingArguments
    from .idlike.config import IDLikeConfig as IDLikeConfig
    from .idlike.methods.base import PromptMethod as PromptMethod
    from .idlike.modeling import IDLikeCLIP as IDLikeCLIP
    from .idlike.recipes import register_method as register_method
    from .idlike.trainer import IDLikeTrainer as IDLikeTrainer
    from .images.decoding import UnreadableImageError as UnreadableImageError
    from .longtail.arguments import LongTailTrainingArguments as LongTailTrainingArguments
    from .longtail.config import LongTailConfig as LongTailConfig
    from .longtail.modeling import LongTailDetector as LongTailDetector
    from .longtail.trainer import LongTailTrainer as LongTailTrainer
    from .mining.miner import CropMiner as CropMiner
    from .odin.classifier import ODIN as ODIN
    from .runtime import ExportedDetector as ExportedDetector
    from .segmentation.config import SegmenterConfig as SegmenterConfig
    from .segmentation.evaluation import SegmentationEvaluation as SegmentationEvaluation
    from .segmentation.loading import load_masked_images as load_masked_images
    from .segmentation.modeling import FewShotSegmenter as FewShotSegmenter
    from .segmentation.trainer import SegmenterTrainer as SegmenterTrainer
    from .segmentation.trainer import SegmenterTrainingArguments as SegmenterTrainingArguments
    from .selective.evaluation import SelectiveEvaluation as SelectiveEvaluation
    from .selective.modeling import SelectivePrediction as SelectivePrediction
    from .selective.modeling import SelectiveZeroShot as SelectiveZeroShot

__version__ = "0.4.0"

_HOMES = {
    "Benchmark": "benchmarking.results",
    "Change": "fewshot.change",
    "Comparison": "analysis.comparison",
    "CropMiner": "mining.miner",
    "Drift": "analysis.drift_result",
    "Evaluation": "analysis.evaluation",
    "Explanation": "detection.explanation",
    "ExportedDetector": "runtime",
    "FewShotSegmenter": "segmentation.modeling",
    "IDLikeCLIP": "idlike.modeling",
    "IDLikeConfig": "idlike.config",
    "IDLikeTrainer": "idlike.trainer",
    "IDLikeTrainingArguments": "idlike.arguments",
    "InputError": "errors",
    "LongTailConfig": "longtail.config",
    "LongTailDetector": "longtail.modeling",
    "LongTailTrainer": "longtail.trainer",
    "LongTailTrainingArguments": "longtail.arguments",
    "ODIN": "odin.classifier",
    "OODPromptWarning": "errors",
    "OdinSettings": "detection.odin",
    "Prediction": "detection.prediction",
    "PromptMethod": "idlike.methods.base",
    "Question": "analysis.review",
    "Review": "analysis.review",
    "Suspect": "fewshot.suspects",
    "Suspects": "fewshot.suspects",
    "SegmentationEvaluation": "segmentation.evaluation",
    "SegmenterConfig": "segmentation.config",
    "SegmenterTrainer": "segmentation.trainer",
    "SegmenterTrainingArguments": "segmentation.trainer",
    "SelectiveEvaluation": "selective.evaluation",
    "SelectivePrediction": "selective.modeling",
    "SelectiveZeroShot": "selective.modeling",
    "Threshold": "detection.thresholds",
    "UnreadableImageError": "images.decoding",
    "benchmark": "benchmarking.runs",
    "compare": "analysis.comparison",
    "drift": "analysis.monitoring",
    "export_onnx": "export.graph",
    "fit": "fitting",
    "load_images": "data.loading",
    "load_masked_images": "segmentation.loading",
    "load_model": "auto",
    "register_method": "idlike.recipes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_plugins()
