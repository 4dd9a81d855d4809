"""What every child of tests/faults.py would otherwise load for itself."""

import gc
from importlib import import_module

from hf_ood_prompt.mining.word_graph import wordnet

for name in ("cli", "fitting", "idlike.trainer", "data.loading", "fewshot.update"):
    import_module(f"hf_ood_prompt.{name}")
import_module("transformers.models.clip.modeling_clip")
wordnet()
gc.freeze()  # A collection in a child would copy every page of all this.
