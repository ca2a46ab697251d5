"""Linear scores on a GPU. The features travel there in their 8 bits."""

from collections.abc import Sequence

import numpy as np
import torch

from ..features.quantised import Features
from ..features.rounding import dequantise
from .devices import true_float32
from .transfers import Download, upload

IN_KEYS = False  # They are the CPU's products, but for their rounding.


@torch.inference_mode()
@true_float32()
def products_on(device: str, rows: Features, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
    fields, matrices = upload(([*vars(rows).values()], [*weights]), torch.device(device))
    values = dequantise(fields)
    return Download([each @ values.T for each in matrices]).result()
