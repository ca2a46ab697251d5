"""Two new fully connected layers on any backbone's pool5, as its fc6 and fc7.

A modern network's own fc7 is an average over positions, which cannot say how well a box fits.
These layers see where each feature lies, as AlexNet's do.
"""

import math
from collections.abc import Collection, Mapping

import torch
from torch import nn

from .backbone import Backbone

PREFIX = "new."
_DROPOUT = 0.3


class FullyConnected(nn.Module):
    mean: torch.Tensor
    gain: torch.Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("gain", torch.ones(1))
        self.fc6, self.fc7 = nn.Linear(inputs, width), nn.Linear(width, width)
        self.activation = nn.Sequential(nn.ReLU(), nn.Dropout(_DROPOUT))

    def forward(self, pool5: torch.Tensor) -> dict[str, torch.Tensor]:
        fc6 = self.activation(self.fc6((pool5 - self.mean) * self.gain))
        return {"fc6": fc6, "fc7": self.activation(self.fc7(fc6))}


def untrained_layers(pool5: torch.Tensor, width: int, seed: int) -> dict[str, torch.Tensor]:
    """Their tensors. They standardise inputs like `pool5`, so that one rate fits any network."""
    generator, mean = torch.Generator().manual_seed(seed), pool5.mean(dim=0)
    tensors = {"mean": mean, "gain": 1 / (pool5 - mean).std().clamp(min=1e-12)[None]}
    for layer, inputs in (("fc6", len(mean)), ("fc7", width)):
        weight = torch.randn(width, inputs, generator=generator) / math.sqrt(inputs)
        tensors |= {f"{layer}.weight": weight, f"{layer}.bias": torch.zeros(width)}
    return {PREFIX + name: tensor for name, tensor in tensors.items()}


class WithNewLayers(Backbone):
    layers = ("pool5", "fc6", "fc7")
    derived = ("fc6", "fc7")

    def __init__(self, trunk: Backbone, *, inputs: int, width: int) -> None:
        super().__init__(trunk.name, trunk.size, trunk.mean, trunk.std)
        with torch.device("meta"):
            self.trunk, self.new = trunk, FullyConnected(inputs, width)

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        features = self.trunk(batch, ["pool5"])
        features |= self.derive(features["pool5"].flatten(1), layers)
        return {layer: features[layer] for layer in layers}

    def derive(self, pool5: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        if set(self.derived).isdisjoint(layers):
            return {}
        return {layer: values for layer, values in self.new(pool5).items() if layer in layers}

    def fold_batch_norm(self) -> None:
        self.trunk.fold_batch_norm()

    def tensors(self) -> dict[str, torch.Tensor]:
        return self.trunk.tensors() | self.new.state_dict(prefix=PREFIX)

    def tensors_for(self, layer: str) -> list[str]:
        own = self.new.state_dict(prefix=PREFIX) if layer in self.derived else ()
        return [*self.trunk.tensors_for("pool5"), *own]

    def load(self, weights: Mapping[str, torch.Tensor], layers: Collection[str]) -> None:
        self.trunk.load(weights, ["pool5"])
        own = {name: weights[PREFIX + name] for name in self.new.state_dict()}
        self.new.load_state_dict(own, assign=True)
