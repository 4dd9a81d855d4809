"""The pipelines of the models that are no detectors. `hf_ood_prompt.pipeline` registers them."""

# Importing this registers the pipelines, which must not happen while one of their modules is half read.
import transformers.pipelines  # noqa: F401
