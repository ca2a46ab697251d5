"""The one training loop. It keeps a curve, and resumes from a checkpoint as if never stopped."""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import nn

from ..errors import RcnnError, is_out_of_memory
from ..features.backbones.pretrained import as_arrays, as_tensors
from ..features.spec import Weights
from ..hardware.devices import choose_dtype, lay_out_for_training, seeded, true_float32
from ..hardware.transfers import upload
from ..hardware.winograd import use_winograd

_CURVE_POINTS, _FEWEST_STEPS_A_POINT = 100, 50
# A CPU keeps only 32 bits of a seed. Multiples of this lie far apart within them.
_SEED_STRIDE = 0x9E3779B1

Tensors = tuple[Any, ...]  # each an array or a tensor, or a record of them

log = logging.getLogger(__name__)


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
        """On the host. It depends on `step` alone, and another thread may call it."""
        ...

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        """The loss is their sum. The batch is on the model's device.

        It must not wait for that device: no `item`, and no shape that depends on a tensor's values.
        """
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
        self._unread: list[torch.Tensor] = []  # the latest of them, still on the device
        self._activations: Callable[[], AbstractContextManager[object]] = nullcontext

    def steps(self) -> Iterator[torch.Tensor]:
        """Train to the end of the schedule, yielding each step's loss.

        The host runs ahead of a GPU, and waits for it only to read the losses of many steps.
        """
        total = self.schedule.iterations
        every = max(_FEWEST_STEPS_A_POINT, total // _CURVE_POINTS)
        with ThreadPoolExecutor(1) as loader:
            coming = None
            while self.step < total:
                batch = coming.result() if coming else self.objective.batch(self.step)
                # A CPU has no idle cores to load on meanwhile.
                if self.device.type != "cpu" and self.step + 1 < total:
                    coming = loader.submit(self.objective.batch, self.step + 1)
                self._unread.append(loss := self._update(upload(batch, self.device)))
                self.step += 1
                is_point = self.step % every == 0 or self.step == total
                if is_point or loss.is_cpu or len(self._unread) == _FEWEST_STEPS_A_POINT:
                    self._read_losses()
                if is_point:
                    self.curve.append([self.step, float(np.mean(self._losses)), *self._held_out()])
                    self._losses = []
                yield loss

    def checkpoint(self) -> tuple[Weights, dict[str, Any]]:
        """Tensors, and the rest as JSON."""
        self._read_losses()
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
    def _update(self, batch: Tensors) -> torch.Tensor:
        self.model.train()
        self.schedule.set_rate(self.optimiser, self.step)
        loss = self._within_memory(batch)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return loss

    def _within_memory(self, batch: Tensors) -> torch.Tensor:
        """A smaller batch would change what is learnt, so memory is saved in another way."""
        try:
            return self._backpropagate(batch)
        except RuntimeError as error:
            if not is_out_of_memory(error) or self._activations is not nullcontext:
                raise
        log.warning("the GPU's memory ran out: activations now wait on the host, which is slower")
        self._activations = torch.autograd.graph.save_on_cpu
        return self._backpropagate(batch)

    def _backpropagate(self, batch: Tensors) -> torch.Tensor:
        self.optimiser.zero_grad()
        seed = (self.seed * _SEED_STRIDE + self.step) % 2**32
        with seeded(self.device, seed), self._autocast(), self._activations():
            loss = torch.stack(list(self.objective.losses(batch).values())).sum()
        self._scaler.scale(loss).backward()
        return loss.detach()

    def _read_losses(self) -> None:
        values = torch.stack(self._unread).tolist() if self._unread else []
        for step, value in enumerate(values, self.step - len(values)):
            self._require_finite(value, step)
        self._losses, self._unread = self._losses + values, []

    @torch.no_grad()
    def _held_out(self) -> list[float | None]:
        self.model.eval()
        with self._autocast():
            figures = self.objective.held_out(self.device)
        self._require_finite(sum(filter(None, figures)), self.step)
        return figures

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def _require_finite(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            raise RcnnError(
                f"the loss is {loss} at step {step}: lower the learning_rate from "
                f"{self.schedule.learning_rate}, or set backbone.precision=float32"
            )
