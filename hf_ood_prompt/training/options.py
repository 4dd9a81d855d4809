"""The parent Trainer's options that these trainers cannot honour. None is passed over in silence."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from ..errors import InputError, quoted, warn

# These would change the result, or what is reported.
REFUSED = (
    *("label_smoothing_factor", "neftune_noise_alpha", "use_liger_kernel", "bf16_full_eval", "fp16_full_eval"),
    *("prediction_loss_only", "include_for_metrics", "batch_eval_metrics", "eval_do_concat_batches"),
    *("train_sampling_strategy", "dataloader_drop_last", "include_num_input_tokens_seen"),
    *("fsdp", "deepspeed", "parallelism_config", "data_collator", "model_init"),
)
# These are about loading batches, which here are rows of features in memory.
NEEDLESS = (
    *("dataloader_num_workers", "dataloader_persistent_workers", "dataloader_prefetch_factor", "dataloader_in_order"),
    *("dataloader_multiprocessing_context", "eval_accumulation_steps", "eval_use_gather_object", "label_names"),
    *("per_device_eval_batch_size", "length_column_name", "hub_always_push", "processing_class"),
)


def check_options(trainer: str, args: Any, given: Mapping[str, Any], also_refused: Collection[str]) -> None:
    """`given` are the trainer's own keyword arguments."""
    defaults = {each.name: each.default for each in fields(args)}
    chosen = {name for name, value in given.items() if value is not None}
    for name in defaults.keys() & {*REFUSED, *also_refused, *NEEDLESS}:
        if getattr(args, name) not in (defaults[name], None, [], ""):
            chosen.add(name)
    if args.hub_strategy in ("checkpoint", "all_checkpoints"):
        raise InputError("Checkpoints hold pickles, and are never pushed. Leave hub_strategy out.")
    if refused := [name for name in (*REFUSED, *also_refused) if name in chosen]:
        raise InputError(f"{trainer} cannot honour {quoted(refused, 20)}. Leave that out.")
    if needless := [name for name in NEEDLESS if name in chosen]:
        warn(f"{quoted(needless, 20)} has no effect: {trainer} encodes and batches the photos by itself.")
