"""The device, and the dtype in which the backbone's matrix products run."""

import os
from contextlib import suppress

import torch

from ..errors import InputError, check_choice

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
DTYPE_VARIABLE, DEVICE_VARIABLE = "HF_OOD_PROMPT_DTYPE", "HF_OOD_PROMPT_DEVICE"


def has_accelerator() -> bool:
    is_off = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    return not is_off and torch.accelerator.current_accelerator(check_available=True) is not None


def asked_device(device: str | torch.device | None) -> torch.device | None:
    """The one that the caller or the environment names, once it is known to exist."""
    name = os.environ.get(DEVICE_VARIABLE) or "auto" if device in (None, "auto") else device
    if name == "auto":
        return None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    there = ["cpu", *(f"{accelerator.type}:{n}" for n in range(torch.accelerator.device_count()) if accelerator)]
    with suppress(RuntimeError):
        named = torch.device(name)
        if named.type in ("cpu", "meta") or f"{named.type}:{named.index or 0}" in there:
            return named
    raise InputError(f"There is no device {str(name)!r} here. Choose from: {', '.join(there)}.")


def best_device(device: str | torch.device | None = None) -> torch.device:
    """The one that was asked for, or else any accelerator. Under `accelerate launch`, this process's own."""
    named = asked_device(device) or (torch.accelerator.current_accelerator() if has_accelerator() else None)
    if named is None or named.type in ("cpu", "meta") or named.index is not None:
        return named or torch.device("cpu")
    return torch.device(named.type, int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count())


def compute_dtype(device: torch.device, asked: str | torch.dtype | None = None) -> torch.dtype:
    """The dtype asked for, or else the fastest safe one. Without hardware support, half precision is far slower."""
    name = str(asked or "auto").removeprefix("torch.")
    if name == "auto":
        name = os.environ.get(DTYPE_VARIABLE) or "auto"
    check_choice("dtype", name, ["auto", *DTYPES])
    if name != "auto":
        return DTYPES[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":
        return torch.float16
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Run matrix products in `dtype`; for float32, leave every tensor as it is, whatever an outer context says."""
    reduced = dtype != torch.float32
    return torch.autocast(device.type, dtype=dtype if reduced else None, enabled=reduced)


def ambient_dtype(device: torch.device) -> torch.dtype:
    """The dtype of the autocast context that the caller is in; float32 outside any."""
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
