"""A transformer's linear layers in 8-bit integers, for x86 CPUs that lack bfloat16."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import linear

from ..errors import RcnnError
from ..hardware.compiling import compiled
from .quantised import round_row

# AVX2 adds pairs of products in 16 bits, which weights of 8 bits would overflow.
_LARGEST_WEIGHT = 63


def require_transformer(network: nn.Module) -> None:
    """Others may read their layers' weights directly, or spend their time elsewhere."""
    from timm.models.vision_transformer import VisionTransformer  # Slow to import.

    if not isinstance(network, VisionTransformer):
        raise RcnnError("backbone.precision=int8 is only for timm's plain vision transformers")


def use_integers(network: nn.Module) -> None:
    """Replace each linear layer in place. It ends training."""
    require_transformer(network)
    for name, module in list(network.named_modules()):
        if type(module) is nn.Linear:
            network.set_submodule(name, IntegerLinear(module))


class IntegerLinear(nn.Module):
    """It takes one image's tokens, and needs no calibration: each token has a scale of its own.

    A few channels are large in every token, and would use up the 8 bits. So the mean token goes
    through the layer in float32, and only the differences from it are rounded.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self._steps = layer.weight.detach().abs().amax(dim=1).clamp(min=1e-30) / _LARGEST_WEIGHT
        codes = (layer.weight.detach() / self._steps[:, None]).round()
        self._sums = (codes.sum(dim=1) * self._steps).numpy()
        self._zeros = torch.zeros(len(codes), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(codes.to(torch.int8), None)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        rows = tokens.flatten(0, -2).contiguous()
        mean = rows.mean(dim=0)
        codes, scales, offsets = _round(rows.numpy(), mean.numpy())
        inputs = torch.from_numpy(codes), 1.0, 0  # with their scale and their zero
        weights = self._packed, self._steps, self._zeros, None  # and no bias
        outputs = 1.0, 0, torch.float32, "none", [], ""  # and no activation
        products = torch.ops.onednn.qlinear_pointwise(*inputs, *weights, *outputs)
        shared = linear(mean, self.weight, self.bias)
        _restore(products.numpy(), scales, offsets, self._sums, shared.numpy())
        return products.unflatten(0, tokens.shape[:-1])


@compiled()
def _round(rows: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    codes, centred = np.empty(rows.shape, np.uint8), np.empty_like(mean)
    scales, offsets = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        np.subtract(rows[row], mean, centred)
        scales[row], offsets[row] = round_row(centred, codes[row])
    return codes, scales, offsets


@compiled()
def _restore(
    products: np.ndarray,
    scales: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
    shared: np.ndarray,
) -> None:
    for row in range(len(products)):
        target, scale, offset = products[row], scales[row], offsets[row]
        for i in range(len(target)):
            target[i] = target[i] * scale + offset * sums[i] + shared[i]
