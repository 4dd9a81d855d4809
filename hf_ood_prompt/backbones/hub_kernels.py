"""Keeps transformers from fetching compiled code from the Hub and running it."""

from typing import Any

# A checkpoint's config can name a repo as its attention. With None, transformers chooses among torch's own.
NO_KERNELS: dict[str, Any] = {"use_kernels": False, "attn_implementation": None}


def without_kernels(model: Any) -> Any:
    """For a model that its owner loaded. Otherwise each `train()` or `eval()` on a GPU may fetch a kernel."""
    for module in model.modules():
        if getattr(module, "use_kernels", False):
            module.set_use_kernels(False)
    return model
