"""Which of a Trainer's checkpoints a run may carry on from."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from .formats import FORMAT_VERSION, read_json

RUN_FILE = "run.json"
# The Trainer writes this last, so a checkpoint in which it can be read is whole.
STATE_FILE = "trainer_state.json"
STEP_ARGUMENTS = (
    *("seed", "data_seed", "per_device_train_batch_size", "gradient_accumulation_steps", "max_grad_norm"),
    *("optim", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "lr_scheduler_type", "warmup_steps"),
)


@dataclass
class Run:
    """A training run, known by all that decides its steps. Its length may grow from one attempt to the next."""

    signature: str
    max_steps: int
    max_epochs: float

    @classmethod
    def of(cls, args: Any, *facts: Any) -> "Run":
        """`args` are `TrainingArguments`; `facts` tell the model, the data and the method's own settings."""
        text = json.dumps([[getattr(args, name) for name in STEP_ARGUMENTS], facts], sort_keys=True, default=str)
        return cls(hashlib.sha256(text.encode()).hexdigest(), args.max_steps, args.num_train_epochs)

    def start_checkpoint(self, folder: Path) -> None:
        """Mark the folder as this run's, and as not yet whole."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / STATE_FILE).unlink(missing_ok=True)
        (folder / RUN_FILE).write_text(json.dumps({"format_version": FORMAT_VERSION, "signature": self.signature}))

    def can_resume(self, folder: Path) -> bool:
        try:
            state, run = read_json(folder / STATE_FILE), read_json(folder / RUN_FILE)
        except InputError:
            return False
        too_far = state["global_step"] > self.max_steps if self.max_steps > 0 else state["epoch"] > self.max_epochs
        return run.get("signature") == self.signature and not too_far

    def latest_checkpoint(self, folder: Path) -> Path | None:
        return next(filter(self.can_resume, checkpoints_in(folder)), None)


def checkpoints_in(folder: Path) -> list[Path]:
    """Those that this package wrote, whole or not, latest first."""
    found = [path for path in folder.glob("checkpoint-*") if path.name[11:].isdecimal() and (path / RUN_FILE).exists()]
    return sorted(found, key=lambda path: int(path.name[11:]), reverse=True)
