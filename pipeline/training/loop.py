"""The one training loop. It keeps a curve, and resumes from a checkpoint as if never stopped."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import nn

from ..errors import RcnnError
from ..features.backbones.pretrained import as_arrays, as_tensors
from ..features.spec import Weights
from ..hardware.devices import choose_dtype, lay_out_for_training, true_float32
from ..hardware.winograd import use_winograd

_CURVE_POINTS, _FEWEST_STEPS_A_POINT = 100, 50
# A CPU keeps only 32 bits of a seed. Multiples of this lie far apart within them.
_SEED_STRIDE = 0x9E3779B1

Tensors = tuple[Any, ...]  # each a tensor, or a record of them with a method `to(device)`


class Schedule(Protocol):
    """An optimiser, and its rate at each step."""

    state: ClassVar[dict[str, str]]  # what it keeps for a parameter, by name in a checkpoint

    @property
    def iterations(self) -> int: ...

    @property
    def learning_rate(self) -> float: ...

    def optimiser(self, model: nn.Module) -> torch.optim.Optimizer: ...

    def set_rate(self, optimiser: torch.optim.Optimizer, step: int) -> None: ...


class Objective(Protocol):
    """What a model learns, and from which data."""

    @property
    def model(self) -> nn.Module: ...

    def batch(self, step: int) -> Tensors:
        """It depends on `step` alone. Another thread calls it, so it must not touch Apple's MPS."""
        ...

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        """The loss is their sum. The batch is on the model's device."""
        ...

    def held_out(self, device: torch.device) -> list[float | None]:
        """Figures for the curve, from data that does not train."""
        ...


class Trainer:
    """Each step's batch and dropout depend on its number alone, so a resume changes nothing."""

    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        *,
        seed: int,
        device: torch.device,
        precision: str,
    ) -> None:
        self.objective, self.schedule, self.seed = objective, schedule, seed
        self.device, self.dtype = device, choose_dtype(device, precision)
        self.model = objective.model
        lay_out_for_training(self.model.to(device), device)
        use_winograd(self.model, device, self.dtype)
        self.optimiser = schedule.optimiser(self.model)
        self._scaler = torch.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.step = 0
        self.curve: list[list[Any]] = []  # the step, the mean loss, then the held-out figures
        self._losses: list[float] = []  # since the curve's last point

    def steps(self) -> Iterator[float]:
        """Train to the end of the schedule, yielding each step's loss."""
        total = self.schedule.iterations
        every = max(_FEWEST_STEPS_A_POINT, total // _CURVE_POINTS)
        with ThreadPoolExecutor(1) as loader:
            coming = None
            while self.step < total:
                batch = coming.result() if coming else self.objective.batch(self.step)
                # A CPU has no idle cores to load on meanwhile.
                if self.device.type != "cpu" and self.step + 1 < total:
                    coming = loader.submit(self.objective.batch, self.step + 1)
                self._losses.append(loss := self._update(batch))
                self.step += 1
                if self.step % every == 0 or self.step == total:
                    self.curve.append([self.step, float(np.mean(self._losses)), *self._held_out()])
                    self._losses = []
                yield loss

    def checkpoint(self) -> tuple[Weights, dict[str, Any]]:
        """Tensors, and the rest as JSON."""
        tensors = self.model.state_dict() | {"step": torch.tensor(self.step)}
        tensors |= {f"scaler.{k}": torch.tensor(v) for k, v in self._scaler.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            for prefix, key in self.schedule.state.items():
                if (value := self.optimiser.state[parameter].get(key)) is not None:
                    tensors[f"{prefix}.{name}"] = value
        return as_arrays(tensors), {"curve": self.curve, "losses": self._losses}

    def resume(self, arrays: Weights, progress: dict[str, Any]) -> None:
        tensors = as_tensors(arrays)
        self.step = int(tensors["step"])
        self.curve, self._losses = list(progress["curve"]), list(progress["losses"])
        self.model.load_state_dict({name: tensors[name] for name in self.model.state_dict()})
        scaler = self._scaler.state_dict()
        saved = {k: tensors[f"scaler.{k}"].item() for k in scaler if f"scaler.{k}" in tensors}
        self._scaler.load_state_dict(scaler | saved)
        for name, parameter in self.model.named_parameters():
            for prefix, key in self.schedule.state.items():
                if (value := tensors.get(f"{prefix}.{name}")) is not None:
                    like = parameter if value.ndim else value.to(self.device)
                    self.optimiser.state[parameter][key] = torch.empty_like(like).copy_(value)

    @true_float32()
    def _update(self, batch: Tensors) -> float:
        self.model.train()
        self.schedule.set_rate(self.optimiser, self.step)
        gpus = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(gpus, device_type=self.device.type if gpus else "cuda"):
            torch.manual_seed((self.seed * _SEED_STRIDE + self.step) % 2**32)
            with self._autocast():
                losses = self.objective.losses(tuple(part.to(self.device) for part in batch))
        loss = torch.stack(list(losses.values())).sum()
        self.optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self._require_finite(value := loss.item())
        return value

    @torch.no_grad()
    def _held_out(self) -> list[float | None]:
        self.model.eval()
        with self._autocast():
            figures = self.objective.held_out(self.device)
        self._require_finite(sum(filter(None, figures)))
        return figures

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise RcnnError(
                f"the loss is {loss} at step {self.step}: lower the learning_rate from "
                f"{self.schedule.learning_rate}, or set backbone.precision=float32"
            )
