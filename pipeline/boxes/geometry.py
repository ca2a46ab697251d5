"""Boxes as arrays: their form, their area, and keeping them inside an image."""

import numpy as np
from numpy.typing import ArrayLike


def as_boxes(boxes: ArrayLike) -> np.ndarray:
    """N x 4 float64; nothing becomes zero rows of four."""
    return np.ascontiguousarray(boxes, np.float64).reshape(-1, 4)


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def is_inside(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Whether each box has an area, and lies wholly in the image."""
    low, high = boxes[:, :2], boxes[:, 2:]
    return np.all((low >= 0) & (low < high) & (high <= (width, height)), axis=1)


def clip(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Move boxes' corners inside the image, leaving each side at least one pixel long."""
    limit = np.array([width, height], boxes.dtype)
    low = np.clip(boxes[..., :2], 0, limit - 1)
    return np.concatenate([low, np.clip(boxes[..., 2:], low + 1, limit)], axis=-1)
