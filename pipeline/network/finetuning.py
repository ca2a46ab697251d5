"""Fine-tuning: SGD on warped windows, with a new (N + 1)-way head."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ..errors import RcnnError
from .backbones import Backbone
from .devices import choose_device, choose_dtype, true_float32
from .extractor import load_network
from .pretrained import as_arrays
from .sampling import Batch, PixelBank, WindowPool
from .spec import NetworkSpec, Weights
from .winograd import use_winograd

_RATE_DECAY = 0.1
_BIAS_RATE_FACTOR = 2
_HEAD_STD = 0.01
# Below this batch size, a batch's statistics are too noisy to normalise with.
_SMALLEST_BATCH_FOR_NORMALISATION = 16
_HELD_OUT_BATCHES = 4


@dataclass(frozen=True)
class Recipe:
    iterations: int
    batch_size: int
    foreground_fraction: float
    learning_rate: float
    head_rate_factor: float
    decay_every: float  # as a share of `iterations`, so that a short run has the whole schedule
    momentum: float
    weight_decay: float
    mirror: bool
    freeze_batch_norm: bool
    seed: int

    def rate(self, step: int) -> float:
        period = max(1, round(self.iterations * self.decay_every))
        return self.learning_rate * _RATE_DECAY ** (step // period)


class Classifier(nn.Module):
    """The backbone under the new head. Output 0 is background."""

    def __init__(self, backbone: Backbone, classes: int, seed: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(backbone.shape("fc7")[0], classes + 1)
        nn.init.normal_(self.head.weight, 0, _HEAD_STD, torch.Generator().manual_seed(seed))
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(batch, ["fc7"])["fc7"])


def parameter_groups(model: Classifier, recipe: Recipe) -> list[dict]:
    """Biases learn twice as fast as weights. Neither they nor normalisation's scales decay."""
    groups = {}
    for name, parameter in model.named_parameters():
        is_bias = name.endswith("bias")
        factor = recipe.head_rate_factor if name.startswith("head.") else 1
        factor *= _BIAS_RATE_FACTOR if is_bias else 1
        decay = recipe.weight_decay if parameter.ndim > 1 and not is_bias else 0
        groups.setdefault((factor, decay), []).append(parameter)
    return [
        {"params": members, "factor": factor, "weight_decay": decay}
        for (factor, decay), members in groups.items()
    ]


class Trainer:
    """Each step's windows and dropout depend on its number alone, so a resume changes nothing."""

    def __init__(
        self, spec: NetworkSpec, weights: Weights, classes: int, recipe: Recipe, device: str | None
    ) -> None:
        """Training may overwrite `weights`."""
        self.recipe, self.step = recipe, 0
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, spec.precision)
        backbone, self.warp = load_network(spec, weights, ["fc7"])
        self.model = Classifier(backbone, classes, recipe.seed)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        use_winograd(self.model, self.device, self.dtype)
        groups = parameter_groups(self.model, recipe)
        self.optimiser = torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum)
        self._scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)

    def batch(self, pool: WindowPool, step: int, *, mirror: bool) -> Batch:
        rng = np.random.default_rng([self.recipe.seed, step])
        return pool.draw(
            rng, self.recipe.batch_size, self.recipe.foreground_fraction, mirror=mirror
        )

    def steps(self, bank: PixelBank, pool: WindowPool) -> Iterator[float]:
        """Train to the end of the recipe, yielding each step's loss."""

        def warped(step: int) -> tuple[torch.Tensor, torch.Tensor]:
            return self._tensors(bank, self.batch(pool, step, mirror=self.recipe.mirror))

        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(warped, self.step)
            while self.step < self.recipe.iterations:
                inputs, labels = coming.result()
                coming = ahead.submit(warped, self.step + 1)
                if self.device.type == "cpu":  # It has no idle cores to warp on meanwhile.
                    coming.result()
                loss = self._update(inputs, labels)
                self.step += 1
                yield loss

    @torch.no_grad()
    def held_out(self, bank: PixelBank, pool: WindowPool) -> tuple[float, float]:
        """Loss and accuracy on the same few batches each time."""
        self.model.eval()
        scores = []
        for index in range(_HELD_OUT_BATCHES):
            inputs, labels = self._tensors(bank, self.batch(pool, index, mirror=False))
            logits = self._logits(inputs).cpu()
            right = (logits.argmax(dim=1) == labels).float().mean()
            scores.append((nn.functional.cross_entropy(logits, labels).item(), right.item()))
        loss, accuracy = np.mean(scores, axis=0)
        return self._finite(float(loss)), float(accuracy)

    def weights(self) -> tuple[Weights, Weights]:
        """Those of the backbone, and those of the head."""
        backbone = self.model.backbone
        tensors = backbone.net.state_dict()
        own = {name: tensors[name] for name in backbone.tensors_for("fc7")}
        return as_arrays(own), as_arrays(self.model.head.state_dict())

    def checkpoint(self) -> Weights:
        state = self.model.state_dict() | {"step": torch.tensor(self.step)}
        state |= {f"scaler.{k}": torch.tensor(v) for k, v in self._scaler.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            if (velocity := self.optimiser.state[parameter].get("momentum_buffer")) is not None:
                state[f"momentum.{name}"] = velocity
        return as_arrays(state)

    def resume(self, checkpoint: Weights) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in checkpoint.items()}
        self.step = int(tensors["step"])
        self.model.load_state_dict({name: tensors[name] for name in self.model.state_dict()})
        scaler = self._scaler.state_dict()
        saved = {k: tensors[f"scaler.{k}"].item() for k in scaler if f"scaler.{k}" in tensors}
        self._scaler.load_state_dict(scaler | saved)
        for name, parameter in self.model.named_parameters():
            if (velocity := tensors.get(f"momentum.{name}")) is not None:
                buffer = torch.empty_like(parameter).copy_(velocity)
                self.optimiser.state[parameter]["momentum_buffer"] = buffer

    def _tensors(self, bank: PixelBank, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """They stay where the bank is, since MPS may be used from one thread only."""
        return bank.warp(self.warp, batch), torch.from_numpy(batch.labels)

    def _logits(self, inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.model(inputs.to(self.device)).float()

    @true_float32()
    def _update(self, inputs: torch.Tensor, labels: torch.Tensor) -> float:
        self.model.train()
        is_small = self.recipe.batch_size < _SMALLEST_BATCH_FOR_NORMALISATION
        if self.recipe.freeze_batch_norm or is_small:
            for module in self.model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        self._set_rate()
        gpus = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(gpus, device_type=self.device.type if gpus else "cuda"):
            torch.manual_seed(self.recipe.seed * 2**32 + self.step)
            loss = nn.functional.cross_entropy(self._logits(inputs), labels.to(self.device))
        self.optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self.optimiser)
        self._scaler.update()
        return self._finite(loss.item())

    def _set_rate(self) -> None:
        rate, last_rate = self.recipe.rate(self.step), self.recipe.rate(max(self.step - 1, 0))
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"]
        # Caffe keeps the rate inside the momentum, so speed gained before a drop outlives it.
        if rate != last_rate:
            for state in self.optimiser.state.values():
                if state.get("momentum_buffer") is not None:
                    state["momentum_buffer"] *= last_rate / rate

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise RcnnError(
                f"the fine-tuning loss is {loss} at step {self.step}: lower "
                f"finetune.learning_rate from {self.recipe.learning_rate}, or set "
                "backbone.precision=float32"
            )
        return loss
