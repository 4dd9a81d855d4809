"""A `Trainer` whose checkpoints know their run, and that saves and pushes no pickles."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sized
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerControl
from transformers.trainer_utils import TrainOutput

from ..backbones.frozen import FrozenModel
from ..data.rows import plain_dataset
from ..errors import InputError
from ..hub.checkpoints import Run
from ..hub.shareable import push_saved
from ..progress import progress_bar
from .arguments import BaseTrainingArguments
from .options import check_options


def reusable(data: Any) -> Any:
    """With a length, which the parent wants, and fit to be read more than once."""
    if isinstance(data, Path):
        return str(data)
    return plain_dataset(data) if isinstance(data, Iterable) and not isinstance(data, Sized) else data


def _follow_device(args: BaseTrainingArguments, backbone: FrozenModel) -> None:
    """Train where the model was put. Only a backbone that was left on the CPU by default goes to the Trainer's."""
    device = backbone.device
    if backbone.asked_device is None and (device.type == "cpu" or args.use_cpu):
        return
    if (device.type, device.index or 0) == (args.device.type, args.device.index or 0):
        return
    if args.world_size > 1 or args.use_cpu:
        raise InputError(
            f"The model was put on {device}, but this run uses {args.device}. Leave out the device, or use_cpu. "
            "With several processes, the launcher gives each its own device."
        )
    # TrainingArguments has no field for a device. It caches one, and shares it with Accelerate.
    args.use_cpu = device.type == "cpu"
    del args._setup_devices
    _ = args.device
    args._setup_devices = args.distributed_state.device = device


class _StepBar(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar = progress_bar("Training", state.max_steps - state.global_step, "step")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.update()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()


class BaseTrainer(Trainer, ABC):
    # The Trainer would guess this from the model's forward, and get it wrong under gradient accumulation.
    loss_is_scaled_for_ga = False
    control: TrainerControl
    refused_options: tuple[str, ...] = ("compute_loss_func",)
    """Beside those that no trainer here can honour."""

    def __init__(self, model: Any, args: BaseTrainingArguments, **kwargs: Any) -> None:
        check_options(type(self).__name__, args, kwargs, self.refused_options)
        args = copy.copy(args)
        _follow_device(args, model.backbone)
        # The parent would upload checkpoints and its pickled arguments.
        self._push_when_saved, args.push_to_hub = args.push_to_hub, False
        kwargs |= {name: reusable(kwargs.get(name)) for name in ("train_dataset", "eval_dataset")}
        super().__init__(model=model, args=args, **kwargs)
        self._writing_checkpoint = False
        self._has_trained = False
        self._logged_terms: dict[str, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def _start(self) -> None:
        """Give the model what it needs of the data before the first step."""

    @abstractmethod
    def _loss_terms(self, model: torch.nn.Module, inputs: Any) -> dict[str, tuple[float, Tensor]]:
        """The weight and value of each term, by the name that it is logged under."""

    @abstractmethod
    def _run_facts(self) -> Any:
        """The model, the data and the method's own settings, as JSON, to know this run's checkpoints by."""

    @abstractmethod
    def _conclude(self) -> None:
        """Give the trained model all else that it is saved with."""

    @abstractmethod
    def _results_text(self) -> str | None:
        """What the evaluation after training found, for the terminal."""

    def summary(self) -> str:
        """What the user should know of the trained model beside its results, for the terminal."""
        return ""

    def _show_steps_as_bar(self) -> None:
        """One progress bar, in place of the log's lines."""
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.add_callback(_StepBar)

    def _write_checkpoint(self, folder: Path) -> None:
        """The trained weights, as the parent will load them."""
        weights = {name: weight.contiguous() for name, weight in self.model.state_dict().items()}
        (folder / "model.safetensors").write_bytes(save(weights, {"format": "pt"}))

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **kwargs: Any) -> TrainOutput:
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError("The adapter is frozen. Load it with is_trainable=True to train it further.")
        if self._has_trained:  # Data and settings may have changed since the last run.
            for name in ("data", "_photos", "_eval_sets", "_run"):
                self.__dict__.pop(name, None)
        checkpoint = self._checked(resume_from_checkpoint or self.args.resume_from_checkpoint)
        self._start()
        output = self._learn(checkpoint, **kwargs)
        self._conclude()
        if self._push_when_saved:
            self.save_model()
        return output

    def _learn(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        self._has_trained = True
        try:
            output = self._take_steps(checkpoint, **kwargs)
        except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError
            if self._writing_checkpoint and self.control.should_save:
                raise InputError(
                    f"Cannot write a checkpoint in {self.args.output_dir!r}: {error}. "
                    "Free some space and run again; the work so far is kept."
                ) from error
            raise
        if not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad):
            raise InputError("Training diverged: some weights are no longer finite. Lower the learning rate.")
        # Mixed precision would otherwise stay on the model's forward.
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False).eval()
        return output

    def _take_steps(self, checkpoint: str | None, **kwargs: Any) -> TrainOutput:
        return super().train(resume_from_checkpoint=checkpoint, **kwargs)

    def last_checkpoint(self) -> Path | None:
        """The latest whole checkpoint in `output_dir` that was trained on these photos with these settings."""
        return self._run.latest_checkpoint(Path(self.args.output_dir))

    def _checked(self, checkpoint: str | Path | bool | None) -> str | None:
        if not checkpoint:
            return None
        found = self.last_checkpoint() if checkpoint is True else Path(checkpoint)
        if found is None or not self._run.can_resume(found):
            raise InputError(
                f"{str(found or self.args.output_dir)!r} holds no whole checkpoint of a run with these photos, classes "
                "and settings. Restore them, or train without resume_from_checkpoint."
            )
        return str(found)

    @cached_property
    def _run(self) -> Run:
        return Run.of(self.args, self._run_facts())

    def compute_loss(self, model: torch.nn.Module, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        self._writing_checkpoint = False
        terms = self._loss_terms(model, inputs)
        for name, (_, value) in terms.items():
            self._logged_terms[name].append(value.detach())
        loss = sum(weight * value for weight, value in terms.values())
        return (loss, terms) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= {name: torch.stack(values).mean().item() for name, values in self._logged_terms.items()}
            self._logged_terms.clear()
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """The whole model; for a checkpoint, the adapter alone. Never the parent's pickled arguments."""
        folder = Path(output_dir or self.args.output_dir)
        if _internal_call:
            self._writing_checkpoint = True
            if self.args.should_save:
                self._run.start_checkpoint(folder)
                self._write_checkpoint(folder)
            return
        self.model.save_pretrained(folder)
        if self._push_when_saved:
            push_saved(self.model, folder, **self._hub_options())
        self.accelerator.wait_for_everyone()

    def push_to_hub(self, commit_message: str | None = None, **kwargs: Any) -> Any:
        """To `hub_model_id`, or to a repo named like `output_dir`."""
        return self.model.push_to_hub(**self._hub_options() | {"commit_message": commit_message} | kwargs)

    def _hub_options(self) -> dict[str, Any]:
        args = self.args
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        return {
            "repo_id": repo_id,
            "private": args.hub_private_repo,
            "token": args.hub_token,
            "revision": args.hub_revision,
        }
