"""AdamW, with a rate that rises and then falls once."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

_WARMING_SHARE = 0.1


@dataclass(frozen=True)
class AdamW:
    state: ClassVar[dict[str, str]] = {"mean": "exp_avg", "square": "exp_avg_sq", "count": "step"}

    iterations: int
    learning_rate: float
    weight_decay: float

    def optimiser(self, model: nn.Module) -> torch.optim.AdamW:
        """Neither biases nor normalisation's scales decay."""
        groups = [
            {
                "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
                "weight_decay": rate,
            }
            for decays, rate in ((True, self.weight_decay), (False, 0))
        ]
        return torch.optim.AdamW(groups, self.learning_rate, betas=(0.9, 0.99), fused=True)

    def set_rate(self, optimiser: torch.optim.Optimizer, step: int) -> None:
        progress = (step + 0.5) / self.iterations
        share = min(1, progress / _WARMING_SHARE) * (1 + math.cos(math.pi * progress)) / 2
        for group in optimiser.param_groups:
            group["lr"] = self.learning_rate * share
