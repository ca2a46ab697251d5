"""Proposers: from an image to boxes that may hold an object."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..boxes.geometry import is_inside
from ..errors import RcnnError
from ..plugins import is_plugin, load_plugin

# From an image to at least one box: N x 4 float32 in the image's own pixels, best first.
Proposer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ProposerSpec:
    """The arguments of `selective_search`, or a plug-in as `method` with its `options`."""

    method: Any
    working_size: int
    min_side: int
    seed: int
    options: dict[str, Any] = field(default_factory=dict)


def create_proposer(spec: ProposerSpec) -> Proposer:
    if is_plugin(spec.method):
        return partial(_checked, spec.method, load_plugin(spec.method, spec.options, "proposer"))
    from .selective.search import selective_search  # OpenCV is slow to import.

    return partial(
        selective_search,
        method=spec.method,
        working_size=spec.working_size,
        min_side=spec.min_side,
        seed=spec.seed,
    )


def _checked(name: str, plugin: Callable[..., Any], image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    boxes = np.asarray(plugin(image.copy()), np.float32)
    if not boxes.size:
        return np.array([[0, 0, width, height]], np.float32)
    if boxes.shape[1:] != (4,):
        raise RcnnError(f"{name} must return N x 4 numbers, not an array of shape {boxes.shape}")
    if not (inside := is_inside(boxes, width, height)).all():
        raise RcnnError(
            f"{name} proposed {boxes[inside.argmin()].tolist()}, which is not x1, y1, x2, y2 "
            f"inside a {width} x {height} image"
        )
    return boxes
