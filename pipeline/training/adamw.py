"""AdamW, with a rate that rises and then falls once."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from ..hardware.devices import can_fuse_updates

_WARMING_SHARE = 0.1


@dataclass(frozen=True)
class AdamW:
    state: ClassVar[dict[str, str]] = {"mean": "exp_avg", "square": "exp_avg_sq", "count": "step"}

    iterations: int
    learning_rate: float
    weight_decay: float
    pretrained: tuple[str, ...] = ()  # how the names of those parameters start
    pretrained_rate_factor: float = 1

    def optimiser(self, model: nn.Module) -> torch.optim.AdamW:
        """Neither biases nor normalisation's scales decay."""
        members = defaultdict(list)
        for name, parameter in model.named_parameters():
            factor = self.pretrained_rate_factor if name.startswith(self.pretrained) else 1
            members[factor, self.weight_decay if parameter.ndim > 1 else 0].append(parameter)
        groups = [
            {"params": parameters, "factor": factor, "weight_decay": decay}
            for (factor, decay), parameters in members.items()
        ]
        fused = can_fuse_updates(model)
        return torch.optim.AdamW(groups, self.learning_rate, betas=(0.9, 0.99), fused=fused)

    def set_rate(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        progress = (step + 0.5) / self.iterations
        share = min(1, progress / _WARMING_SHARE) * (1 + math.cos(math.pi * progress)) / 2
        for group in optimiser.param_groups:
            group["lr"] = self.learning_rate * share * group["factor"]
