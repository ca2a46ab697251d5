"""Whether a device computes what plain float32 on the CPU does."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ..pipeline.errors import RcnnError, reason
from ..pipeline.features.spec import MapSpec, Weights
from ..pipeline.features.trunk import Trunk
from ..pipeline.features.warped import WarpedFeatures, backbone_for, load_network
from ..pipeline.hardware.devices import true_float32
from ..pipeline.training.banks import PixelBank
from ..pipeline.training.finetuning import Start, WindowClassification
from ..pipeline.training.loop import Trainer
from ..pipeline.training.sampling import Draws, Sampling, WindowPool
from ..pipeline.training.sgd import Sgd

# Errors are shares of the right answer's length. These leave room for half precision and 8 bits.
_WARP_LIMIT, _NETWORK_LIMIT, _MAP_LIMIT, _GRADIENT_LIMIT = 0.001, 0.1, 0.25, 0.5
_BOXES = np.array(
    [(0, 0, 320, 240), (30, 20, 200, 150), (250, 100, 320, 240), (100, 90, 130, 125.0)]
)
_BATCH_FOR_NORMALISATION = 16
_TRIES_OF_A_STEP = 20  # In float16, the first steps overflow until the loss's scale has fallen.

_Answers = tuple[np.ndarray | torch.Tensor, np.ndarray | torch.Tensor]  # found, and expected


class Check(NamedTuple):
    name: str
    error: float
    limit: float
    fault: str = ""  # what stopped it

    @property
    def has_passed(self) -> bool:
        return self.error <= self.limit


def check_classic(start: Start, device: torch.device) -> Iterator[Check]:
    yield _check("the warp", _WARP_LIMIT, lambda: _warp(start, device))
    yield _check("the network", _NETWORK_LIMIT, lambda: _network(start, device))
    yield _check("a training step", _GRADIENT_LIMIT, lambda: _step(start, device))


def check_maps(spec: MapSpec, weights: Weights, device: torch.device) -> Check:
    def maps() -> _Answers:
        trunks = (
            Trunk(spec, weights, str(device)),
            Trunk(replace(spec, precision="float32"), weights, "cpu"),
        )
        found, expected = (trunk(_picture()).decode() for trunk in trunks)
        return found, expected

    return _check("the map", _MAP_LIMIT, maps)


def _check(name: str, limit: float, compute: Callable[[], _Answers]) -> Check:
    try:
        with true_float32():
            found, expected = (torch.as_tensor(each).cpu().float() for each in compute())
    except (RuntimeError, RcnnError) as error:
        return Check(name, math.inf, limit, reason(error))
    return Check(name, float((found - expected).norm() / expected.norm()), limit)


def _picture() -> np.ndarray:
    """Smooth patches of colour."""
    return cv2.resize(
        np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype="u1"), (320, 240)
    )


def _warp(start: Start, device: torch.device) -> _Answers:
    _, warp = load_network(start.spec, start.weights, ["pool5"])
    return warp.of_image(_picture(), _BOXES, device), warp.of_image(_picture(), _BOXES)


@torch.no_grad()
def _network(start: Start, device: torch.device) -> _Answers:
    found = WarpedFeatures(start.spec, start.weights, ["pool5"], str(device))(_picture(), _BOXES)
    plain, warp = load_network(start.spec, start.weights, ["pool5"])
    expected = plain.eval()(warp.of_image(_picture(), _BOXES), ["pool5"])
    return found["pool5"].decode(), expected["pool5"].flatten(1)


def _step(start: Start, device: torch.device) -> _Answers:
    """How far the weights move at a rate of 1, and their gradient."""
    backbone, _ = load_network(start.spec, start.weights, ["pool5"])
    has_norms = any(isinstance(each, nn.BatchNorm2d) for each in backbone.modules())
    sampling = Sampling(
        _BATCH_FOR_NORMALISATION if has_norms else len(_BOXES), 0.5, False, False, 0
    )
    pool = WindowPool([0], [_BOXES], [np.array([1, 1, 0, 0])])
    draws = Draws(sampling, pool, pool)
    start = replace(start, weights=copy.deepcopy(start.weights), classes=1, new_width=_width(start))
    with TemporaryFile() as file:
        objective = WindowClassification(
            start, draws, PixelBank([_picture()], file, device), device
        )
        for module in objective.model.modules():
            if isinstance(module, nn.Dropout):  # Each kind of device has its own random numbers.
                module.p = 0
        plain, schedule = (
            copy.deepcopy(objective.model).train(),
            Sgd(_TRIES_OF_A_STEP, 1, 1, 1, 0.9, 0),
        )
        trainer = Trainer(
            objective, schedule, seed=0, device=device, precision=start.spec.precision
        )
        for _ in trainer.steps():
            if _moved(plain, trainer.model).any():
                break
    batch = draws.training(trainer.step - 1)
    logits = plain(objective.warp.of_image(_picture(), batch.boxes))
    cross_entropy(logits, torch.from_numpy(batch.labels)).backward()
    rates = {name: 2 if name.endswith("bias") else 1 for name, _ in plain.named_parameters()}
    expected = [
        torch.zeros_like(each) if each.grad is None else rates[name] * each.grad
        for name, each in plain.named_parameters()
    ]
    return _moved(plain, trainer.model), torch.cat([each.flatten() for each in expected])


def _width(start: Start) -> int | None:
    """Weights that end at pool5 get small new layers."""
    needed = backbone_for(start.spec, start.weights).tensors_for("fc7")
    return None if start.weights.keys() >= set(needed) else 64


@torch.no_grad()
def _moved(before: nn.Module, after: nn.Module) -> torch.Tensor:
    pairs = zip(before.parameters(), after.parameters(), strict=True)
    return torch.cat([(old - new.cpu()).flatten() for old, new in pairs])
