"""The warm-up of CoOp and LoCoOp, which is constant, where the Trainer's own is a ramp."""

from collections.abc import Callable

from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR


def after_constant_warmup(schedule: LambdaLR, rate: float, steps: int) -> LambdaLR:
    """`steps` steps at `rate`, or at the schedule's peak if that is lower, and then `schedule` from its start."""

    def delayed(factor: Callable[[int], float], peak: float | Tensor) -> Callable[[int], float]:
        share = rate / max(rate, float(peak))
        return lambda step: share if step < steps else factor(step - steps)

    return LambdaLR(schedule.optimizer, list(map(delayed, schedule.lr_lambdas, schedule.base_lrs)))
