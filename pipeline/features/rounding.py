"""From a network's output to `Features`, on the device: a quarter of the bytes leave it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import RcnnError
from ..hardware.transfers import constant
from .packed import Packed
from .quantised import LEVELS

Quantised = Sequence[torch.Tensor]  # the fields of `Features`

_BITS = (128, 64, 32, 16, 8, 4, 2, 1)


def quantise(values: torch.Tensor) -> Quantised:
    values = values.float()
    offset = values.amin(dim=1).clamp(max=0)
    scale = ((values.amax(dim=1) - offset) / LEVELS).clamp(min=1e-30)
    return ((values - offset[:, None]) / scale[:, None]).round_().to(torch.uint8), scale, offset


def dequantise(fields: Quantised) -> torch.Tensor:
    codes, scale, offset = fields
    return (codes * scale[:, None]).add_(offset[:, None])


def pack(fields: Quantised) -> tuple[object, ...]:
    """What `first_rows` takes, once it is on the host.

    The values get room for every code, since the host would have to wait to learn their number.
    """
    codes, scale, offset = fields
    is_set, width = codes.clamp(max=1), codes.shape[1]
    bits = torch.nn.functional.pad(is_set, (0, -width % 8)).unflatten(1, (-1, 8))
    mask = (bits * constant(_BITS, codes.device, torch.uint8)).sum(dim=2, dtype=torch.uint8)
    places = is_set.flatten().cumsum(dim=0)
    ends = places[width - 1 :: width].clone()
    values = codes.new_zeros(1 + len(places))  # The zeros all go to the first.
    values.scatter_(0, places.mul_(is_set.flatten()), codes.flatten())
    return mask, values[1:], ends, scale, offset, width


def first_rows(fields: Sequence[Any], count: int) -> Packed:
    mask, values, ends, scale, offset, width = fields
    return Packed(mask[:count], values[: ends[count - 1]], scale[:count], offset[:count], width)


def require_finite(scale: np.ndarray, dtype: torch.dtype) -> None:
    """`dtype` is what the device computed in."""
    if not np.isfinite(scale).all():
        raise RcnnError(
            f"the features are not finite in {dtype}: check the weights, or set "
            "backbone.precision=float32"
        )
