"""Overlap between boxes: intersection over union (IoU)."""

import numpy as np
from numpy.typing import ArrayLike

from ..hardware.compiling import compiled
from .geometry import as_boxes


@compiled(inline="always")
def overlap(a: np.ndarray, i: int, b: np.ndarray, j: int, of_first: bool) -> float:
    width = min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0])
    height = min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    first = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1])
    second = (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
    return shared / (first if of_first else first + second - shared)


def iou(a: ArrayLike, b: ArrayLike, *, of_first: bool = False) -> np.ndarray:
    """The len(a) x len(b) matrix of IoUs.

    With `of_first`, divide by the area of `a` instead of the union: the share of `a` inside `b`.
    """
    return _all_overlaps(as_boxes(a), as_boxes(b), of_first)


@compiled()
def _all_overlaps(a: np.ndarray, b: np.ndarray, of_first: bool) -> np.ndarray:
    result = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            result[i, j] = overlap(a, i, b, j, of_first)
    return result
