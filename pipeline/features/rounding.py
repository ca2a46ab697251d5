"""From a network's output to `Features`."""

from collections.abc import Sequence

import numpy as np
import torch

from ..errors import RcnnError
from .quantised import LEVELS, Features

Quantised = Sequence[torch.Tensor]  # the fields of `Features`


def quantise(values: torch.Tensor) -> Quantised:
    """Done on the device, so that only a quarter of the bytes leave it."""
    values = values.float()
    offset = values.amin(dim=1).clamp(max=0)
    scale = ((values.amax(dim=1) - offset) / LEVELS).clamp(min=1e-30)
    return ((values - offset[:, None]) / scale[:, None]).round_().to(torch.uint8), scale, offset


def fetched(fields: Quantised, dtype: torch.dtype) -> Features:
    """From the device, which computed them in `dtype`."""
    features = Features(*(field.numpy(force=True) for field in fields))
    if not np.isfinite(features.scale).all():
        raise RcnnError(
            f"the features are not finite in {dtype}: check the weights, or set "
            "backbone.precision=float32"
        )
    return features
