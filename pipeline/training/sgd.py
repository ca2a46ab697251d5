"""Stochastic gradient descent as Caffe ran it for the paper."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from ..hardware.devices import can_fuse_updates

_RATE_DECAY = 0.1
_BIAS_RATE_FACTOR = 2
_NEW = ("head.", "backbone.new.")  # how the names of parameters start that were not pretrained


@dataclass(frozen=True)
class Sgd:
    state: ClassVar[dict[str, str]] = {"momentum": "momentum_buffer"}

    iterations: int
    learning_rate: float
    head_rate_factor: float
    decay_every: float  # as a share of `iterations`, so that a short run has the whole schedule
    momentum: float
    weight_decay: float

    def rate(self, step: int) -> float:
        period = max(1, round(self.iterations * self.decay_every))
        return self.learning_rate * _RATE_DECAY ** (step // period)

    def optimiser(self, model: nn.Module) -> torch.optim.SGD:
        """Biases learn twice as fast as weights. Neither they nor normalisation's scales decay."""
        members = {}
        for name, parameter in model.named_parameters():
            is_bias = name.endswith("bias")
            factor = self.head_rate_factor if name.startswith(_NEW) else 1
            factor *= _BIAS_RATE_FACTOR if is_bias else 1
            decay = self.weight_decay if parameter.ndim > 1 and not is_bias else 0
            members.setdefault((factor, decay), []).append(parameter)
        groups = [
            {"params": parameters, "factor": factor, "weight_decay": decay}
            for (factor, decay), parameters in members.items()
        ]
        fused = can_fuse_updates(model)
        optimiser = torch.optim.SGD(groups, self.learning_rate, self.momentum, fused=fused)
        # Fused, it would leave these unwritten if float16 overflowed and skipped its first step.
        for parameter in model.parameters():
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimiser

    def set_rate(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        rate, last_rate = self.rate(step), self.rate(max(step - 1, 0))
        for group in optimiser.param_groups:
            group["lr"] = rate * group["factor"]
        # Caffe keeps the rate inside the momentum, so speed gained before a drop outlives it.
        if rate != last_rate:
            for state in optimiser.state.values():
                state["momentum_buffer"] *= last_rate / rate
