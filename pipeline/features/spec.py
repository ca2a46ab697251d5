"""A network as plain data: what a model file or the store holds, and needs no torch to handle."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

WarpMode = Literal["warp", "square", "square_no_context"]
Weights = dict[str, np.ndarray]
PRECISIONS = ("float32", "bfloat16", "float16", "int8")


@dataclass(frozen=True)
class NetworkSpec:
    """With the weights, all that decides which features a region gets."""

    name: str
    size: int
    context: int
    mode: WarpMode
    precision: str
    options: dict[str, Any] = field(default_factory=dict)  # a plug-in's


@dataclass(frozen=True)
class MapSpec:
    """With the weights, all that decides which map an image gets."""

    name: str
    size: int  # the longest side that an image is resized to
    precision: str
    options: dict[str, Any] = field(default_factory=dict)
